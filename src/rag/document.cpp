// Telling what a file is, and turning its bytes into text.

#include "rag/document.h"

#include <uchardet.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>
#include <filesystem>
#include <memory>

#include <fstream>
#include "base/fail.h"
#include "base/file.h"
#include "base/log.h"
#include "base/memory.h"
#include "os/encoding.h"
#include "tokenizer/text_stream.h"
#include "tokenizer/utf8.h"

namespace onebit::rag {
namespace {

constexpr size_t kMaxTextBytes = size_t{16} << 20;
constexpr size_t kMaxPdfBytes = size_t{256} << 20;
constexpr size_t kMaxHeadingBytes = 100;

constexpr std::string_view kCodeEndings =
    " .bash .c .cc .cjs .clj .cmake .cpp .cs .css .cu .cuh .cxx .dart .el .erl .ex .f90 .go .h .hh "
    ".hpp .hs .java .jl "
    ".js .json .jsx .kt .lua .m .mjs .ml .php .pl .proto .ps1 .py .pyi .r .rb .rs .scala .sh .sql "
    ".swift .toml .ts "
    ".tsx "
    ".vue .yaml .yml .zig ";

std::string lower_ascii(std::string_view text) {
  std::string lower(text);
  for (char& c : lower) c = c >= 'A' && c <= 'Z' ? static_cast<char>(c + 32) : c;
  return lower;
}

bool is_pdf(std::string_view bytes) { return bytes.starts_with("%PDF-"); }

bool has_wide_mark(std::string_view bytes) {
  return bytes.starts_with("\xFF\xFE") || bytes.starts_with("\xFE\xFF") ||
         bytes.starts_with({"\0\0\xFE\xFF", 4});
}

// UTF-8 that has been cut or patched somewhere is still UTF-8.
bool is_mostly_utf8(std::string_view bytes) {
  int64_t good = 0;
  int64_t bad = 0;
  for (Utf8Char next; !bytes.empty(); bytes.remove_prefix(next.size)) {
    next = first_char(bytes);
    good += next.code >= 0x80 ? 1 : 0;
    bad += next.code < 0 ? 1 : 0;
  }
  return good >= 4 * bad;
}

// What a page's <meta> says, unless that is the Unicode which it has been found not to be.
std::string declared_encoding(std::string_view html) {
  const std::string head = lower_ascii(html.substr(0, 1024));
  const size_t key = head.find("charset=");
  const size_t begin = key == std::string::npos ? key : head.find_first_not_of("\"' ", key + 8);
  if (begin == std::string::npos) return "";
  const std::string name = head.substr(begin, head.find_first_of("\"' ;/>", begin) - begin);
  return name.starts_with("utf") ? ""
         : name == "iso-8859-1"  ? "windows-1252"
                                 : name;  // as browsers read it
}

std::string detected_encoding(std::string_view bytes) {
  const std::unique_ptr<uchardet, void (*)(uchardet_t)> detector(uchardet_new(), uchardet_delete);
  uchardet_handle_data(detector.get(), bytes.data(), bytes.size());
  uchardet_data_end(detector.get());
  const std::string name = uchardet_get_charset(detector.get());
  return name.empty() || name == "ISO-8859-1" || name == "UTF-8" ? "WINDOWS-1252" : name;
}

std::string to_utf8(std::string bytes, const std::string& encoding) {
  std::optional<os::Decoded> decoded = os::to_utf8(std::move(bytes), encoding);
  if (!decoded)
    fail(ErrorCode::kUnsupported, "its encoding, {}, is unknown here; save it as UTF-8",
         printable(encoding));
  if (decoded->fault_at) {
    fail(ErrorCode::kBadInput, "it is neither UTF-8 nor, at byte {}, {}; save it as UTF-8",
         *decoded->fault_at, printable(encoding));
  }
  return std::move(decoded->text);
}

// `note` says what was guessed.
std::string decode(std::string bytes, bool html, std::string& note) {
  if (has_wide_mark(bytes)) {
    const bool four = bytes.starts_with({"\xFF\xFE\0\0", 4}) || bytes[0] == 0;
    bytes = to_utf8(std::move(bytes), four ? "UTF-32" : "UTF-16");
  } else if (!is_mostly_utf8(bytes)) {
    std::string encoding = html ? declared_encoding(bytes) : "";
    if (encoding.empty()) {
      encoding = detected_encoding(bytes);
      note = "it is not UTF-8; read as " + encoding;
    }
    bytes = to_utf8(std::move(bytes), encoding);
  }
  if (bytes.find('\0') != std::string::npos) fail(ErrorCode::kUnsupported, "it is binary");
  std::string text;
  for (size_t at = bytes.starts_with("\xEF\xBB\xBF") ? 3 : 0; at < bytes.size(); ++at) {
    if (bytes[at] == '\x1B' && bytes[at + 1] == '[') {  // a log's colours would cling to its words
      at = std::min(bytes.find_first_not_of("0123456789;", at + 2), bytes.size());
      if (bytes[at] == '\n') text += '\n';
    } else if (bytes[at] != '\r') {
      text += bytes[at];
    } else if (bytes.compare(at + 1, 1, "\n") != 0 && bytes.compare(at + 1, 2, "\r\n") != 0) {
      text += '\n';
    }
  }
  return to_nfc(valid_utf8(text));
}

}  // namespace

std::string_view trimmed(std::string_view text) {
  constexpr std::string_view kSpaces = " \t\n\v\f\r\x1A";
  const size_t begin = text.find_first_not_of(kSpaces);
  return begin == std::string_view::npos
             ? text.substr(0, 0)
             : text.substr(begin, text.find_last_not_of(kSpaces) + 1 - begin);
}

void Document::separate(Break strength) { pending_ = std::max(pending_, strength); }

void Document::add(std::string_view text, int first, int last) {
  const std::string_view inner = trimmed(text);
  if (inner.empty()) return separate(Break::kParagraph);
  const bool ends_sentence =
      !lines.empty() && std::string_view(".!?").find(lines.back().text.back()) != std::string::npos;
  if (ends_sentence) separate(Break::kSentence);
  lines.push_back({std::string(text.begin(), inner.end()), std::exchange(pending_, Break::kLine),
                   first, last, static_cast<int>(titles.size()) - 1});
}

void Document::add_heading(std::string_view text, int level, int first, int last, Break strength) {
  std::string_view name = trimmed(text);
  if (name.empty()) return;
  name = name.substr(0, valid_prefix(name.substr(0, kMaxHeadingBytes)));
  std::erase_if(open_, [&](const auto& heading) { return heading.first >= level; });
  open_.emplace_back(level, name);
  update_title();
  separate(strength);
  add(text, first, last);
  lines.back().is_heading = true;
}

void Document::close_headings(int level) {
  if (std::erase_if(open_, [&](const auto& heading) { return heading.first >= level; }) > 0)
    update_title();
}

void Document::update_title() {
  constexpr size_t kMaxLevels = 6;
  std::string& title = titles.emplace_back();
  for (size_t i = open_.size() - std::min(open_.size(), kMaxLevels); i < open_.size(); ++i) {
    title += (title.empty() ? "" : " > ") + open_[i].second;
  }
}

std::string load_document(const std::string& path) {
  std::ifstream file(std::filesystem::path(path), std::ios::binary);
  if (!file) fail(ErrorCode::kIo, "cannot open it: {}", std::strerror(errno));
  std::array<char, 4096> buffer{};
  const std::string_view start(buffer.data(), file.read(buffer.data(), buffer.size()).gcount());
  if (start.starts_with("PK\x03\x04") || start.starts_with("\xD0\xCF\x11\xE0") ||
      start.starts_with("{\\rtf")) {
    fail(ErrorCode::kUnsupported,
         "it is an archive or an office document; export it as text, HTML or PDF");
  }
  if (!is_pdf(start) && !has_wide_mark(start) && start.find('\0') != std::string_view::npos) {
    fail(ErrorCode::kUnsupported, "it is binary, or UTF-16 without a byte-order mark");
  }
  const size_t limit = is_pdf(start) ? kMaxPdfBytes : kMaxTextBytes;
  if (std::error_code unknown; std::filesystem::file_size(path, unknown) > limit && !unknown) {
    fail(ErrorCode::kUnsupported, "it is larger than the limit of {}", format_bytes(limit));
  }
  return read_file(path, limit);
}

Document parse_document(const std::string& path, std::string bytes) {
  const std::string ending = lower_ascii(std::filesystem::path(path).extension().string());
  if (is_pdf(bytes) || ending == ".pdf") return parse_pdf(path);
  const std::string start = lower_ascii(trimmed(std::string_view(bytes).substr(0, 100)));
  const bool html = ending == ".html" || ending == ".htm" || ending == ".xhtml" ||
                    start.starts_with("<!doctype html");
  const bool code =
      kCodeEndings.find(" " + ending + " ") != std::string_view::npos || start.starts_with("#!");
  std::string note;
  const std::string text = decode(std::move(bytes), html, note);
  Document document =
      html   ? parse_html(text)
      : code ? parse_code(text)
             : parse_prose(text, ending == ".md" || ending == ".markdown" || ending == ".mdx");
  if (document.lines.empty()) fail(ErrorCode::kUnsupported, "it holds no text");
  document.note = std::move(note);
  return document;
}

}  // namespace onebit::rag
