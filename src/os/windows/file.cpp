// The Windows file functions that open or use a descriptor. names.cpp has those that act on a path.

#include "os/file.h"

#include <fcntl.h>
#include <io.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>

#include "os/windows/win32.h"
// This header must follow windows.h.
#include <sddl.h>

namespace onebit::os {
namespace {

Descriptor keep(Handle file) { return file ? HandleToLong(file.release()) : -1; }

DWORD bounded(size_t size) { return static_cast<DWORD>(std::min(size, size_t{1} << 30)); }

OVERLAPPED place(uint64_t offset) {
  OVERLAPPED result{};
  result.Offset = static_cast<DWORD>(offset);
  result.OffsetHigh = static_cast<DWORD>(offset >> 32);
  return result;
}

int64_t bytes_read(BOOL result, DWORD count) {
  if (result == FALSE &&
      (GetLastError() == ERROR_HANDLE_EOF || GetLastError() == ERROR_BROKEN_PIPE))
    return 0;
  return succeeded(result) ? int64_t{count} : -1;
}

// Locks the file's first byte, which is the range that Python's filelock locks.
bool lock(Descriptor file, Lock kind, DWORD flags) {
  OVERLAPPED start{};
  if (kind == Lock::kExclusive) flags |= LOCKFILE_EXCLUSIVE_LOCK;
  return succeeded(LockFileEx(handle_of(file), flags, 0, 1, 0, &start));
}

using Local = std::unique_ptr<void, decltype(&LocalFree)>;

// Returns a security descriptor, like mode 0600, that admits only this user and SYSTEM and inherits
// nothing from the folder. Null on failure.
Local private_security() {
  Local result(nullptr, LocalFree);
  HANDLE token = nullptr;
  if (!succeeded(OpenProcessToken(GetCurrentProcess(), TOKEN_QUERY, &token))) return result;
  const Handle closer(token);
  std::array<TOKEN_USER, 1 + SECURITY_MAX_SID_SIZE / sizeof(TOKEN_USER) + 1>
      user{};  // The extra elements are room for the SID that follows the struct.
  DWORD size = 0;
  wchar_t* name = nullptr;
  if (!succeeded(GetTokenInformation(token, TokenUser, user.data(), sizeof user, &size)) ||
      !succeeded(ConvertSidToStringSidW(user[0].User.Sid, &name))) {
    return result;
  }
  const Local freer(name, LocalFree);
  const std::wstring rules = L"D:P(A;;FA;;;SY)(A;;FA;;;" + std::wstring(name) + L")";
  PSECURITY_DESCRIPTOR security = nullptr;
  if (succeeded(ConvertStringSecurityDescriptorToSecurityDescriptorW(rules.c_str(), SDDL_REVISION_1,
                                                                     &security, nullptr)))
    result.reset(security);
  return result;
}

}  // namespace

Descriptor open_to_read(const std::string& path) {
  return keep(open_shared(path, GENERIC_READ, OPEN_EXISTING));
}

Descriptor open_to_map(const std::string& path) {
  return keep(open_shared(path, GENERIC_READ, OPEN_EXISTING, FILE_FLAG_BACKUP_SEMANTICS));
}

Descriptor open_standard_input() {
  HANDLE self = GetCurrentProcess();
  HANDLE copy = nullptr;
  succeeded(DuplicateHandle(self, GetStdHandle(STD_INPUT_HANDLE), self, &copy, 0, FALSE,
                            DUPLICATE_SAME_ACCESS));
  return keep(Handle(copy));
}

Descriptor open_to_write(const std::string& path) {
  if (const std::optional<FileStatus> found = link_status(path);
      found && found->kind == FileStatus::Kind::kLink) {
    errno = EEXIST;
    return -1;
  }
  return keep(open_shared(path, GENERIC_WRITE, OPEN_ALWAYS, FILE_FLAG_OPEN_REPARSE_POINT));
}

Descriptor open_to_lock(const std::string& path) {
  return keep(open_shared(path, GENERIC_READ | GENERIC_WRITE, OPEN_ALWAYS));
}

Descriptor create_new(const std::string& path, Readers readers) {
  if (readers == Readers::kUsual) return keep(open_shared(path, GENERIC_WRITE, CREATE_NEW));
  const Local security = private_security();
  SECURITY_ATTRIBUTES attributes{sizeof attributes, security.get(), FALSE};
  return security ? keep(open_shared(path, GENERIC_WRITE, CREATE_NEW, 0, &attributes)) : -1;
}

void close_file(Descriptor file) {
  if (file >= 0) CloseHandle(handle_of(file));
}

// The file is opened for overlapped I/O, without which Windows would serialise reads across
// threads.
Descriptor open_uncached(const std::string& path) {
  return keep(open_shared(path, GENERIC_READ, OPEN_EXISTING,
                          FILE_FLAG_NO_BUFFERING | FILE_FLAG_OVERLAPPED));
}

void drop_cached(Descriptor /*file*/, uint64_t /*offset*/, uint64_t /*bytes*/) {}

Descriptor create_unnamed(const std::string& /*neighbour*/, Readers /*readers*/) {
  errno = ENOSYS;
  return -1;
}

bool give_name(Descriptor /*file*/, const std::string& /*path*/) {
  errno = ENOSYS;
  return false;
}

int64_t read_some(Descriptor file, void* data, size_t size) {
  DWORD count = 0;
  const BOOL result = ReadFile(handle_of(file), data, bounded(size), &count, nullptr);
  return bytes_read(result, count);
}

int64_t read_at(Descriptor file, void* data, size_t size, uint64_t offset) {
  const Handle done(CreateEventW(nullptr, TRUE, FALSE, nullptr));
  if (!succeeded(done != nullptr)) return -1;
  OVERLAPPED request = place(offset);
  request.hEvent = done.get();
  DWORD count = 0;
  BOOL result = ReadFile(handle_of(file), data, bounded(size), nullptr, &request);
  if (result != FALSE || GetLastError() == ERROR_IO_PENDING)
    result = GetOverlappedResult(handle_of(file), &request, &count, TRUE);
  return bytes_read(result, count);
}

int64_t write_some(Descriptor file, const void* data, size_t size) {
  DWORD count = 0;
  return succeeded(WriteFile(handle_of(file), data, bounded(size), &count, nullptr))
             ? int64_t{count}
             : -1;
}

int64_t write_at(Descriptor file, const void* data, size_t size, uint64_t offset) {
  OVERLAPPED request = place(offset);
  DWORD count = 0;
  return succeeded(WriteFile(handle_of(file), data, bounded(size), &count, &request))
             ? int64_t{count}
             : -1;
}

bool make_empty(Descriptor file) {
  return succeeded(SetFilePointerEx(handle_of(file), {}, nullptr, FILE_BEGIN)) &&
         succeeded(SetEndOfFile(handle_of(file)));
}

bool flush_to_disk(Descriptor file) { return succeeded(FlushFileBuffers(handle_of(file))); }

bool try_lock(Descriptor file, Lock kind) { return lock(file, kind, LOCKFILE_FAIL_IMMEDIATELY); }
bool wait_for_lock(Descriptor file, Lock kind) { return lock(file, kind, 0); }

// This avoids the C library's tmpfile(), which needs write access to the root of the drive.
Stream temporary_file() {
  static std::atomic<int> made = 0;
  const std::string folder =
      narrow(text_from([](wchar_t* text, DWORD room) { return GetTempPathW(room, text); }));
  Handle file;
  do {
    const std::string path =
        folder + "onebit-" + std::to_string(GetCurrentProcessId()) + "-" + std::to_string(made++);
    file = open_shared(path, GENERIC_READ | GENERIC_WRITE, CREATE_NEW,
                       FILE_ATTRIBUTE_TEMPORARY | FILE_FLAG_DELETE_ON_CLOSE);
  } while (!file && errno == EEXIST);
  const int number = file ? _open_osfhandle(reinterpret_cast<intptr_t>(file.get()),
                                            _O_RDWR | _O_BINARY | _O_NOINHERIT)
                          : -1;
  if (number < 0) return nullptr;
  std::ignore = file.release();
  Stream stream(_fdopen(number, "w+b"));
  if (!stream) _close(number);
  return stream;
}

Stream memory_file() { return temporary_file(); }

std::string path_of(std::FILE* file) { return final_path(handle_of(file)); }

}  // namespace onebit::os
