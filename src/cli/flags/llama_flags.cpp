#include "cli/flags/llama_flags.h"

#include <algorithm>
#include <charconv>
#include <iterator>
#include <map>
#include <optional>
#include <set>
#include <string_view>

#include "base/fail.h"
#include "base/log.h"
#include "cli/flags/llama_settings.h"
#include "os/system.h"
#include "server/http/json.h"

namespace onebit::cli {
namespace {

using Settings = std::vector<Setting>;
using Source = Setting::Source;

// Removes the settings that have one of these names, and returns them in order.
Settings take(Settings& settings, const std::set<std::string>& names) {
  const auto is_named = [&](const Setting& setting) { return names.contains(setting.name); };
  Settings taken;
  std::ranges::copy_if(settings, std::back_inserter(taken), is_named);
  std::erase_if(settings, is_named);
  return taken;
}

std::optional<Setting> take_last(Settings& settings, const std::set<std::string>& names) {
  const Settings taken = take(settings, names);
  return taken.empty() ? std::nullopt : std::optional(taken.back());
}

// An empty value usually comes from an unset shell variable. That is an error for --api-key,
// --api-key-file, --host, --config, and any --*-file flag on the command line. Other empty
// variables and config.ini keys are dropped.
void drop_empty_values(Settings& settings) {
  const std::set<std::string> required{"--api-key", "--api-key-file", "--host", "--config"};
  std::erase_if(settings, [&](const Setting& setting) {
    if (setting.values.size() != 1 || !setting.values[0].empty()) return false;
    const bool is_argument = setting.source == Source::kCommandLine;
    if (required.contains(setting.name) || (is_argument && setting.name.ends_with("-file")))
      fail(ErrorCode::kUsage, "{} is empty", setting.label);
    return !is_argument;
  });
}

// Whether a setting leaves its feature off: a --no- form, an empty value or a default value.
bool is_neutral(const Setting& setting) {
  if (setting.name != setting.flag->names.front()) return true;  // the negative form
  if (setting.values.empty()) return false;
  const std::string& text = setting.values[0];
  double number = 0;
  const char* end = text.data() + text.size();
  const bool is_number = std::from_chars(text.data(), end, number).ptr == end;
  const std::string shortest = is_number ? fmt::format("{}", number) : text;  // "1.0" is "1"
  return text.empty() || std::ranges::count(setting.flag->neutral_values, shortest) > 0;
}

// Removes the settings that onebit does not implement, and returns log lines about them. Throws for
// one that would change results or security.
std::vector<std::string> drop_unimplemented(Settings& settings) {
  using enum LlamaFlag::Handling;
  const auto is_dropped = [](const Setting& setting) {
    return setting.flag != nullptr && setting.flag->handling != kImplemented;
  };
  std::vector<std::string> notes;
  std::map<const LlamaFlag*, const Setting*> last_of_flag;
  for (const Setting& setting : settings) last_of_flag[setting.flag] = &setting;
  for (const Setting& setting : settings) {
    if (!is_dropped(setting) || last_of_flag[setting.flag] != &setting) continue;
    const LlamaFlag& flag = *setting.flag;
    if (flag.handling == kRefused && !is_neutral(setting))
      fail(ErrorCode::kUsage, "{} is not supported: {}", setting.label, flag.reason);
    if (flag.handling == kIgnored || (flag.handling == kAlwaysOn && is_neutral(setting)))
      notes.push_back(fmt::format("{} is ignored: {}", setting.label, flag.reason));
  }
  std::erase_if(settings, is_dropped);
  return notes;
}

// Joins MODEL, -m, -hf and --hf-file into one --model.
void resolve_model(Settings& settings) {
  const Settings models = take(settings, {"MODEL", "--model", "--hf-repo"});
  const std::optional<Setting> file = take_last(settings, {"--hf-file"});
  const bool is_repo = !models.empty() && models.back().name == "--hf-repo";
  if (file && !is_repo && (models.empty() || file->source >= models.back().source))
    fail(ErrorCode::kUsage, "{} needs --hf-repo", file->label);
  if (models.empty()) return;
  Setting model = models.back();
  for (size_t i = 0; i + 1 < models.size(); ++i) {
    const bool is_repeated = models[i].name == model.name && model.name != "MODEL";
    if (models[i].source != model.source || is_repeated) continue;
    fail(ErrorCode::kUsage, "two models are named: '{}' by {}, and '{}' by {}",
         printable(models[i].values[0]), models[i].label, printable(model.values[0]), model.label);
  }
  std::string& name = model.values[0];
  if (is_repo && file) name = name.substr(0, name.find(':')) + ":" + file->values[0];
  const std::string endpoint = os::variable("MODEL_ENDPOINT");
  if (is_repo && !endpoint.empty() && os::variable("HF_ENDPOINT").empty())
    fail(ErrorCode::kUsage, "MODEL_ENDPOINT is not supported: name the mirror in HF_ENDPOINT");
  model.name = "--model";
  settings.push_back(model);
}

// Of the settings with one of `names`, which are alternative ways to set one thing, keeps only the
// last.
void keep_last(Settings& settings, const std::set<std::string>& names) {
  if (const std::optional<Setting> last = take_last(settings, names)) settings.push_back(*last);
}

// llama-server merges the objects of several --chat-template-kwargs. --reasoning-preserve is one
// more template variable.
void merge_template_kwargs(Settings& settings) {
  const Settings given =
      take(settings, {"--chat-template-kwargs", "--reasoning-preserve", "--no-reasoning-preserve"});
  if (given.empty()) return;
  std::map<std::string, server::Json> variables;
  for (const Setting& setting : given) {
    if (setting.values.empty()) {
      variables["preserve_reasoning"] = setting.name == "--reasoning-preserve";
    } else if (!setting.values[0].empty()) {
      try {
        const server::Field object = server::parse_json_object(setting.values[0], "it");
        for (const std::string& key : object.keys()) variables[key] = object[key];
      } catch (const server::ApiError& error) {
        fail(ErrorCode::kUsage, "{} takes a JSON object: {}", setting.label, error.what());
      }
    }
  }
  server::Json merged = server::Json::object();
  for (const auto& [key, value] : variables) merged.add(key, value);
  settings.push_back({"--chat-template-kwargs", {variables.empty() ? "" : merged.text()}});
}

// Decodes \n, \r, \t, \', \", \\ and \xHH. Any other backslash stays.
std::string unescape(std::string_view text) {
  constexpr std::string_view kLetters = "nrt'\"\\";
  constexpr std::string_view kMeanings = "\n\r\t'\"\\";
  std::string plain;
  while (!text.empty()) {
    const bool is_escape = text[0] == '\\' && text.size() > 1;
    uint8_t byte = 0;
    if (is_escape && kLetters.find(text[1]) != std::string_view::npos) {
      plain += kMeanings[kLetters.find(text[1])];
      text.remove_prefix(2);
    } else if (is_escape && text[1] == 'x' && text.size() >= 4 &&
               std::from_chars(text.data() + 2, text.data() + 4, byte, 16).ptr == text.data() + 4) {
      plain += static_cast<char>(byte);
      text.remove_prefix(4);
    } else {
      plain += text[0];
      text.remove_prefix(1);
    }
  }
  return plain;
}

void apply_escapes(Settings& settings) {
  const std::optional<Setting> choice = take_last(settings, {"--escape", "--no-escape"});
  if (choice && choice->name == "--no-escape") return;
  for (Setting& setting : settings) {
    if (setting.name == "--reverse-prompt" || setting.name == "--dry-sequence-breaker")
      setting.values[0] = unescape(setting.values[0]);
  }
}

// As in llama-server, --kv-unified-per-slot N makes N the context length, and -c the size of the
// shared KV cache.
void resolve_context(Settings& settings) {
  const std::optional<Setting> per_slot = take_last(settings, {"--kv-unified-per-slot"});
  if (!per_slot) return;
  if (const std::optional<Setting> total = take_last(settings, {"--ctx-size"}))
    settings.push_back({"--cache-tokens", total->values});
  settings.push_back({"--ctx-size", per_slot->values});
}

// llama-server takes any spelling of a boolean for --reasoning.
void normalize_reasoning(Settings& settings) {
  for (Setting& setting : settings) {
    if (setting.name != "--reasoning") continue;
    std::string& mode = setting.values[0];
    if (const std::optional<bool> on = parse_llama_boolean(mode)) mode = *on ? "on" : "off";
    if (mode == "-1") mode = "auto";
  }
}

}  // namespace

std::vector<std::string> adapt_llama_flags(const std::vector<std::string>& arguments,
                                           const CLI::App& command, LlamaSources sources) {
  const Settings given = settings_from_arguments(arguments, command);
  if (std::ranges::count(given, "--help", &Setting::name) > 0) return {"--help"};
  Settings settings;
  const auto add = [&](const Settings& more) {
    settings.insert(settings.end(), more.begin(), more.end());
  };
  if (sources >= LlamaSources::kConfigFiles) add(settings_from_config_files());
  if (sources >= LlamaSources::kEnvironment) add(settings_from_environment());
  add(given);

  drop_empty_values(settings);
  std::vector<std::string> notes = drop_unimplemented(settings);
  std::string inherited;
  for (const Setting& setting : settings) {
    if (setting.source != Source::kCommandLine)
      inherited += (inherited.empty() ? "" : ", ") + setting.label;
  }
  if (!inherited.empty()) notes.push_back("settings besides the command line: " + inherited);

  resolve_model(settings);
  resolve_context(settings);
  keep_last(settings, {"--chat-template", "--chat-template-file"});
  keep_last(settings, {"--grammar", "--grammar-file", "--json-schema", "--json-schema-file"});
  keep_last(settings, {"--samplers", "--sampler-seq"});
  merge_template_kwargs(settings);
  apply_escapes(settings);
  normalize_reasoning(settings);

  // The notes come last, so that a refusal is the only line in the log.
  for (const std::string& note : notes) log_info(note);
  std::vector<std::string> adapted;
  for (const Setting& setting : settings) {
    adapted.push_back(setting.name);
    adapted.insert(adapted.end(), setting.values.begin(), setting.values.end());
  }
  return adapted;
}

}  // namespace onebit::cli
