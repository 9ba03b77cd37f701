#pragma once

// What this folder's files share. They call only the wide functions, so nothing depends on a code
// page, which a library's host chooses.

#include <windows.h>

#include <cstdio>
#include <memory>
#include <string>
#include <string_view>

#include "os/file.h"

namespace onebit::os {

std::wstring widen(std::string_view text);
std::string narrow(std::wstring_view text);

// In a form that works at any length.
std::wstring wide_path(const std::string& path);

// Passes on a call's result. If that is false, errno says what GetLastError() does.
bool succeeded(BOOL result);

// A handle has 32 significant bits, and INVALID_HANDLE_VALUE is -1.
inline HANDLE handle_of(Descriptor file) { return LongToHandle(file); }
HANDLE handle_of(std::FILE* file);

struct CloseHandleOf {
  void operator()(HANDLE handle) const { CloseHandle(handle); }
};
using Handle = std::unique_ptr<void, CloseHandleOf>;

// Others may read, write, rename and remove the file meanwhile, as on POSIX systems. Null for a
// failure.
Handle open_shared(const std::string& path, DWORD access, DWORD disposition, DWORD flags = 0,
                   SECURITY_ATTRIBUTES* security = nullptr);

// For the calls that fill a buffer and give the text's length, or else the size that they need.
// Empty for a failure.
template <class Call>
std::wstring text_from(Call call) {
  std::wstring text(MAX_PATH, L'\0');
  for (;;) {
    const size_t room = text.size();
    const size_t length = call(text.data(), static_cast<DWORD>(room));
    text.resize(length < room ? length : length + 1);
    if (length < room) return text;
  }
}

// With every symbolic link resolved.
std::string final_path(HANDLE file);

}  // namespace onebit::os
