#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace onebit {

// A whole file or pipe; "-" is standard input. Throws if it is unreadable or longer than `limit`
// bytes.
std::string read_file(const std::string& path, size_t limit = size_t{1} << 30);

// The same for a file that a person may have saved: a UTF-8 byte-order mark is dropped, and UTF-16
// with a mark is converted to UTF-8.
std::string read_text_file(const std::string& path, size_t limit = size_t{1} << 30);

// A read-only mapping of a whole file.
class MappedFile {
 public:
  explicit MappedFile(const std::string& path);
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  ~MappedFile();

  const std::string& path() const { return path_; }
  std::span<const uint8_t> bytes() const { return bytes_; }

  // Takes the pages under `part` out of this process's resident memory. They can still be read.
  void release(std::span<const uint8_t> part) const;

 private:
  std::string path_;
  std::span<const uint8_t> bytes_;
};

// A file that appears under its name only once it is whole and on the disk. Until then it has no
// name, or, where the file system cannot do that, one that ends in ".tmp".
class AtomicFile {
 public:
  enum class Access { kUsual, kPrivate /* to the user */ };

  explicit AtomicFile(std::string path, Access who = Access::kUsual);
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;
  ~AtomicFile();

  void write(const void* data, size_t size);
  void write(std::string_view text) { write(text.data(), text.size()); }
  void commit();

 private:
  std::string path_;
  std::string temporary_;
  int descriptor_ = -1;
  bool named_ = false;
};

}  // namespace onebit
