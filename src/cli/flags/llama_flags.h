#pragma once

// Translates llama-server's flags and variables into the flags that `serve` declares. A flag that
// onebit lacks is dropped, with a line in the log, if it changes neither results nor security, and
// otherwise throws kUsage. llama_flag_table.cpp says which is which.

#include <CLI/CLI.hpp>
#include <string>
#include <vector>

namespace onebit::cli {

// Where settings are read from. Each level includes those before it.
enum class LlamaSources {
  kArguments,
  kEnvironment,  // the arguments, which override LLAMA_ARG_* and LLAMA_API_KEY
  kConfigFiles,  // the arguments and the environment, which override llama.cpp's config.ini
};

// Returns arguments for `command`, the CLI11 parser of `serve`. `arguments` are the words after the
// subcommand.
std::vector<std::string> adapt_llama_flags(const std::vector<std::string>& arguments,
                                           const CLI::App& command, LlamaSources sources);

}  // namespace onebit::cli
