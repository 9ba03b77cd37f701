#include "os/file.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <filesystem>

namespace onebit::os {
namespace {

template <class Call>
int64_t until_uninterrupted(Call call) {
  for (;;) {
    const int64_t result = call();
    if (result >= 0 || errno != EINTR) return result;
  }
}

FileStatus describe(const struct stat& found) {
  using enum FileStatus::Kind;
#ifdef __APPLE__
  const timespec modified = found.st_mtimespec;
  const timespec changed = found.st_ctimespec;
#else
  const timespec modified = found.st_mtim;
  const timespec changed = found.st_ctim;
#endif
  const mode_t mode = found.st_mode;
  return {.kind = S_ISREG(mode)   ? kRegular
                  : S_ISDIR(mode) ? kFolder
                  : S_ISLNK(mode) ? kLink
                                  : kOther,
          .bytes = static_cast<uint64_t>(found.st_size),
          .modified = {modified.tv_sec, modified.tv_nsec},
          .changed = {changed.tv_sec, changed.tv_nsec},
          .device = static_cast<uint64_t>(found.st_dev),
          .inode = static_cast<uint64_t>(found.st_ino),
          .is_temporary = found.st_nlink == 0};
}

int operation(Lock kind) { return kind == Lock::kShared ? LOCK_SH : LOCK_EX; }

}  // namespace

Descriptor open_to_read(const std::string& path) {
  return open(path.c_str(), O_RDONLY | O_CLOEXEC);
}
Descriptor open_to_map(const std::string& path) {
  return open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
}
Descriptor open_standard_input() { return fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0); }
Descriptor open_to_lock(const std::string& path) {
  return open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0664);
}

Descriptor open_to_write(const std::string& path) {
  return open(path.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0666);
}

Descriptor create_new(const std::string& path, Readers readers) {
  return open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC,
              readers == Readers::kOwner ? 0600 : 0666);
}

void close_file(Descriptor file) { close(file); }

int64_t read_some(Descriptor file, void* data, size_t size) {
  return until_uninterrupted([&] { return read(file, data, size); });
}

int64_t read_at(Descriptor file, void* data, size_t size, uint64_t offset) {
  return until_uninterrupted([&] { return pread(file, data, size, static_cast<off_t>(offset)); });
}

// macOS refuses to write more than 2 GiB at once.
int64_t write_some(Descriptor file, const void* data, size_t size) {
  return until_uninterrupted([&] { return write(file, data, std::min(size, size_t{1} << 30)); });
}

int64_t write_at(Descriptor file, const void* data, size_t size, uint64_t offset) {
  return until_uninterrupted([&] { return pwrite(file, data, size, static_cast<off_t>(offset)); });
}

bool make_empty(Descriptor file) { return ftruncate(file, 0) == 0; }
bool flush_to_disk(Descriptor file) { return fsync(file) == 0; }

bool try_lock(Descriptor file, Lock kind) { return flock(file, operation(kind) | LOCK_NB) == 0; }

bool wait_for_lock(Descriptor file, Lock kind) {
  while (flock(file, operation(kind)) != 0) {
    if (errno != EINTR && errno != EAGAIN) return false;
  }
  return true;
}

std::optional<FileStatus> status(Descriptor file) {
  struct stat found{};
  return fstat(file, &found) == 0 ? std::optional(describe(found)) : std::nullopt;
}

std::optional<FileStatus> status(std::FILE* file) { return status(fileno(file)); }

std::optional<FileStatus> status(const std::string& path) {
  struct stat found{};
  return stat(path.c_str(), &found) == 0 ? std::optional(describe(found)) : std::nullopt;
}

std::optional<FileStatus> link_status(const std::string& path) {
  struct stat found{};
  return lstat(path.c_str(), &found) == 0 ? std::optional(describe(found)) : std::nullopt;
}

bool may(Use use, const std::string& path) {
  const int mode = use == Use::kSee    ? F_OK
                   : use == Use::kRead ? R_OK
                   : use == Use::kRun  ? X_OK
                                       : R_OK | W_OK;
  return access(path.c_str(), mode) == 0;
}

bool replace_file(const std::string& from, const std::string& to) {
  return std::rename(from.c_str(), to.c_str()) == 0;
}
bool remove_file(const std::string& path) { return unlink(path.c_str()) == 0; }
bool remove_empty_folder(const std::string& path) { return rmdir(path.c_str()) == 0; }

bool make_link(const std::string& /*target*/, const std::string& relative,
               const std::string& link) {
  return symlink(relative.c_str(), link.c_str()) == 0;
}

std::string link_target_name(const std::string& link, const std::string& /*targets*/) {
  std::error_code error;
  return std::filesystem::read_symlink(link, error).filename();
}

bool is_plain_name(std::string_view name) {
  return !name.empty() && name != "." && name != ".." && name.find('/') == std::string_view::npos;
}

bool matches_pattern(const std::string& pattern, const std::string& name) {
  return fnmatch(pattern.c_str(), name.c_str(), 0) == 0;
}

Stream temporary_file() { return Stream(std::tmpfile()); }

}  // namespace onebit::os
