// The reader of mail, over GMime: each message's main headers, its text and its attachments. GMime
// also converts all other text to UTF-8.

#include <gmime/gmime.h>

#include <algorithm>
#include <cstdint>
#include <memory>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "base/fail.h"
#include "base/log.h"
#include "rag/readers/decode.h"
#include "rag/readers/readers.h"

namespace onebit::rag {
namespace {

constexpr int kMaxNesting = 8;  // messages within messages

template <class T>
using Owned = std::unique_ptr<T, void (*)(void*)>;

template <class T>
Owned<T> own(T* object) {
  return {object, g_object_unref};
}

std::string_view view(const char* text) { return text != nullptr ? text : ""; }

// Takes a string that GLib allocated.
std::string take(char* text) { return std::string(view(Owned<char>(text, g_free).get())); }

void start_gmime() {
  static std::once_flag once;
  std::call_once(once, g_mime_init);
}

using ParserOptions = std::unique_ptr<GMimeParserOptions, void (*)(GMimeParserOptions*)>;

// Options under which text that names no encoding is tried in each of these.
ParserOptions options_with(std::span<const std::string> encodings) {
  start_gmime();
  std::vector<const char*> names(encodings.size() + 1);
  for (size_t i = 0; i < encodings.size(); ++i) names[i] = encodings[i].c_str();
  ParserOptions options(g_mime_parser_options_new(), g_mime_parser_options_free);
  g_mime_parser_options_set_fallback_charsets(options.get(), names.data());
  return options;
}

// The bytes of a part, without its transfer encoding.
std::string content_of(GMimePart* part) {
  GMimeDataWrapper* content = g_mime_part_get_content(part);
  if (content == nullptr) return "";
  const Owned<GMimeStream> stream = own(g_mime_stream_mem_new());
  g_mime_data_wrapper_write_to_stream(content, stream.get());
  const GByteArray* bytes = g_mime_stream_mem_get_byte_array(GMIME_STREAM_MEM(stream.get()));
  return bytes->len == 0 ? "" : std::string(reinterpret_cast<char*>(bytes->data), bytes->len);
}

bool has_type(GMimeObject* part, const char* type, const char* subtype) {
  return g_mime_content_type_is_type(g_mime_object_get_content_type(part), type, subtype) != FALSE;
}

class MailReader {
 public:
  MailReader(const ReadOptions& options, Document& document)
      : options_(options), document_(document) {}

  void read(GMimeMessage* message, int number) {
    place_ = fmt::format("message {}", number);
    document_.begin_section(place_, "");
    const std::string subject = on_one_line(view(g_mime_message_get_subject(message)));
    document_.add_heading(subject.empty() ? "(no subject)" : subject, 1, 0, 0);
    read_message(message, 0);
    for (const auto& [name, attached] : std::exchange(attachments_, {}))
      document_.append(attached, fmt::format("{}, attachment {}", place_, name));
  }

  // Sets the document's note. Throws if the only message is encrypted.
  void finish(int messages) {
    if (encrypted_ && messages == 1) fail(ErrorCode::kUnsupported, "it is encrypted");
    if (failures_ == 0) return;
    document_.note = first_failure_;
    if (failures_ > 1)
      document_.note += fmt::format("; {} more parts were not read", failures_ - 1);
  }

 private:
  void note_failure(std::string_view what, std::string_view reason) {
    if (failures_++ == 0) first_failure_ = fmt::format("{}{}: {}", place_, what, reason);
  }

  void read_message(GMimeMessage* message, int depth) {
    for (const auto& [label, type] : {std::pair{"From", GMIME_ADDRESS_TYPE_FROM},
                                      {"To", GMIME_ADDRESS_TYPE_TO},
                                      {"Cc", GMIME_ADDRESS_TYPE_CC}}) {
      const std::string addresses = take(internet_address_list_to_string(
          g_mime_message_get_addresses(message, type), nullptr, FALSE));
      if (!addresses.empty())
        document_.add(fmt::format("{}: {}", label, on_one_line(addresses)), 0, 0);
    }
    if (const char* date = g_mime_object_get_header(GMIME_OBJECT(message), "Date"))
      document_.add("Date: " + on_one_line(date), 0, 0);
    read_part(g_mime_message_get_mime_part(message), depth);
  }

  void read_part(GMimeObject* part, int depth) {
    if (part == nullptr) return;
    if (has_type(part, "multipart", "encrypted") || has_type(part, "application", "pkcs7-mime") ||
        has_type(part, "application", "x-pkcs7-mime")) {
      encrypted_ = encrypted_ || depth == 0;
      note_failure("", "it is encrypted");
    } else if (GMIME_IS_MULTIPART(part)) {
      read_multipart(GMIME_MULTIPART(part), depth);
    } else if (GMIME_IS_MESSAGE_PART(part)) {
      GMimeMessage* inner = g_mime_message_part_get_message(GMIME_MESSAGE_PART(part));
      if (inner == nullptr) return;
      document_.add_paragraph(fmt::format("Forwarded: {}", view(g_mime_message_get_subject(inner))),
                              0);
      read_message(inner, depth + 1);
    } else if (GMIME_IS_PART(part)) {
      read_leaf(GMIME_PART(part));
    }
  }

