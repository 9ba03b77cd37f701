#include "cli/chat/saved.h"

#include <cstdint>
#include <sstream>

#include "base/base64.h"
#include "base/fail.h"
#include "base/file.h"
#include "base/log.h"
#include "formats/json.h"
#include "hub/disk.h"
#include "os/system.h"

namespace onebit::cli {
namespace {

namespace fs = std::filesystem;

constexpr size_t kMaxHistoryLines = 1000;
constexpr size_t kMaxHistoryBytes = size_t{1} << 20;
constexpr size_t kMaxChatBytes = size_t{256} << 20;
constexpr std::string_view kChatFormat = "onebit-chat";
constexpr int64_t kChatVersion = 1;

fs::path state_folder() {
  if (const fs::path folder = os::variable("XDG_STATE_HOME"); folder.is_absolute())
    return folder / "onebit";
  const fs::path home = os::home_folder();
  if (home.empty()) fail(ErrorCode::kNotFound, "there is no home folder; set XDG_STATE_HOME");
  return home / ".local" / "state" / "onebit";
}

// Each line of the history file is a JSON string.
std::string history_path() { return (state_folder() / "history-v1.jsonl").string(); }

void write_private(const std::string& path, std::string_view text) {
  if (const std::string state = state_folder().string(); path.starts_with(state))
    create_private_folder(fs::path(path).parent_path().string());
  AtomicFile file(path, AtomicFile::Access::kPrivate);
  file.write(text);
  file.commit();
}

void add_item(std::string& list, const std::string& item) {
  list += (list.empty() ? "\n    " : ",\n    ") + item;
}

// A message's images come before its text.
std::string message_json(std::string_view role, const Content& content,
                         const std::string& reasoning = {}) {
  Content text;
  std::string images;
  for (const ContentPart& part : content.parts())
    part.image ? add_item(images, '"' + encode_base64(part.image->bytes) + '"')
               : text.add(part.text);
  return fmt::format(R"({{"role": "{}", "content": {}{}{}}})", role, quote_json(text.text()),
                     reasoning.empty() ? "" : R"(, "reasoning_content": )" + quote_json(reasoning),
                     images.empty() ? "" : R"(, "images": [)" + images + "]");
}

Content read_content(const JsonField& message) {
  Content content;
  for (const JsonField& each : message["images"]) {
    std::optional<std::string> bytes = decode_base64(each.text());
    if (!bytes) each.must_be("base64");
    content.add_image(
        std::make_shared<const image::File>(image::File{each.path(), std::move(*bytes)}));
  }
  content.add(message["content"].text());
  return content;
}

bool is_saved_chat(const std::string& path) {
  try {
    return hub::is_file(path) && JsonField::open(path, kMaxChatBytes)["format"].is(kChatFormat);
  } catch (const Error&) {
    return false;
  }
}

}  // namespace

std::vector<std::string> read_history() {
  std::vector<std::string> entries;
  if (!hub::is_file(history_path())) return entries;
  std::istringstream lines(read_text_file(history_path(), 16 * kMaxHistoryBytes));
  for (std::string line; std::getline(lines, line);) {
    try {
      entries.push_back(JsonField::parse(line, "a line of history").text());
    } catch (const Error&) {
      continue;
    }
  }
  return entries;
}

void append_history(const std::string& line) {
  if (line.size() > kMaxHistoryBytes / 16) return;  // a long paste would push out all the rest
  std::vector<std::string> entries = read_history();
  if (!entries.empty() && entries.back() == line) return;
  entries.push_back(line);
  size_t first = entries.size();
  for (size_t bytes = 0;
       first > 0 && entries.size() - first < kMaxHistoryLines && bytes < kMaxHistoryBytes;) {
    bytes += entries[--first].size();
  }
  std::string text;
  for (size_t i = first; i < entries.size(); ++i) text += quote_json(entries[i]) + "\n";
  write_private(history_path(), text);
}

std::string saved_chat_path(const std::string& name) {
  if (name.starts_with("~/")) return os::home_folder() + name.substr(1);
  if (fs::path(name).has_parent_path() || name.ends_with(".json")) return name;
  return (state_folder() / "chats" / (name + ".json")).string();
}

std::vector<std::string> saved_chat_names() {
  std::vector<std::string> names;
  for (const fs::path& path : hub::children(state_folder() / "chats")) {
    if (path.extension() == ".json") names.push_back(path.stem().string());
  }
  return names;
}

void write_saved_chat(const std::string& path, const SavedChat& chat) {
  if (os::link_status(path) && !is_saved_chat(path))
    fail(ErrorCode::kBadInput, "{} exists and is not a saved chat", printable(path, 400));
  std::string parameters;
  for (const auto& [name, value] : chat.parameters)
    add_item(parameters, fmt::format("{}: {}", quote_json(name), value));
  std::string stop;
  for (const std::string& text : chat.stop) add_item(stop, quote_json(text));
  std::string messages;
  if (chat.system) add_item(messages, message_json("system", *chat.system));
  for (const Turn& turn : chat.turns) {
    add_item(messages, message_json(turn.role == Role::kUser ? "user" : "assistant", turn.content,
                                    turn.reasoning));
  }
  if (messages.size() > kMaxChatBytes - kMaxHistoryBytes)
    fail(ErrorCode::kBadInput,
         "the chat and its images take more than the 255 MiB that can be saved");
  write_private(
      path,
      fmt::format("{{\n  \"format\": \"{}\",\n  \"version\": {},\n  \"model\": {},\n"
                  "  \"parameters\": {{{}}},\n  \"stop\": [{}],\n"
                  "  \"messages\": [{}]\n}}\n",
                  kChatFormat, kChatVersion, quote_json(chat.model), parameters, stop, messages));
}

SavedChat read_saved_chat(const std::string& path) {
  const JsonField root = JsonField::open(path, kMaxChatBytes);
  if (!root.is_object() || !root["format"].is(kChatFormat))
    fail(ErrorCode::kBadInput, "{} is not a chat that /save wrote", printable(path, 400));
  if (root["version"].integer(0, INT64_MAX) != kChatVersion)
    root["version"].must_be(fmt::format("{} for this release of onebit", kChatVersion));
  SavedChat chat{.model = root["model"].string().value_or("")};
  const JsonField parameters = root["parameters"];
  if (parameters) {
    for (const auto& [name, value] : parameters.members()) {
      if (value) chat.parameters[std::string(name)] = *value.real();
    }
  }
  for (const JsonField& text : root["stop"]) chat.stop.push_back(text.text());
  for (const JsonField& message : root["messages"]) {
    const JsonField role = message["role"];
    const bool is_users = chat.turns.size() % 2 == 0;
    if (role.is("system") && !chat.system && chat.turns.empty()) {
      chat.system = message["content"].text();
    } else if (role.is(is_users ? "user" : "assistant")) {
      chat.turns.push_back({is_users ? Role::kUser : Role::kAssistant, read_content(message),
                            message["reasoning_content"].string().value_or("")});
    } else {
      role.must_be(is_users ? "user" : "assistant");
    }
  }
  if (chat.turns.size() % 2 != 0) root["messages"].must_be("a list that ends with an answer");
  return chat;
}

}  // namespace onebit::cli
