#pragma once

// The standard streams, the terminal, and Ctrl-C. Only the executable uses these: the library
// leaves them to the program that embeds it.

#include <cstdio>
#include <optional>
#include <string>
#include <vector>

namespace onebit::os {

// Call it first in main(). It makes the standard streams binary and lets a terminal take UTF-8 and
// escape sequences. Returns the arguments as UTF-8, the program's name first.
std::vector<std::string> start_program(int argc, char** argv);

// `stream` is stdin, stdout or stderr.
bool is_terminal(std::FILE* stream);

// The width of standard error's terminal, or 0 if it is unknown.
int terminal_columns();

// Reads a line with the terminal's built-in editing, and drops its line break. Returns nothing at
// the end of input or after Ctrl-C.
std::optional<std::string> read_terminal_line();

// Whether input arrives within `wait_ms`, as it does while text is being pasted. A signal may end
// the wait early. True also if the terminal has gone, so that a read finds the end of the input.
bool terminal_has_input(int wait_ms);

// A handler runs in a signal handler or on another thread, so it must be async-signal-safe.
using Handler = void (*)();

// Makes Ctrl-C call `handler` instead of ending the program.
void on_interrupt(Handler handler);

// Makes SIGTERM (on Windows, closing the console) and the first Ctrl-C call `handler`. A second
// Ctrl-C ends the program.
void on_stop_request(Handler handler);

// Makes a write to a closed pipe fail, instead of ending the program with SIGPIPE.
void ignore_broken_pipes();

}  // namespace onebit::os
