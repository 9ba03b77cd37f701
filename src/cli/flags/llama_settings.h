#pragma once

// Reads the three places that configure llama-server (config.ini, the environment and the command
// line) into one form, by llama.cpp's rules. Each function throws kUsage, naming what is wrong.

#include <CLI/CLI.hpp>
#include <optional>
#include <string>
#include <vector>

#include "cli/flags/llama_flag_table.h"

namespace onebit::cli {

// One flag, environment variable or config.ini key, with its values.
struct Setting {
  // In order of precedence: a later one overrides an earlier one.
  enum class Source { kConfigFile, kEnvironment, kCommandLine };

  // The canonical spelling: the first of `flag`'s names or negative_names, or a flag that only
  // onebit has.
  std::string name;
  std::vector<std::string> values;
  std::string label;                // how the user wrote it, for messages: "-ngl", "LLAMA_ARG_PORT"
  const LlamaFlag* flag = nullptr;  // null for a flag that only onebit has
  Source source = Source::kCommandLine;
};

// Parses llama.cpp's case-sensitive spellings of a boolean, such as "on", "true" and "0".
std::optional<bool> parse_llama_boolean(const std::string& text);

// Reads a command line. `command` declares onebit's own flags. A word that is not a flag names the
// model.
std::vector<Setting> settings_from_arguments(const std::vector<std::string>& arguments,
                                             const CLI::App& command);

// Reads LLAMA_ARG_*, LLAMA_API_KEY and the like. An unknown LLAMA_ARG_* is an error, like an
// unknown flag.
std::vector<Setting> settings_from_environment();

// Reads the system's llama.cpp/config.ini, then the user's.
std::vector<Setting> settings_from_config_files();

}  // namespace onebit::cli
