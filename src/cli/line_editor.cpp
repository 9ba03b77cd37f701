#include "cli/line_editor.h"

#include <histedit.h>
#include <poll.h>
#include <termios.h>
#include <unistd.h>

#include <atomic>
#include <clocale>
#include <csignal>
#include <cstdlib>
#include <iostream>

namespace onebit::cli {
namespace {

std::atomic<bool> interrupted = false;

// libedit, drawing on standard error.
class Terminal {
 public:
  Terminal() : history_(history_init()) {
    // libedit drops every character that the locale cannot hold, and prompts are UTF-8.
    if (std::setlocale(LC_CTYPE, "") == nullptr || MB_CUR_MAX == 1) std::setlocale(LC_CTYPE, "C.UTF-8");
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

  // Whether more has arrived already, as it has when several lines are pasted.
  static bool has_input() {
    termios saved{};
    if (tcgetattr(STDIN_FILENO, &saved) != 0) return false;
    termios by_character = saved;
    by_character.c_lflag &= ~ICANON;
    tcsetattr(STDIN_FILENO, TCSANOW, &by_character);
    pollfd input{STDIN_FILENO, POLLIN, 0};
    const bool ready = poll(&input, 1, 10) > 0;
    tcsetattr(STDIN_FILENO, TCSANOW, &saved);
    return ready;
  }

 private:
  EditLine* editor_ = nullptr;
  History* history_;
  HistEvent event_{};
};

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
  const bool terminal = isatty(STDIN_FILENO) != 0;
  std::string message;
  for (bool continues = false;; continues = true) {
    const std::optional<std::string> line = read_line(terminal, continues);
    if (take_interrupt() && terminal) return std::string();
    if (!line) return continues ? std::optional(message) : std::nullopt;
    message += *line;
    if (terminal && Terminal::has_input()) {
      message += '\n';
    } else if (line->ends_with('\\')) {
      message.back() = '\n';
    } else {
      return message;
    }
  }
}

void catch_interrupts() {
  struct sigaction action{};
  action.sa_handler = [](int) { interrupted = true; };
  action.sa_flags = SA_RESTART;  // or a write to a slow terminal would fail
  sigaction(SIGINT, &action, nullptr);
}

bool take_interrupt() { return interrupted.exchange(false); }

}  // namespace onebit::cli
