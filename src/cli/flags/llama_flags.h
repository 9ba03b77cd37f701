#pragma once

// Translates what a llama-server launch script says into the flags that `serve` declares. A flag
// that changes neither results nor security is dropped, with a line in the log. Any other that
// onebit lacks throws kUsage. llama_flag_table.cpp says which is which.

#include <CLI/CLI.hpp>
#include <string>
#include <vector>

namespace onebit::cli {

enum class LlamaSources {
  kArguments,
  kEnvironment,  // the arguments, over LLAMA_ARG_* and LLAMA_API_KEY
  kConfigFiles,  // both of those, over llama.cpp's config.ini
};

// `arguments` are those after the subcommand, and `command` is what will parse the result.
std::vector<std::string> adapt_llama_flags(const std::vector<std::string>& arguments,
                                           const CLI::App& command, LlamaSources sources);

}  // namespace onebit::cli
