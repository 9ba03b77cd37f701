#include "os/terminal.h"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/select.h>
#include <termios.h>
#include <unistd.h>

#include <atomic>
#include <csignal>

namespace onebit::os {
namespace {

std::atomic<Handler> current_handler = nullptr;

void handle(int number, Handler handler, int flags = 0) {
  current_handler = handler;
  struct sigaction action{};
  action.sa_handler = [](int) { current_handler.load()(); };
  // Without SA_RESTART, a write to a slow terminal could fail.
  action.sa_flags = SA_RESTART | flags;
  sigaction(number, &action, nullptr);
}

// Uses select() because a signal interrupts it, unlike a read() under SA_RESTART, and because macOS
// cannot poll() a terminal.
bool wait_for_input(timeval* limit) {
  fd_set input;
  FD_ZERO(&input);
  FD_SET(STDIN_FILENO, &input);
  return select(STDIN_FILENO + 1, &input, nullptr, nullptr, limit) > 0;
}

}  // namespace

std::vector<std::string> start_program(int argc, char** argv) {
  // The next file opened would take the number of a closed standard stream. /dev/null holds that
  // number instead, opened the wrong way round so that using the stream still fails.
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (fcntl(stream, F_GETFD) < 0) open("/dev/null", stream == STDIN_FILENO ? O_WRONLY : O_RDONLY);
  }
  return {argv, argv + argc};
}

bool is_terminal(std::FILE* stream) { return isatty(fileno(stream)) != 0; }

int terminal_columns() {
  winsize size{};
  return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 ? size.ws_col : 0;
}

std::optional<std::string> read_terminal_line() {
  std::string line;
  for (char letter = 0; wait_for_input(nullptr) && read(STDIN_FILENO, &letter, 1) == 1;
       line += letter) {
    if (letter == '\n') return line;
  }
  return std::nullopt;
}

bool terminal_has_input(int wait_ms) {
  termios saved{};
  if (tcgetattr(STDIN_FILENO, &saved) != 0) return true;
  termios by_character = saved;
  by_character.c_lflag &= ~ICANON;
  tcsetattr(STDIN_FILENO, TCSANOW, &by_character);
  timeval limit{.tv_sec = wait_ms / 1000, .tv_usec = wait_ms % 1000 * 1000};
  const bool ready = wait_for_input(&limit);
  tcsetattr(STDIN_FILENO, TCSANOW, &saved);
  return ready;
}

void on_interrupt(Handler handler) { handle(SIGINT, handler); }

void on_stop_request(Handler handler) {
  handle(SIGTERM, handler);
  handle(SIGINT, handler, static_cast<int>(SA_RESETHAND));
}

void ignore_broken_pipes() { std::signal(SIGPIPE, SIG_IGN); }

}  // namespace onebit::os
