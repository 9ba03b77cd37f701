#pragma once

// The chat templates that `--chat-template` takes by name, with llama.cpp's names and prompts.

#include <string>
#include <string_view>

namespace onebit {

// Returns the Jinja source of the built-in template `given`, or `given` itself if it is not a name.
// A name is a single word of letters, digits, '.', '-' and '_'. An unknown one throws kUsage.
std::string resolve_template(std::string_view given);

}  // namespace onebit
