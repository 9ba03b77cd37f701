#include "hub/disk.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "base/fail.h"
#include "base/file.h"
#include "base/log.h"
#include "base/memory.h"

namespace onebit::hub {

std::vector<fs::path> children(const fs::path& folder) {
  std::vector<fs::path> paths;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end; entry.increment(error)) {
    paths.push_back(entry->path());
  }
  std::sort(paths.begin(), paths.end());
  return paths;
}

bool is_file(const fs::path& path) {
  std::error_code error;
  return fs::is_regular_file(path, error);
}

bool is_folder(const fs::path& path) {
  std::error_code error;
  return fs::is_directory(path, error);
}

uint64_t size_or_zero(const fs::path& path) {
  std::error_code error;
  const uint64_t size = fs::file_size(path, error);
  return error ? 0 : size;
}

void make_folders(const fs::path& folder) {
  std::error_code error;
  fs::create_directories(folder, error);
  if (error) fail(ErrorCode::kIo, "cannot create the folder {}: {}", folder.string(), error.message());
}

void write_small_file(const fs::path& path, std::string_view text) {
  make_folders(path.parent_path());
  AtomicFile file(path);
  file.write(text);
  file.commit();
}

void require_space(const fs::path& folder, uint64_t bytes, std::string_view purpose) {
  std::error_code error;
  const fs::space_info space = fs::space(folder, error);
  if (error || space.capacity == 0) return;  // some network file systems do not say
  if (bytes > space.available) {
    fail(ErrorCode::kIo, "not enough disk space: {} needs {}, and {} has {} free", purpose, format_bytes(bytes),
         folder.string(), format_bytes(space.available));
  }
}

uint64_t remove_file(const fs::path& path) {
  struct stat status{};
  if (lstat(path.c_str(), &status) != 0) return 0;
  if (unlink(path.c_str()) != 0 && errno != ENOENT) {
    fail(ErrorCode::kIo, "cannot remove {}: {}", path.string(), std::strerror(errno));
  }
  return S_ISREG(status.st_mode) ? status.st_size : 0;
}

void remove_empty_folders(const fs::path& folder) {
  std::error_code error;
  if (!fs::is_directory(fs::symlink_status(folder, error))) return;
  for (const fs::path& child : children(folder)) remove_empty_folders(child);
  rmdir(folder.c_str());
}

FileLock::FileLock(const fs::path& path, Mode mode, std::string_view subject) {
  make_folders(path.parent_path());
  descriptor_ = open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0664);
  if (descriptor_ < 0) fail(ErrorCode::kIo, "cannot open {}: {}", path.string(), std::strerror(errno));
  const int operation = mode == Mode::kShared ? LOCK_SH : LOCK_EX;
  held_ = flock(descriptor_, operation | LOCK_NB) == 0;
  if (!held_ && errno == EWOULDBLOCK) {
    if (mode == Mode::kTryExclusive) return;
    log_info(fmt::format("Waiting for another process that is busy with {}", subject));
    while (!held_ && (errno == EWOULDBLOCK || errno == EINTR)) held_ = flock(descriptor_, operation) == 0;
  }
  if (!held_) {
    const int cause = errno;
    close(descriptor_);
    fail(ErrorCode::kIo, "cannot lock {}: {}", path.string(), std::strerror(cause));
  }
}

FileLock::~FileLock() { close(descriptor_); }

}  // namespace onebit::hub
