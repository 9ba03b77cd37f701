#include "server/config.h"

#include <algorithm>
#include <filesystem>
#include <sstream>

#include "base/fail.h"
#include "base/file.h"
#include "base/log.h"
#include "base/size.h"
#include "formats/json.h"
#include "server/routing/remote.h"
#include "server/routing/router.h"
#include "tokenizer/utf8.h"

namespace onebit::server {
namespace {

constexpr int kVersion = 1;
constexpr size_t kMaxBytes = 1 << 20;

// Throws for a key that is not in `known`, so that a misspelt setting is never silently ignored.
void reject_unknown_keys(const JsonField& object, const std::vector<std::string_view>& known) {
  for (const std::string& key : object.keys()) {
    if (std::ranges::count(known, key) > 0) continue;
    std::string names;
    for (const std::string_view name : known)
      names += fmt::format("{}{}", names.empty() ? "" : ", ", name);
    fail(ErrorCode::kUsage, "{}: '{}' is not a setting; the settings here are {}",
         object.document_name(), object[key].path(), names);
  }
}

// Reads a name. Control characters are refused, because names appear in HTTP headers.
std::string read_name(const JsonField& field) {
  const std::string& name = field.text();
  const auto is_control = [](unsigned char byte) { return byte < ' ' || byte == 0x7F; };
  if (name.empty() || name.front() == ' ' || name.back() == ' ' ||
      std::ranges::any_of(name, is_control)) {
    field.must_be("a non-empty string of one line, with no space at either end");
  }
  return name;
}

size_t read_size(const JsonField& field) {
  const std::string text = field.is_string() ? field.text() : "";
  const uint64_t bytes = parse_size(text).value_or(0);
  if (bytes == 0 || text.find_first_of("MGTmgt") == std::string::npos)
    field.must_be(R"(a size with its unit, such as "12 GiB" or "800 MB")");
  return static_cast<size_t>(bytes);
}

ModelEntry read_model(const JsonField& given) {
  reject_unknown_keys(given, {"name", "model", "flags", "aliases", "preload"});
  ModelEntry entry{.name = read_name(given["name"]),
                   .model = read_name(given["model"]),
                   .preload = given["preload"].boolean().value_or(false)};
  if (entry.name == kAutomatic)
    given["name"].must_be("other than 'auto', which asks for the router");
  for (const JsonField flag : given["flags"])
    entry.flags.push_back(flag.is_string() ? flag.text() : flag.dump());
  for (const JsonField alias : given["aliases"]) entry.aliases.push_back(read_name(alias));
  return entry;
}

// Reads one entry of `router.policy`, which is a model's name or {"model", "device"}, and returns
// the name to route to. If that model is not already on that device, it adds a copy named
// NAME@DEVICE to `models`.
std::string read_target(const JsonField& given, std::vector<ModelEntry>& models) {
  if (!given.is_object()) return given ? read_name(given) : "";
  reject_unknown_keys(given, {"model", "device"});
  std::string name = read_name(given["model"]);
  if (!given["device"]) return name;
  const std::string device = read_name(given["device"]);
  const auto found = std::ranges::find(models, name, &ModelEntry::name);
  if (found == models.end()) given["model"].must_be("the name of one of 'models'");
  const std::vector<std::string> flags{"--device", device};
  if (!std::ranges::search(found->flags, flags).empty()) return name;
  ModelEntry moved{name + "@" + device, found->model, found->flags};
  moved.flags.insert(moved.flags.end(), flags.begin(), flags.end());
  if (std::ranges::count(models, moved.name, &ModelEntry::name) == 0) models.push_back(moved);
  return moved.name;
}

RouterOptions read_router(const JsonField& given, std::vector<ModelEntry>& models) {
  reject_unknown_keys(given, {"encoder", "policy", "threshold", "long_bytes", "examples"});
  reject_unknown_keys(given["policy"], {kClasses.begin(), kClasses.end()});
  reject_unknown_keys(given["examples"], {kClasses.begin(), kClasses.end() - 1});
  RouterOptions router{.encoder = given["encoder"].string().value_or("")};
  router.threshold = given["threshold"].number().value_or(router.threshold);
  if (router.threshold < 0 || router.threshold > 1) given["threshold"].must_be("from 0 to 1");
  router.long_bytes = given["long_bytes"].integer(1, 1 << 24).value_or(router.long_bytes);
  for (size_t label = 0; label < kClasses.size(); ++label) {
    router.policy[label] = read_target(given["policy"][kClasses[label]], models);
    for (const JsonField text : given["examples"][kClasses[label]])
      router.examples.push_back({static_cast<int>(label), text.text()});
  }
  return router;
}

Expert read_expert(const JsonField& given, const std::filesystem::path& folder) {
  reject_unknown_keys(given, {"name", "description", "model", "url", "api_key_file"});
  Expert expert{read_name(given["name"]), given["description"].text()};
  expert.model = given["model"] ? read_name(given["model"]) : expert.name;
  if (const JsonField url = given["url"]) {
    require_remote_experts();
    expert.url = read_name(url);
    if (!expert.url.starts_with("http://") && !expert.url.starts_with("https://"))
      url.must_be("an http:// or https:// address");
    while (expert.url.ends_with('/')) expert.url.pop_back();
    if (expert.url.ends_with("/chat/completions"))
      expert.url.erase(expert.url.rfind("/chat/completions"));
  }
  if (const JsonField file = given["api_key_file"]) {
    if (expert.url.empty()) file.must_be("absent for an expert that has no 'url'");
    const std::string path = (folder / file.text()).string();
    const std::vector<std::string> keys = parse_key_file(read_text_file(path, kMaxBytes), path);
    if (keys.size() != 1) file.must_be("a file that holds one key");
    expert.api_key = keys[0];
  }
  return expert;
}

ManagerOptions read_manager(const JsonField& given, const std::filesystem::path& folder) {
  reject_unknown_keys(given, {"model", "experts", "rounds", "result_bytes", "timeout"});
  ManagerOptions manager{.model = given["model"].string().value_or("")};
  manager.rounds = given["rounds"].integer(1, 100).value_or(manager.rounds);
  manager.result_bytes = given["result_bytes"].integer(1, 1 << 20).value_or(manager.result_bytes);
  manager.timeout_seconds = given["timeout"].integer(1, 86400).value_or(manager.timeout_seconds);
  for (const JsonField each : given["experts"]) {
    Expert expert = read_expert(each, folder);
    if (std::ranges::count(manager.experts, expert.name, &Expert::name) > 0)
      each["name"].must_be("unique among the experts");
    manager.experts.push_back(std::move(expert));
  }
  if (manager.experts.empty()) given["experts"].must_be("an array that is not empty");
  return manager;
}

}  // namespace

std::vector<std::string> parse_key_file(std::string text, const std::string& path) {
  std::ranges::replace(text, '\r', '\n');
  std::vector<std::string> keys;
  std::istringstream lines(text);
  for (std::string line; std::getline(lines, line);) {
    line = std::string(trim_end(trim_start(line)));
    if (line.empty() || line.starts_with('#')) continue;
    if (std::ranges::any_of(line, [](unsigned char byte) { return byte < ' '; }))
      fail(ErrorCode::kUsage, "{} has a key with a control character", printable(path));
    keys.push_back(line);
  }
  if (keys.empty()) fail(ErrorCode::kUsage, "{} holds no API key", printable(path));
  return keys;
}

Config read_config(const std::string& path) {
  const std::string text = read_text_file(path, kMaxBytes);
  try {
    const JsonField root = JsonField::parse(text, printable(path), {.comments = true});
    if (!root["version"].is_number() || root["version"].number() != kVersion) {
      root["version"].must_be(
          fmt::format("the number {}, the only version that this release reads", kVersion));
    }
    reject_unknown_keys(root, {"version", "memory", "models", "router", "manager"});
    Config config{.folder = std::filesystem::absolute(path).parent_path().string()};
    if (root["memory"]) config.memory = read_size(root["memory"]);
    for (const JsonField entry : root["models"]) config.models.push_back(read_model(entry));
    if (root["router"]) config.router = read_router(root["router"], config.models);
    if (root["manager"]) config.manager = read_manager(root["manager"], config.folder);
    return config;
  } catch (const Error& error) {
    if (error.code() != ErrorCode::kBadInput) throw;
    throw Error(ErrorCode::kUsage, error.what());
  }
}

}  // namespace onebit::server
