#include "os/terminal.h"

#include <fcntl.h>
#include <io.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdlib>
#include <span>

#include "os/windows/win32.h"
// This header must follow windows.h.
#include <shellapi.h>

namespace onebit::os {
namespace {

constexpr wchar_t kControlD = 4;
constexpr wchar_t kControlZ = 26;

std::atomic<Handler> current_handler = nullptr;
std::atomic<bool> handler_stops = false;
std::atomic<int> interrupts = 0;

// The console outlives the program, so its settings are put back.
UINT former_code_page = 0;
std::optional<DWORD> former_mode;

void restore_console() {
  if (former_code_page != 0) SetConsoleOutputCP(former_code_page);
  if (former_mode) SetConsoleMode(handle_of(stderr), *former_mode);
}

// The console control handler, which Windows calls on a new thread. Returning FALSE ends the
// program.
BOOL WINAPI handle_event(DWORD event) {
  const bool is_key = event == CTRL_C_EVENT || event == CTRL_BREAK_EVENT;
  const Handler handler = current_handler;
  const bool handled =
      handler != nullptr && (handler_stops ? !is_key || interrupts == 0 : event == CTRL_C_EVENT);
  if (!handled) {
    restore_console();
    return FALSE;
  }
  handler();
  if (is_key) ++interrupts;
  if (!is_key)
    Sleep(INFINITE);  // on a close event, Windows ends the program as soon as this returns
  return TRUE;
}

}  // namespace

std::vector<std::string> start_program(int /*argc*/, char** /*argv*/) {
  for (std::FILE* stream : {stdin, stdout, stderr}) _setmode(_fileno(stream), _O_BINARY);
  std::setvbuf(stderr, nullptr, _IONBF, 0);  // msvcrt buffers a redirected stderr
  if (is_terminal(stdout) || is_terminal(stderr)) {
    former_code_page = GetConsoleOutputCP();
    SetConsoleOutputCP(CP_UTF8);
  }
  if (DWORD mode = 0; GetConsoleMode(handle_of(stderr), &mode) != FALSE) {
    former_mode = mode;
    SetConsoleMode(handle_of(stderr),
                   mode | ENABLE_PROCESSED_OUTPUT | ENABLE_VIRTUAL_TERMINAL_PROCESSING);
  }
  std::atexit([] {
    std::fflush(stdout);
    restore_console();
  });
  SetConsoleCtrlHandler(handle_event, TRUE);

  int count = 0;
  wchar_t** words = CommandLineToArgvW(GetCommandLineW(), &count);
  std::vector<std::string> arguments;
  for (const wchar_t* word : std::span(words, count)) arguments.push_back(narrow(word));
  LocalFree(static_cast<void*>(words));
  return arguments;
}

// This avoids _isatty(), which is true for NUL too.
bool is_terminal(std::FILE* stream) {
  DWORD mode = 0;
  return GetConsoleMode(handle_of(stream), &mode) != FALSE;
}

int terminal_columns() {
  CONSOLE_SCREEN_BUFFER_INFO screen{};
  if (GetConsoleScreenBufferInfo(handle_of(stderr), &screen) == FALSE) return 0;
  return screen.srWindow.Right - screen.srWindow.Left + 1;
}

std::optional<std::string> read_terminal_line() {
  const int earlier = interrupts;
  std::wstring line;
  while (!line.ends_with(L'\n')) {
    std::array<wchar_t, 8192> piece{};
    CONSOLE_READCONSOLE_CONTROL ending{.nLength = sizeof ending,
                                       .dwCtrlWakeupMask = 1 << kControlD};
    DWORD count = 0;
    if (ReadConsoleW(handle_of(stdin), piece.data(), piece.size(), &count, &ending) == FALSE ||
        count == 0) {
      // Ctrl-C ends the read before its handler runs, so wait up to a second for that.
      for (int waited = 0; waited < 100 && interrupts == earlier; ++waited) Sleep(10);
      return std::nullopt;
    }
    line.append(piece.data(), count);
    if (line.front() == kControlD || line.front() == kControlZ) return std::nullopt;
    std::erase(line, kControlD);
  }
  line.erase(line.find_last_not_of(L"\r\n") + 1);
  return narrow(line);
}

bool terminal_has_input(int wait_ms) {
  Sleep(wait_ms);
  std::array<INPUT_RECORD, 64> events{};
  DWORD count = 0;
  PeekConsoleInputW(handle_of(stdin), events.data(), events.size(), &count);
  return std::ranges::any_of(std::span(events).first(count), [](const INPUT_RECORD& event) {
    return event.EventType == KEY_EVENT && event.Event.KeyEvent.bKeyDown != FALSE &&
           event.Event.KeyEvent.uChar.UnicodeChar != 0;
  });
}

void on_interrupt(Handler handler) {
  handler_stops = false;
  current_handler = handler;
}

void on_stop_request(Handler handler) {
  handler_stops = true;
  current_handler = handler;
}

void ignore_broken_pipes() {}

}  // namespace onebit::os
