#pragma once

// The text of --help, and of the errors that a mistyped command or flag gets. scripts/manual.py
// reads the help's layout.

#include <string>
#include <string_view>

namespace CLI {
class App;
}

namespace onebit::cli {

// The summary, the usage, examples, and the flags in their groups.
std::string help_text(const CLI::App& command);

// "onebit rag index" and the like.
std::string full_name(const CLI::App& command);

// Both throw kUsage, with a suggestion.
[[noreturn]] void fail_unknown_command(const CLI::App& parent, std::string_view word);
[[noreturn]] void fail_unknown_flag(const CLI::App& command, std::string_view flag);

}  // namespace onebit::cli
