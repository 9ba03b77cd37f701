#include "hub/disk.h"

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "base/fail.h"
#include "base/file.h"
#include "base/log.h"
#include "base/memory.h"
#include "os/file.h"

namespace onebit::hub {

std::vector<fs::path> children(const fs::path& folder) {
  std::vector<fs::path> paths;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    paths.push_back(entry->path());
  }
  std::sort(paths.begin(), paths.end());
  return paths;
}

bool is_file(const fs::path& path) {
  const std::optional<os::FileStatus> status = os::status(path.string());
  return status && status->kind == os::FileStatus::Kind::kRegular;
}

bool is_folder(const fs::path& path) {
  const std::optional<os::FileStatus> status = os::status(path.string());
  return status && status->kind == os::FileStatus::Kind::kFolder;
}

uint64_t size_or_zero(const fs::path& path) {
  const std::optional<os::FileStatus> status = os::status(path.string());
  return status && status->kind == os::FileStatus::Kind::kRegular ? status->bytes : 0;
}

bool same_folder(const fs::path& a, const fs::path& b) {
  std::error_code ignored;
  return fs::equivalent(a, b, ignored);
}

std::string linked_blob(const fs::path& entry) {
  fs::path folder = entry.parent_path();
  while (folder.has_relative_path() && folder.filename() != "snapshots")
    folder = folder.parent_path();
  return os::link_target_name(
      entry.string(), folder.has_relative_path() ? folder.replace_filename("blobs").string() : "");
}

void make_folders(const fs::path& folder) {
  std::error_code error;
  fs::create_directories(folder, error);
  if (error)
    fail(ErrorCode::kIo, "cannot create the folder {}: {}", folder.string(), error.message());
}

void write_small_file(const fs::path& path, std::string_view text) {
  make_folders(path.parent_path());
  AtomicFile file(path.string());
  file.write(text);
  file.commit();
}

void require_space(const fs::path& folder, uint64_t bytes, std::string_view purpose) {
  std::error_code error;
  const fs::space_info space = fs::space(folder, error);
  if (error || space.capacity == 0) return;  // some network file systems do not say
  if (bytes > space.available) {
    fail(ErrorCode::kIo, "not enough disk space: {} needs {}, and {} has {} free", purpose,
         format_bytes(bytes), folder.string(), format_bytes(space.available));
  }
}

uint64_t remove_file(const fs::path& path) {
  const std::optional<os::FileStatus> status = os::link_status(path.string());
  if (!status) return 0;
  if (!os::remove_file(path.string()) && errno != ENOENT) {
    fail(ErrorCode::kIo, "cannot remove {}: {}", path.string(), std::strerror(errno));
  }
  return status->kind == os::FileStatus::Kind::kRegular && !status->is_alias ? status->bytes : 0;
}

void remove_empty_folders(const fs::path& folder) {
  const std::optional<os::FileStatus> status = os::link_status(folder.string());
  if (!status || status->kind != os::FileStatus::Kind::kFolder) return;
  for (const fs::path& child : children(folder)) remove_empty_folders(child);
  os::remove_empty_folder(folder.string());
}

FileLock::FileLock(const fs::path& path, Mode mode, std::string_view subject) {
  make_folders(path.parent_path());
  descriptor_ = os::open_to_lock(path.string());
  if (descriptor_ < 0)
    fail(ErrorCode::kIo, "cannot open {}: {}", path.string(), std::strerror(errno));
  const os::Lock kind = mode == Mode::kShared ? os::Lock::kShared : os::Lock::kExclusive;
  held_ = os::try_lock(descriptor_, kind);
  if (!held_ && errno == EAGAIN) {
    if (mode == Mode::kTryExclusive) return;
    log_info(fmt::format("Waiting for another process that is busy with {}", subject));
    held_ = os::wait_for_lock(descriptor_, kind);
  }
  if (!held_) {
    const int cause = errno;
    os::close_file(descriptor_);
    fail(ErrorCode::kIo, "cannot lock {}: {}", path.string(), std::strerror(cause));
  }
}

FileLock::~FileLock() { os::close_file(descriptor_); }

}  // namespace onebit::hub
