#pragma once

// Win32 helpers for this folder. Only the wide (UTF-16) API is called, so nothing depends on the
// code page, which a program that embeds the library chooses.

#include <windows.h>

#include <cstdio>
#include <memory>
#include <string>
#include <string_view>

#include "os/file.h"

namespace onebit::os {

std::wstring widen(std::string_view text);
std::string narrow(std::wstring_view text);

// Converts a path to UTF-16, with the \\?\ prefix if it is too long for MAX_PATH.
std::wstring wide_path(const std::string& path);

// Returns whether a Win32 call succeeded. If it did not, sets errno from GetLastError().
bool succeeded(BOOL result);

// A Descriptor is a HANDLE: only 32 bits of one are significant, and INVALID_HANDLE_VALUE is -1.
inline HANDLE handle_of(Descriptor file) { return LongToHandle(file); }
HANDLE handle_of(std::FILE* file);

struct CloseHandleOf {
  void operator()(HANDLE handle) const { CloseHandle(handle); }
};
using Handle = std::unique_ptr<void, CloseHandleOf>;

// Opens a file so that others may still read, write, rename and remove it, as on POSIX systems.
// Returns null on failure.
Handle open_shared(const std::string& path, DWORD access, DWORD disposition, DWORD flags = 0,
                   SECURITY_ATTRIBUTES* security = nullptr);

// Runs a Win32 call that fills a buffer and returns the text's length, or the size that it needs if
// the buffer is too small. Returns "" on failure.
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

// Returns an open file's path, with every symbolic link resolved.
std::string final_path(HANDLE file);

}  // namespace onebit::os
