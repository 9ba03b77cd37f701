#pragma once

// What is done to the command line before CLI11 parses it, and what explains a failure to.

#include <string>
#include <vector>

namespace CLI {
class App;
}

namespace onebit::cli {

using Arguments = std::vector<std::string>;

// Rewrites `help COMMAND` as `COMMAND --help`. Throws for an unknown command. Returns the command
// that the arguments name, which is `app` if they name none.
const CLI::App& find_command(const CLI::App& app, Arguments& arguments);

// Rewrites llama.cpp's single-dash flags of several letters, such as -ngl, which CLI11 cannot
// declare.
void respell_flags(Arguments& arguments);

// Removes the words that follow the MODEL of `run`, and returns them. CLI11 would change some, as
// it reads "[a,b]" as a list.
Arguments take_prompt_words(const CLI::App& run, Arguments& arguments);

// Throws, with a suggestion, if a flag is not one of the command's.
void check_flags(const CLI::App& command, const Arguments& arguments);

}  // namespace onebit::cli
