#pragma once

// Reads chat messages from a terminal, with editing and history where the build has libedit.

#include <memory>
#include <optional>
#include <string>

namespace onebit::cli {

// One line of input without its line end. Pasted text counts as one line, and may hold newlines.
struct InputLine {
  std::string text;
  // Pasted text stays as it is, so a mark at that end of the line means nothing.
  bool starts_in_paste = false;
  bool ends_in_paste = false;
};

// Owns the terminal's settings while it lives. It draws on standard error.
class LineEditor {
 public:
  LineEditor();
  ~LineEditor();

  // Returns nothing at the end of the input, or after Ctrl-C. Pasted text arrives unchanged, except
  // that its line ends become \n.
  std::optional<InputLine> read_line(const char* prompt);

  // Whether this build can recall earlier lines, and adds one to those that it can.
  static bool recalls_lines();
  void remember(const std::string& line);

 private:
  class Terminal;
  std::unique_ptr<Terminal> terminal_;
};

// From now on Ctrl-C sets a flag instead of ending the program.
void catch_interrupts();

// Whether Ctrl-C was pressed since the last call.
bool take_interrupt();

}  // namespace onebit::cli
