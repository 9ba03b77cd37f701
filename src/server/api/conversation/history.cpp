#include "server/api/conversation/history.h"

#include <algorithm>
#include <array>
#include <utility>

#include "base/base64.h"
#include "base/fail.h"
#include "base/log.h"
#include "server/api/conversation/images.h"
#include "tokenizer/utf8.h"

namespace onebit::server {
namespace {

constexpr size_t kNotFound = std::string_view::npos;

// JSON members that describe() omits when it renders a block as text for the model, as it does
// those named *_id and encrypted_*.
constexpr std::array<std::string_view, 11> kOpaqueKeys = {
    "type",        "id",   "cache_control", "caller",    "signature", "fingerprint",
    "annotations", "data", "file_data",     "image_url", "audio_url"};

bool is_opaque(std::string_view key) {
  return std::ranges::count(kOpaqueKeys, key) > 0 || key.ends_with("_id") ||
         key.starts_with("encrypted_");
}

// "an image", "audio" or "a video" for a block of such a type, and otherwise an empty string.
std::string_view media_kind(std::string_view type) {
  if (type.find("image") != kNotFound || type == "computer_screenshot") return "an image";
  if (type.find("audio") != kNotFound) return "audio";
  return type.find("video") != kNotFound ? "a video" : "";
}

// The text of `field`, or an empty string if it is not a string.
std::string label(const Field& field) { return field.is_string() ? field.text() : ""; }

void add_line(std::string& text, const std::string& line) {
  if (!text.empty() && !line.empty()) text += '\n';
  text += line;
}

// The contents of a file given in base64, bare or as a data URL, if they are UTF-8 text.
std::optional<std::string> decode_text_file(std::string_view data) {
  if (data.starts_with("data:")) data.remove_prefix(data.find(',') + 1);
  constexpr std::string_view kPdfSignature = "JVBER";  // "%PDF" in base64
  if (data.empty() || data.starts_with(kPdfSignature)) return std::nullopt;
  std::optional<std::string> bytes = decode_base64(data);
  if (!bytes || bytes->find('\0') != kNotFound || valid_prefix(*bytes) < bytes->size())
    return std::nullopt;
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  if (bytes->starts_with(kByteOrderMark)) bytes->erase(0, kByteOrderMark.size());
  return bytes;
}

}  // namespace

void accept_fields(const Field& object, std::initializer_list<std::string_view> names) {
  for (const std::string_view name : names) static_cast<void>(object[name]);
}

Role read_role(const Field& role) {
  if (role.is("system") || role.is("developer")) return Role::kSystem;
  if (role.is("user")) return Role::kUser;
  if (role.is("assistant")) return Role::kAssistant;
  if (!role.is("tool") && !role.is("function"))
    role.must_be("system, developer, user, assistant or tool");
  return Role::kTool;
}

std::string HistoryReader::leave_out(std::string_view what, const std::string& name) {
  warnings_.push_back(fmt::format("{} is left out of the prompt, and the model is told so", what));
  return fmt::format("[Left out here, since you can read only text: {}{}.]", what,
                     name.empty() ? "" : ", " + name);
}

// Returns the text of OpenAI's `file` or `input_file` part. If the file is not text, it returns a
// note that tells the model that a file was left out.
std::string HistoryReader::read_file(const Field& file) {
  accept_fields(file, {"file_id", "file_url", "detail"});
  const std::string name = label(file["filename"]);
  const Field data = file["file_data"];
  const std::optional<std::string> contents =
      data.is_string() ? decode_text_file(data.text()) : std::nullopt;
  if (!contents) return leave_out("a file", name);
  return name.empty() ? *contents : name + ":\n" + *contents;
}

// Returns the text of Anthropic's `document` block, with a note in place of binary contents.
std::string HistoryReader::read_document(const Field& block) {
  const Field source = block["source"];
  accept_fields(source, {"media_type", "url", "file_id"});
  const Field data = source["data"];
  std::optional<std::string> contents;
  if (source["type"].is("text")) {
    contents = data.text();
  } else if (source["type"].is("content")) {
    contents = content_text(source["content"]);
  } else if (data.is_string() && label(source["media_type"]).starts_with("text/")) {
    contents = decode_text_file(data.text());
  }
  std::string text = label(block["title"]);
  add_line(text, label(block["context"]));
  add_line(text, contents ? *contents : leave_out("a document"));
  return text;
}

// Appends a "key: value" line for each scalar within `value`.
void HistoryReader::describe_members(const Field& value, const std::string& key,
                                     std::string& text) {
  if (value.is_array()) {
    for (const Field item : value) describe_members(item, key, text);
  } else if (value.is_object()) {
    const std::string type = label(value["type"]);
    const bool is_document = type == "document" && value["source"].is_object();
    if (is_document) add_line(text, read_document(value));
    // A top-level item whose type merely names a medium, such as video_read_call, is rendered as
    // text. image_generation_call is the exception, since it holds the image itself.
    const bool is_media =
        !media_kind(type).empty() && (!key.empty() || type == "image_generation_call");
    if (is_media) add_line(text, leave_out(media_kind(type)));
    if (is_document || is_media) return;
    if (!key.empty() && !type.empty() && type != "text") add_line(text, key + ": " + type);
    for (const std::string& name : value.keys()) {
      const Field member = value[name];
      if (!is_opaque(name) || (name == "data" && !member.is_string()))
        describe_members(member, name, text);
    }
  } else if (value) {
    add_line(text, key + ": " + (value.is_string() ? value.text() : value.dump()));
  }
}

std::string HistoryReader::describe(const Field& block) {
  const std::string& type = block["type"].text();
  warnings_.push_back(
      fmt::format("an item of type '{}' is shown to the model as a note", printable(type)));
  std::string text = "[" + type + "]";
  describe_members(block, "", text);
  static_cast<void>(block.dump());  // marks every member as read, so that none is warned of
  return text;
}

std::string HistoryReader::block_text(const Field& block) {
  if (block.is_string()) return block.text();
  accept_fields(block, {"cache_control", "prompt_cache_breakpoint", "citations", "annotations",
                        "logprobs", "parsed", "parsed_output"});
  // Some clients leave the type out of a text part.
  const std::string type = !block["type"] && block["text"] ? "text" : block["type"].text();
  if (type == "text" || type == "input_text" || type == "output_text" || type == "summary_text" ||
      type == "reasoning_text") {
    return block["text"].text();
  }
  if (type == "refusal") return block["refusal"].text();
  if (type == "document") return read_document(block);
  if (type == "input_file") return read_file(block);
  if (type == "file") return read_file(block["file"].is_object() ? block["file"] : block);
  if (type == "document_url") {  // Mistral's
    accept_fields(block, {"document_url"});
    return leave_out("a document", label(block["document_name"]));
  }
  if (type == "reference") {  // Mistral's citation marks
    accept_fields(block, {"reference_ids"});
    return {};
  }
  if (type == "tool_reference") return block[block["name"] ? "name" : "tool_name"].text();
  if (type == "search_result") {
    std::string text = label(block["title"]);
    add_line(text, label(block["source"]));
    add_line(text, content_text(block["content"]));
    return text;
  }
  if (media_kind(type).empty()) return describe(block);
  for (const std::string& key : block.keys()) accept_fields(block, {key});
  return leave_out(media_kind(type));
}

std::string HistoryReader::content_text(const Field& content) {
  if (!content.is_array()) return content ? content.text() : "";
  std::string text;
  for (const Field block : content) add_line(text, block_text(block));
  return text;
}

void HistoryReader::read_block(const Field& block, Turn& turn) {
  const std::string type = block.is_object() ? label(block["type"]) : "";
  if (type == "thinking") {
    // Anthropic gives a string, and Mistral a list of text parts.
    accept_fields(block, {"signature", "closed", "cache_control"});
    std::string text = content_text(block["thinking"]);
    if (turn.role == Role::kAssistant) return add_line(turn.reasoning, text);
    return turn.content.add(std::move(text));
  }
  if (type == "redacted_thinking") return accept_fields(block, {"data", "cache_control"});
  const bool may_have_images = turn.role == Role::kUser || turn.role == Role::kTool;
  if (may_have_images && media_kind(type) == "an image")
    return turn.content.add_image(read_image_block(block));
  if (turn.role == Role::kUser && !media_kind(type).empty()) {
    media_ = block;
    media_turn_ = turns_.size();
  }
  turn.content.add(block_text(block));
}

void HistoryReader::read_content(const Field& content, Turn& turn) {
  if (content.is_string()) return turn.content.add(content.text());
  if (content && !content.is_array()) content.must_be("a string or an array of parts");
  for (const Field block : content) read_block(block, turn);
}

void HistoryReader::add(Turn turn) {
  if (turn.role == Role::kAssistant || turn.calls.empty()) return turns_.push_back(std::move(turn));
  // Templates show calls only in an assistant's message.
  Turn caller{.role = Role::kAssistant, .calls = std::exchange(turn.calls, {})};
  turns_.push_back(std::move(turn));
  turns_.push_back(std::move(caller));
}

void HistoryReader::add_note(Role role, std::string text) {
  if (turns_.empty() || turns_.back().role != role || !turns_.back().calls.empty())
    turns_.push_back({.role = role});
  turns_.back().content.add(std::move(text));
}

std::vector<Turn> HistoryReader::finish() {
  if (turns_.empty()) return {};
  // Media is an error only in the user's latest request: the run of user and system messages at the
  // end, before any assistant message that is to be continued.
  size_t start = turns_.size();
  if (turns_.back().role == Role::kAssistant && turns_.back().calls.empty()) --start;
  while (start > 0 && turns_[start - 1].role <= Role::kUser) --start;
  const bool follows_result = start > 0 && turns_[start - 1].role == Role::kTool;
  for (size_t i = start; i < turns_.size() && !follows_result; ++i) {
    for (ContentPart& part : turns_[i].content.parts()) part.required = true;
  }
  if (!media_ || media_turn_ < start || follows_result) return std::move(turns_);
  const std::string path = media_->path();
  const std::string& type = (*media_)["type"].text();
  throw ApiError(400,
                 fmt::format("'{}' is {} of type '{}', but this server reads only text and images",
                             path, media_kind(type), printable(type)),
                 path, "unsupported_content");
}

}  // namespace onebit::server