  // Of alternatives, the last that has text is read: HTML keeps the headings and tables.
  void read_multipart(GMimeMultipart* multipart, int depth) {
    const int count = g_mime_multipart_get_count(multipart);
    const bool alternatives = has_type(GMIME_OBJECT(multipart), "multipart", "alternative");
    const size_t lines = document_.lines.size();
    for (int i = 0; i < count && !(alternatives && document_.lines.size() > lines); ++i)
      read_part(g_mime_multipart_get_part(multipart, alternatives ? count - 1 - i : i), depth);
  }

  // The text of a part, whose header may name its encoding.
  std::string decoded(GMimePart* part) const {
    std::string bytes = content_of(part);
    std::string declared = effective_encoding(
        view(g_mime_object_get_content_type_parameter(GMIME_OBJECT(part), "charset")));
    if (!declared.starts_with("utf")) std::erase(bytes, '\0');
    std::vector<std::string> encodings{"UTF-8", options_.encoding};
    if (!declared.empty()) encodings.insert(encodings.begin(), std::move(declared));
    return convert_to_utf8(bytes, encodings);
  }

  void read_leaf(GMimePart* part) {
    GMimeObject* object = GMIME_OBJECT(part);
    const std::string name(view(g_mime_part_get_filename(part)));
    const bool html = has_type(object, "text", "html");
    try {
      if (name.empty() && (html || has_type(object, "text", "plain"))) {
        Document body;
        const std::string text = cleaned(decoded(part));
        html ? read_html(text, body, HtmlTitle::kDrop) : body.add_paragraph(text, 0);
        return document_.append(body);
      }
      if (name.empty() || has_type(object, "application", "pgp-signature")) return;
      document_.add("Attachment: " + on_one_line(name), 0, 0);
      if (has_type(object, "image", "*") || has_type(object, "audio", "*") ||
          has_type(object, "video", "*") || name.ends_with(".p7s"))
        return;
      if (options_.nesting == kMaxNesting)
        return note_failure("", "its attachments nest too deeply");
      const bool names_encoding =
          has_type(object, "text", "*") &&
          !effective_encoding(view(g_mime_object_get_content_type_parameter(object, "charset")))
               .empty();
      attachments_.emplace_back(
          name, parse_document(name, names_encoding ? decoded(part) : content_of(part),
                               {options_.encoding, options_.nesting + 1}));
    } catch (const Error& error) {
      note_failure(name.empty() ? "" : ", attachment " + printable(name), error.what());
    }
  }

  const ReadOptions& options_;
  Document& document_;
  std::string place_;                                          // of the current message
  std::vector<std::pair<std::string, Document>> attachments_;  // which follow its text
  bool encrypted_ = false;
  int failures_ = 0;
  std::string first_failure_;
};

}  // namespace

std::string convert_to_utf8(std::string_view bytes, std::span<const std::string> encodings) {
  if (bytes.empty()) return "";
  return take(g_mime_utils_decode_8bit(options_with(encodings).get(), bytes.data(), bytes.size()));
}

bool is_known_encoding(const std::string& name) {
  start_gmime();
  iconv_t converter = g_mime_iconv_open("UTF-8", name.c_str());
  return reinterpret_cast<intptr_t>(converter) != -1 && g_mime_iconv_close(converter) == 0;
}

void read_mail(std::string_view bytes, const ReadOptions& options, Document& document) {
  const ParserOptions parser_options =
      options_with(std::vector<std::string>{"UTF-8", options.encoding});
  if (bytes.starts_with("\xEF\xBB\xBF")) bytes.remove_prefix(3);
  bytes.remove_prefix(std::min(bytes.find_first_not_of("\r\n"), bytes.size()));
  if (bytes.empty()) return;
  const Owned<GMimeStream> stream =
      own(g_mime_stream_mem_new_with_buffer(bytes.data(), bytes.size()));
  const Owned<GMimeParser> parser = own(g_mime_parser_new_with_stream(stream.get()));
  const bool mailbox = bytes.starts_with("From ");
  g_mime_parser_set_format(parser.get(), mailbox ? GMIME_FORMAT_MBOX : GMIME_FORMAT_MESSAGE);
  MailReader reader(options, document);
  int messages = 0;
  int unread = 0;
  for (gint64 at = -1; g_mime_parser_eos(parser.get()) == FALSE && (mailbox || at < 0);) {
    if (g_mime_parser_tell(parser.get()) == at) break;
    at = g_mime_parser_tell(parser.get());
    const Owned<GMimeMessage> message =
        own(g_mime_parser_construct_message(parser.get(), parser_options.get()));
    if (message) {
      reader.read(message.get(), ++messages);
    } else {
      ++unread;
    }
  }
  if (messages == 0) fail(ErrorCode::kBadInput, "it is not mail: it begins with no header");
  reader.finish(messages);
  if (g_mime_parser_eos(parser.get()) == FALSE && mailbox)
    fail(ErrorCode::kBadInput, "it is damaged after message {}", messages);
  if (unread > 0 && document.note.empty())
    document.note = fmt::format("{} of its messages are damaged", unread);
}

}  // namespace onebit::rag
