#include "cli/line_editor.h"

#ifdef ONEBIT_LINE_EDITING
#include <histedit.h>
#endif

#include <atomic>
#include <clocale>
#include <cstdlib>
#include <iostream>
#include "os/terminal.h"

namespace onebit::cli {
namespace {

std::atomic<bool> interrupted = false;

#ifdef ONEBIT_LINE_EDITING
// libedit, drawing on standard error.
class Terminal {
 public:
  Terminal() : history_(history_init()) {
    // libedit drops every character that the locale cannot hold, and prompts are UTF-8.
    if (std::setlocale(LC_CTYPE, "") == nullptr || MB_CUR_MAX == 1)
      std::setlocale(LC_CTYPE, "C.UTF-8");
    editor_ = el_init("onebit", stdin, stderr, stderr);
    history(history_, &event_, H_SETSIZE, 1000);
    el_set(editor_, EL_HIST, history, history_);
    el_set(editor_, EL_EDITOR, "emacs");
    el_set(editor_, EL_SIGNAL, 1);
    el_source(editor_, nullptr);
  }
  Terminal(const Terminal&) = delete;
  Terminal& operator=(const Terminal&) = delete;
  ~Terminal() {
    el_end(editor_);
    history_end(history_);
  }

  std::optional<std::string> read_line(bool continues) {
    const char* (*first)(EditLine*) = [](EditLine*) { return "> "; };
    const char* (*later)(EditLine*) = [](EditLine*) { return ". "; };
    el_set(editor_, EL_PROMPT, continues ? later : first);
    int count = 0;
    const char* read = el_gets(editor_, &count);
    if (read == nullptr || count <= 0) {
      std::cerr << '\n';
      return std::nullopt;
    }
    std::string line = read;
    if (line.ends_with('\n')) line.pop_back();
    if (!line.empty()) history(history_, &event_, H_ENTER, line.c_str());
    return line;
  }

 private:
  EditLine* editor_ = nullptr;
  History* history_;
  HistEvent event_{};
};
#else
// With only the terminal's own editing.
struct Terminal {
  static std::optional<std::string> read_line(bool continues) {
    std::cerr << (continues ? ". " : "> ");
    std::optional<std::string> line = os::read_terminal_line();
    if (!line) std::cerr << '\n';
    return line;
  }
};
#endif

std::optional<std::string> read_line(bool terminal, bool continues) {
  if (terminal) {
    static Terminal editor;
    return editor.read_line(continues);
  }
  std::string line;
  if (!std::getline(std::cin, line)) return std::nullopt;
  if (line.ends_with('\r')) line.pop_back();
  return line;
}

}  // namespace

std::optional<std::string> read_message() {
  const bool terminal = os::is_terminal(stdin);
  std::string message;
  for (bool continues = false;; continues = true) {
    const std::optional<std::string> line = read_line(terminal, continues);
    if (take_interrupt() && terminal) return std::string();
    if (!line) return continues ? std::optional(message) : std::nullopt;
    message += *line;
    if (terminal && os::terminal_has_input(10)) {
      message += '\n';
    } else if (line->ends_with('\\')) {
      message.back() = '\n';
    } else {
      return message;
    }
  }
}

void catch_interrupts() {
  os::on_interrupt([] { interrupted = true; });
}

bool take_interrupt() { return interrupted.exchange(false); }

}  // namespace onebit::cli
