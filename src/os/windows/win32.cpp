#include "os/windows/win32.h"

#include <io.h>

#include <cerrno>

namespace onebit::os {
namespace {

int errno_of(DWORD error) {
  switch (error) {
    case ERROR_FILE_NOT_FOUND:
    case ERROR_PATH_NOT_FOUND:
    case ERROR_INVALID_DRIVE:
    case ERROR_INVALID_NAME:
    case ERROR_BAD_NETPATH:
    case ERROR_BAD_NET_NAME:
    case ERROR_DELETE_PENDING: return ENOENT;
    case ERROR_ACCESS_DENIED:
    case ERROR_PRIVILEGE_NOT_HELD: return EACCES;
    case ERROR_WRITE_PROTECT: return EROFS;
    case ERROR_SHARING_VIOLATION:
    case ERROR_USER_MAPPED_FILE: return EBUSY;
    case ERROR_LOCK_VIOLATION: return EAGAIN;
    case ERROR_FILE_EXISTS:
    case ERROR_ALREADY_EXISTS: return EEXIST;
    case ERROR_DISK_FULL:
    case ERROR_HANDLE_DISK_FULL: return ENOSPC;
    case ERROR_NOT_ENOUGH_MEMORY:
    case ERROR_OUTOFMEMORY:
    case ERROR_COMMITMENT_LIMIT: return ENOMEM;
    case ERROR_DIR_NOT_EMPTY: return ENOTEMPTY;
    case ERROR_DIRECTORY: return ENOTDIR;
    case ERROR_FILENAME_EXCED_RANGE: return ENAMETOOLONG;
    case ERROR_NOT_SAME_DEVICE: return EXDEV;
    case ERROR_BAD_EXE_FORMAT: return ENOEXEC;
    case ERROR_INVALID_HANDLE: return EBADF;
    case ERROR_INVALID_PARAMETER: return EINVAL;
    case ERROR_INVALID_FUNCTION:
    case ERROR_NOT_SUPPORTED: return ENOSYS;
    default: return EIO;
  }
}

}  // namespace

std::wstring widen(std::string_view text) {
  std::wstring wide(text.size(), L'\0');
  const auto size = static_cast<int>(text.size());
  // NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage): it is given the size
  wide.resize(MultiByteToWideChar(CP_UTF8, 0, text.data(), size, wide.data(), size));
  return wide;
}

std::string narrow(std::wstring_view text) {
  std::string bytes(text.size() * 3, '\0');
  const auto size = static_cast<int>(text.size());
  const wchar_t* wide = text.data();
  bytes.resize(
      WideCharToMultiByte(CP_UTF8, 0, wide, size, bytes.data(), size * 3, nullptr, nullptr));
  return bytes;
}

std::wstring wide_path(const std::string& path) {
  constexpr size_t kLongestPlain = MAX_PATH - 13;  // the limit for a folder's path
  std::wstring wide = widen(path);
  const std::wstring full = text_from([&](wchar_t* text, DWORD room) {
    return GetFullPathNameW(wide.c_str(), room, text, nullptr);
  });
  if (full.size() <= kLongestPlain || full.starts_with(LR"(\\?\)") || full.starts_with(LR"(\\.\)"))
    return wide;
  return full.starts_with(LR"(\\)") ? LR"(\\?\UNC)" + full.substr(1) : LR"(\\?\)" + full;
}

bool succeeded(BOOL result) {
  if (result == FALSE) errno = errno_of(GetLastError());
  return result != FALSE;
}

HANDLE handle_of(std::FILE* file) {
  return handle_of(static_cast<Descriptor>(_get_osfhandle(_fileno(file))));
}

Handle open_shared(const std::string& path, DWORD access, DWORD disposition, DWORD flags,
                   SECURITY_ATTRIBUTES* security) {
  const std::wstring wide = wide_path(path);
  HANDLE file =
      CreateFileW(wide.c_str(), access, FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE,
                  security, disposition, flags, nullptr);
  if (succeeded(file != INVALID_HANDLE_VALUE)) return Handle(file);
  const DWORD attributes =
      errno == EACCES ? GetFileAttributesW(wide.c_str()) : INVALID_FILE_ATTRIBUTES;
  if (attributes != INVALID_FILE_ATTRIBUTES && (attributes & FILE_ATTRIBUTE_DIRECTORY) != 0)
    errno = EISDIR;
  return nullptr;
}

std::string final_path(HANDLE file) {
  return narrow(text_from(
      [&](wchar_t* text, DWORD room) { return GetFinalPathNameByHandleW(file, text, room, 0); }));
}

}  // namespace onebit::os
