#include "base/file.h"

#include <array>
#include <cerrno>
#include <cstring>
#include <filesystem>
#include <utility>

#include "base/fail.h"
#include "base/memory.h"
#include "os/encoding.h"
#include "os/file.h"
#include "os/process.h"
#include "os/system.h"

namespace onebit {
namespace {

[[noreturn]] void fail_on(std::string_view action, const std::string& path) {
  const int cause = errno;
  const ErrorCode code = cause == ENOENT   ? ErrorCode::kNotFound
                         : cause == ENOMEM ? ErrorCode::kOutOfMemory
                                           : ErrorCode::kIo;
  fail(code, "cannot {} {}: {}", action, path, std::strerror(cause));
}

struct ReadDescriptor {
  ReadDescriptor(const std::string& path, os::Descriptor (*open)(const std::string&))
      : number(path == "-" ? os::open_standard_input() : open(path)) {
    if (number < 0) fail_on("open", path);
  }
  ReadDescriptor(const ReadDescriptor&) = delete;
  ReadDescriptor& operator=(const ReadDescriptor&) = delete;
  ~ReadDescriptor() { os::close_file(number); }
  os::Descriptor number;
};

std::string utf16_to_utf8(std::string_view text, const std::string& path) {
  os::Decoded decoded = os::utf16_to_utf8(text);
  if (decoded.fault_at)
    fail(ErrorCode::kBadInput, "{} is not valid UTF-16 at byte {}", path, *decoded.fault_at);
  return std::move(decoded.text);
}

}  // namespace

std::string read_file(const std::string& path, size_t limit) {
  const ReadDescriptor file(path, os::open_to_read);
  std::string text;
  std::array<char, 1 << 16> piece;
  for (;;) {
    const int64_t count = os::read_some(file.number, piece.data(), piece.size());
    if (count == 0) return text;
    if (count < 0) fail_on("read", path);
    text.append(piece.data(), count);
    if (text.size() > limit)
      fail(ErrorCode::kBadInput, "{} is longer than the limit of {}", path, format_bytes(limit));
  }
}

std::string read_text_file(const std::string& path, size_t limit) {
  std::string text = read_file(path, limit);
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF"))
    return utf16_to_utf8(text, path);
  if (text.starts_with("\xEF\xBB\xBF")) text.erase(0, 3);
  return text;
}

void create_private_folder(const std::string& path) {
  namespace fs = std::filesystem;
  std::error_code error;
  fs::path folder = fs::path(path).root_path();  // on Windows, a drive alone is no folder
  for (const fs::path& part : fs::path(path).relative_path()) {
    folder /= part;
    if (fs::is_directory(folder, error)) continue;
    if (fs::create_directory(folder, error)) fs::permissions(folder, fs::perms::owner_all, error);
    if (error) fail(ErrorCode::kIo, "cannot create {}: {}", folder.string(), error.message());
  }
}

std::string user_cache_folder() {
  std::string folder = os::variable("XDG_CACHE_HOME");
  if (folder.empty()) folder = "~/.cache";
  if (!folder.starts_with("~/")) return folder;
  const std::string home = os::home_folder();
  return home.empty() ? home : home + folder.substr(1);
}

MappedFile::MappedFile(const std::string& path) : path_(path) {
  ReadDescriptor file(path, os::open_to_map);
  const std::optional<os::FileStatus> found = os::status(file.number);
  if (!found) fail_on("inspect", path);
  first_status_ = *found;
  if (found->kind != os::FileStatus::Kind::kRegular)
    fail(ErrorCode::kBadInput, "{} is not a regular file", path);
  if (found->bytes == 0) return;
  const auto size = static_cast<size_t>(found->bytes);
  if (size != found->bytes) {
    fail(ErrorCode::kOutOfMemory, "{} has {}, which is more than this build can address", path,
         format_bytes(found->bytes));
  }
  const uint8_t* data = os::map_file(file.number, size);
  if (data == nullptr) fail_on("map", path);
  bytes_ = {data, size};
  // Temporary files are closed: a model in the .1bp format maps one for each tensor, which would
  // exhaust the descriptors.
  if (!found->is_temporary && !os::kMapsAreCopies) descriptor_ = std::exchange(file.number, -1);
}

MappedFile::~MappedFile() {
  if (!bytes_.empty()) os::unmap_file(bytes_.data(), bytes_.size());
  os::close_file(descriptor_);
}

void MappedFile::release(std::span<const uint8_t> part) const {
  os::release_mapped(part.data(), part.size());
}

os::FileStatus MappedFile::status() const {
  if (descriptor_ < 0) return first_status_;
  const std::optional<os::FileStatus> found = os::status(descriptor_);
  if (!found) fail_on("inspect", path_);
  return *found;
}

bool MappedFile::has_faulted() const {
  return descriptor_ >= 0 && os::mapping_has_faulted(bytes_.data());
}

void MappedFile::require_intact() const {
  const os::FileStatus now = status();
  if (now.bytes != first_status_.bytes || now.modified != first_status_.modified)
    fail(ErrorCode::kIo, "{} was overwritten or truncated after it was opened", path_);
  if (has_faulted()) fail(ErrorCode::kIo, "part of {} could not be read from the disk", path_);
}

bool MappedFile::changed() const {
  return descriptor_ >= 0 && (os::status(path_) != first_status_ || has_faulted());
}

AtomicFile::AtomicFile(std::string path, Access who)
    : path_(std::move(path)), temporary_(fmt::format("{}.{}.tmp", path_, os::process_id())) {
  if (const auto status = os::status(path_);
      status && status->kind != os::FileStatus::Kind::kRegular) {
    fail(ErrorCode::kBadInput, "cannot write {}: it exists and is not a regular file", path_);
  }
  const os::Readers readers = who == Access::kPrivate ? os::Readers::kOwner : os::Readers::kUsual;
  descriptor_ = os::create_unnamed(path_, readers);
  if (descriptor_ >= 0) return;
  descriptor_ = os::create_new(temporary_, readers);
  if (descriptor_ < 0) fail_on("create", path_);
  named_ = true;
}

AtomicFile::~AtomicFile() {
  os::close_file(descriptor_);
  if (named_) os::remove_file(temporary_);
}

void AtomicFile::write(const void* data, size_t size) {
  for (const char* from = static_cast<const char*>(data); size > 0;) {
    const int64_t count = os::write_some(descriptor_, from, size);
    if (count < 0) fail_on("write", path_);
    from += count;
    size -= count;
  }
}

void AtomicFile::commit() {
  if (!os::flush_to_disk(descriptor_)) fail_on("write", path_);
  if (!named_ && !os::give_name(descriptor_, temporary_)) fail_on("create", path_);
  named_ = true;
  if (!os::replace_file(temporary_, path_)) fail_on("create", path_);
  named_ = false;
}

}  // namespace onebit
