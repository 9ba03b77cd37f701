#pragma once

#include <optional>
#include <string>

namespace onebit::cli {

// One message from standard input, or nothing at its end. A line that ends in a backslash goes on
// to the next. On a terminal there is editing and history, pasted lines stay together, and Ctrl-C
// gives an empty message.
std::optional<std::string> read_message();

// From now on Ctrl-C sets a flag instead of ending the program. take_interrupt() reads and clears
// it.
void catch_interrupts();
bool take_interrupt();

}  // namespace onebit::cli
