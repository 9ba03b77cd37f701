#include "base/file.h"

#include <fcntl.h>
#include <iconv.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdio>
#include <cstring>

#include "base/fail.h"
#include "base/memory.h"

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
  explicit ReadDescriptor(const std::string& path, int flags = 0)
      : number(path == "-" ? dup(STDIN_FILENO) : open(path.c_str(), O_RDONLY | O_CLOEXEC | flags)) {
    if (number < 0) fail_on("open", path);
  }
  ReadDescriptor(const ReadDescriptor&) = delete;
  ReadDescriptor& operator=(const ReadDescriptor&) = delete;
  ~ReadDescriptor() { close(number); }
  int number;
};

std::string utf16_to_utf8(std::string text, const std::string& path) {
  std::string result(text.size() * 2, '\0');
  char* from = text.data();
  char* to = result.data();
  size_t unread = text.size();
  size_t room = result.size();
  iconv_t converter = iconv_open("UTF-8", "UTF-16");
  if (reinterpret_cast<intptr_t>(converter) == -1) fail_on("convert the UTF-16 of", path);
  iconv(converter, &from, &unread, &to, &room);
  iconv_close(converter);
  if (unread != 0) fail(ErrorCode::kBadInput, "{} is not valid UTF-16 at byte {}", path, text.size() - unread);
  result.resize(result.size() - room);
  return result;
}

}  // namespace

std::string read_file(const std::string& path, size_t limit) {
  const ReadDescriptor file(path);
  std::string text;
  std::array<char, 1 << 16> piece;
  for (;;) {
    const ssize_t count = read(file.number, piece.data(), piece.size());
    if (count == 0) return text;
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail_on("read", path);
    text.append(piece.data(), count);
    if (text.size() > limit) fail(ErrorCode::kBadInput, "{} is longer than the limit of {}", path, format_bytes(limit));
  }
}

std::string read_text_file(const std::string& path, size_t limit) {
  std::string text = read_file(path, limit);
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF")) return utf16_to_utf8(std::move(text), path);
  if (text.starts_with("\xEF\xBB\xBF")) text.erase(0, 3);
  return text;
}

MappedFile::MappedFile(const std::string& path) : path_(path) {
  const ReadDescriptor file(path, O_NONBLOCK);
  struct stat status{};
  if (fstat(file.number, &status) != 0) fail_on("inspect", path);
  if (!S_ISREG(status.st_mode)) fail(ErrorCode::kBadInput, "{} is not a regular file", path);
  if (status.st_size == 0) return;
  void* data = mmap(nullptr, status.st_size, PROT_READ, MAP_SHARED, file.number, 0);
  if (data == MAP_FAILED) fail_on("map", path);
  bytes_ = {static_cast<const uint8_t*>(data), static_cast<size_t>(status.st_size)};
}

MappedFile::~MappedFile() {
  if (!bytes_.empty()) munmap(const_cast<uint8_t*>(bytes_.data()), bytes_.size());
}

void MappedFile::release(std::span<const uint8_t> part) const {
  const size_t lead = static_cast<size_t>(part.data() - bytes_.data()) % static_cast<size_t>(sysconf(_SC_PAGESIZE));
  madvise(const_cast<uint8_t*>(part.data()) - lead, part.size() + lead, MADV_DONTNEED);
}

AtomicFile::AtomicFile(std::string path, Access who)
    : path_(std::move(path)), temporary_(fmt::format("{}.{}.tmp", path_, getpid())) {
  if (struct stat status{}; stat(path_.c_str(), &status) == 0 && !S_ISREG(status.st_mode)) {
    fail(ErrorCode::kBadInput, "cannot write {}: it exists and is not a regular file", path_);
  }
  const mode_t mode = who == Access::kPrivate ? 0600 : 0666;
  const size_t slash = path_.rfind('/');
  const std::string folder = slash == std::string::npos ? "." : path_.substr(0, slash + 1);
  if (access("/proc/self/fd", F_OK) == 0) descriptor_ = open(folder.c_str(), O_WRONLY | O_TMPFILE | O_CLOEXEC, mode);
  if (descriptor_ >= 0) return;
  descriptor_ = open(temporary_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
  if (descriptor_ < 0) fail_on("create", path_);
  named_ = true;
}

AtomicFile::~AtomicFile() {
  close(descriptor_);
  if (named_) unlink(temporary_.c_str());
}

void AtomicFile::write(const void* data, size_t size) {
  for (const char* from = static_cast<const char*>(data); size > 0;) {
    const ssize_t count = ::write(descriptor_, from, size);
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail_on("write", path_);
    from += count;
    size -= count;
  }
}

void AtomicFile::commit() {
  if (fsync(descriptor_) != 0) fail_on("write", path_);
  if (!named_) {
    const std::string self = fmt::format("/proc/self/fd/{}", descriptor_);
    if (linkat(AT_FDCWD, self.c_str(), AT_FDCWD, temporary_.c_str(), AT_SYMLINK_FOLLOW) != 0) fail_on("create", path_);
    named_ = true;
  }
  if (std::rename(temporary_.c_str(), path_.c_str()) != 0) fail_on("create", path_);
  named_ = false;
}

}  // namespace onebit
