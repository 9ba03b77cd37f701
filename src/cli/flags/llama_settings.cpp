#include "cli/flags/llama_settings.h"

#include <algorithm>
#include <cctype>
#include <filesystem>
#include <map>
#include <optional>
#include <sstream>

#include "base/fail.h"
#include "base/log.h"
#include "cli/help.h"
#include "cli/input.h"
#include "os/environment.h"
#include "os/system.h"
#include "tokenizer/utf8.h"

namespace onebit::cli {
namespace {

namespace fs = std::filesystem;
using Source = Setting::Source;

constexpr std::string_view kPrefix = "LLAMA_ARG_";
constexpr size_t kMaxConfigBytes = 1 << 20;

bool contains(const std::vector<std::string>& words, const std::string& word) {
  return std::ranges::find(words, word) != words.end();
}

// Looks up any spelling of a llama-server flag. Returns its setting, with no values yet.
std::optional<Setting> find_flag(const std::string& spelling) {
  for (const LlamaFlag& flag : llama_flags()) {
    for (const auto* names : {&flag.names, &flag.negative_names}) {
      if (contains(*names, spelling))
        return Setting{.name = names->front(), .label = spelling, .flag = &flag};
    }
  }
  return std::nullopt;
}

// Adds the setting for an environment variable or config.ini key whose value is `text`. A flag that
// takes no value and has no --no- form is added only if `text` is true.
void assign(const LlamaFlag& flag, const std::string& text, const std::string& label, Source source,
            std::vector<Setting>& settings) {
  Setting setting{flag.names.empty() ? "" : flag.names.front(), {}, label, &flag, source};
  const std::optional<bool> truth = parse_llama_boolean(text);
  if (flag.values > 0) {
    setting.values = {text};
  } else if (flag.negative_names.empty()) {
    if (truth != true) return;
  } else if (!truth) {
    fail(ErrorCode::kUsage, "{} is '{}'; it takes on, off, true, false, enabled, disabled, 1 or 0",
         label, printable(text));
  } else if (!*truth) {
    setting.name = flag.negative_names.front();
  }
  settings.push_back(std::move(setting));
}

// Trims Unicode white space, such as a no-break space pasted from a web page.
std::string trim(std::string_view text) { return std::string(trim_end(trim_start(text))); }

// Returns the entries of a config.ini that apply to every model: those in [*], then those in
// [default] or in no section.
std::vector<std::pair<std::string, std::string>> read_ini(const std::string& path) {
  const std::string text = read_plain_text(path, kMaxConfigBytes);
  std::map<std::string, std::vector<std::pair<std::string, std::string>>> sections;
  std::string section = "default";
  std::istringstream lines(text);
  for (std::string line; std::getline(lines, line);) {
    line = trim(line.substr(0, line.find_first_of(";#")));
    if (line.starts_with('[') && line.ends_with(']')) {
      section = trim(line.substr(1, line.size() - 2));
    } else if (const size_t equals = line.find('='); equals != std::string::npos) {
      sections[section].emplace_back(trim(line.substr(0, equals)), trim(line.substr(equals + 1)));
    } else if (!line.empty()) {
      fail(ErrorCode::kUsage, "{} has a line that is neither [section] nor key = value",
           printable(path));
    }
  }
  auto entries = sections["*"];
  entries.insert(entries.end(), sections["default"].begin(), sections["default"].end());
  return entries;
}

// Adds the settings of one config.ini. A key is a flag without its leading dashes, or a variable's
// name. llama.cpp's other programs share the file, so most unknown keys are only a warning.
void add_config_file(const std::string& path, std::vector<Setting>& settings) {
  for (const auto& entry : read_ini(path)) {
    const std::string& key = entry.first;
    std::string text = entry.second;
    const std::string label = fmt::format("'{}' in {}", printable(key), printable(path));
    std::string name = CLI::detail::to_lower(key);
    std::ranges::replace(name, '_', '-');
    const auto has_key = [&](const std::vector<std::string>& names) {
      return contains(names, "--" + name) || contains(names, "-" + key);
    };
    const auto flag = std::ranges::find_if(llama_flags(), [&](const LlamaFlag& each) {
      return has_key(each.names) || has_key(each.negative_names) || contains(each.variables, key);
    });
    if (flag == llama_flags().end()) {
      // A misspelt api-key must not leave the server open.
      if (name.find("key") != std::string::npos)
        fail(ErrorCode::kUsage, "{} is not a flag; did you mean api-key?", label);
      if (key != "version") log_warning(label + " is ignored: llama-server has no such flag");
      continue;
    }
    if (has_key(flag->negative_names)) text = parse_llama_boolean(text) == true ? "off" : "on";
    assign(*flag, text, label, Source::kConfigFile, settings);
  }
}

std::vector<fs::path> config_folders() {
  if (const std::string system = os::variable("PROGRAMDATA"); !system.empty())
    return {system, os::variable("APPDATA")};
  const std::string user = os::variable("XDG_CONFIG_HOME");
  return {"/etc", user.empty() ? fs::path(os::home_folder()) / ".config" : fs::path(user)};
}

// Reads the flag at `arguments[at]`, and leaves `at` on its last value.
Setting read_flag(const std::vector<std::string>& arguments, size_t& at, const CLI::App& command) {
  const std::string& word = arguments[at];
  const bool is_long = word.starts_with("--");
  const bool has_number =
      !is_long && word.size() > 2 && std::isdigit(static_cast<uint8_t>(word[2]));
  const size_t name_end = has_number ? 2 : std::min(word.find('='), word.size());
  std::string spelling = word.substr(0, name_end);
  if (is_long) std::ranges::replace(spelling, '_', '-');

  Setting setting = find_flag(spelling).value_or(Setting{.name = spelling, .label = spelling});
  size_t values = 0;
  if (setting.flag != nullptr) {
    values = setting.flag->values;
  } else if (const CLI::Option* own = command.get_option_no_throw(spelling)) {
    values = own->get_items_expected_max() > 0 ? 1 : 0;
  } else {
    fail_unknown_flag(command, spelling);
  }

  if (name_end < word.size()) {  // -t4 or --threads=4
    setting.values = {word.substr(has_number ? name_end : name_end + 1)};
  } else if (setting.flag != nullptr && setting.flag->is_switch) {
    const std::string next = at + 1 < arguments.size() ? arguments[at + 1] : "";
    if (!parse_llama_boolean(next).has_value() && next != "auto" && next != "-1") values = 0;
  }
  while (setting.values.size() < values) {
    if (++at == arguments.size()) fail(ErrorCode::kUsage, "{} needs a value", spelling);
    setting.values.push_back(arguments[at]);
  }
  if (setting.values.size() > values) fail(ErrorCode::kUsage, "{} takes no value", spelling);
  return setting;
}

}  // namespace

std::optional<bool> parse_llama_boolean(const std::string& text) {
  if (contains({"on", "enabled", "true", "1"}, text)) return true;
  if (contains({"off", "disabled", "false", "0"}, text)) return false;
  return std::nullopt;
}

std::vector<Setting> settings_from_arguments(const std::vector<std::string>& arguments,
                                             const CLI::App& command) {
  std::vector<Setting> settings;
  bool flags_ended = false;
  for (size_t at = 0; at < arguments.size(); ++at) {
    if (!flags_ended && arguments[at] == "--") {
      flags_ended = true;
    } else if (!flags_ended && arguments[at].starts_with('-')) {
      settings.push_back(read_flag(arguments, at, command));
    } else {
      settings.push_back({"MODEL", {arguments[at]}, "MODEL"});
    }
  }
  return settings;
}

std::vector<Setting> settings_from_environment() {
  std::map<std::string, std::string> unread = os::environment();
  std::vector<Setting> settings;
  for (const LlamaFlag& flag : llama_flags()) {
    for (const std::string& variable : flag.variables) {
      const auto positive = unread.extract(variable);
      // LLAMA_ARG_NO_X switches X off whatever its value, and overrides LLAMA_ARG_X.
      const bool has_negative = !flag.negative_names.empty() && variable.starts_with(kPrefix);
      const std::string negative =
          has_negative ? "LLAMA_ARG_NO_" + variable.substr(kPrefix.size()) : "";
      if (has_negative && unread.erase(negative) > 0) {
        assign(flag, "off", negative, Source::kEnvironment, settings);
      } else if (positive) {
        assign(flag, positive.mapped(), variable, Source::kEnvironment, settings);
      }
    }
  }
  for (const auto& entry : unread) {
    const std::string& name = entry.first;
    if (name.starts_with(kPrefix)) {
      fail(ErrorCode::kUsage, "{} is set, but llama-server has no such variable{}", printable(name),
           name == "LLAMA_ARG_API_KEY" ? "; keys go in LLAMA_API_KEY" : "");
    }
  }
  return settings;
}

std::vector<Setting> settings_from_config_files() {
  std::vector<Setting> settings;
  for (const fs::path& folder : config_folders()) {
    const fs::path path = folder / "llama.cpp" / "config.ini";
    if (std::error_code ignored; folder.is_absolute() && fs::exists(path, ignored))
      add_config_file(path.string(), settings);
  }
  return settings;
}

}  // namespace onebit::cli
