#pragma once

// Turns standard input, a terminal or not, into a chat's messages and commands.

#include <optional>
#include <string>

#include "cli/chat/line_editor.h"
#include "cli/input.h"

namespace onebit::cli {

// A message is one line. It goes on after a final backslash, and from """ to the next """.
class MessageReader {
 public:
  struct Message {
    std::string text;
    bool is_quoted = false;  // it began with """, so it is no command
  };

  // With `keeps`, a terminal's lines of earlier chats can be recalled, and new ones are saved.
  MessageReader(LengthCheck check, bool keeps);

  // Returns nothing at the end of the input, and an empty message after Ctrl-C.
  std::optional<Message> next();

  void keep_history(bool keeps) { keeps_history_ = keeps && LineEditor::recalls_lines(); }

 private:
  std::optional<InputLine> read_line(const char* prompt);

  LengthCheck check_;
  bool keeps_history_;
  std::optional<LineEditor> editor_;
  std::optional<PipedLines> pipe_;
};

}  // namespace onebit::cli
