#pragma once

// The standard streams, the terminal, and requests to stop. For the program: a library leaves these
// to its host.

#include <cstdio>
#include <optional>
#include <string>
#include <vector>

namespace onebit::os {

// Call it first. From then on the standard streams pass bytes unchanged, and a terminal takes UTF-8
// and escape sequences. Gives the arguments, the program's name first.
std::vector<std::string> start_program(int argc, char** argv);

// Of stdin, stdout or stderr.
bool is_terminal(std::FILE* stream);

// Of standard error's terminal; 0 if unknown.
int terminal_columns();

// With the terminal's own editing, and without its line break. Nothing at the end of input, or
// after Ctrl-C.
std::optional<std::string> read_terminal_line();

// Whether input arrives within `wait_ms`, as it does while text is being pasted. A signal may end
// the wait early. True also if the terminal has gone, so that a read finds the end of the input.
bool terminal_has_input(int wait_ms);

// It may be called in a signal handler or on another thread.
using Handler = void (*)();

// From now on Ctrl-C calls it, instead of ending the program.
void on_interrupt(Handler handler);

// The same for the first Ctrl-C alone, and for every request of the system's to stop.
void on_stop_request(Handler handler);

// A write to a pipe that nobody reads then fails, instead of ending the program.
void ignore_broken_pipes();

}  // namespace onebit::os
