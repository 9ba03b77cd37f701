#pragma once

// Translates what a llama-server launch script says into the flags that `serve` declares. A flag
// that changes neither results nor security is dropped, with a line in the log. Any other that
// onebit lacks throws kUsage. llama_flag_table.cpp says which is which.

#include <CLI/CLI.hpp>
#include <string>
#include <vector>

namespace onebit::cli {

// Where settings are read from. Each level includes those before it.
enum class LlamaSources {
  kArguments,
  kEnvironment,  // the arguments, which override LLAMA_ARG_* and LLAMA_API_KEY
  kConfigFiles,  // both of those, which override llama.cpp's config.ini
};

// Returns arguments for `command`, the CLI11 parser of `serve`. `arguments` are the words after the
// subcommand.
std::vector<std::string> adapt_llama_flags(const std::vector<std::string>& arguments,
                                           const CLI::App& command, LlamaSources sources);

}  // namespace onebit::cli
