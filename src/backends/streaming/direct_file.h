#pragma once

// Unbuffered file reads, for streaming experts from disk.

#include <cstdint>
#include <string>

namespace onebit {

// Reads a file without filling the OS page cache. It is thread-safe.
class DirectFile {
 public:
  static constexpr size_t kAlignment = 4096;

  explicit DirectFile(std::string path);
  DirectFile(const DirectFile&) = delete;
  DirectFile& operator=(const DirectFile&) = delete;
  ~DirectFile();

  static constexpr size_t room_for(size_t bytes) { return (bytes / kAlignment + 3) * kAlignment; }

  // Reads `bytes` at `offset`, and returns where they start in `buffer`. The buffer must be aligned
  // to kAlignment and hold room_for(bytes).
  const uint8_t* read(size_t offset, size_t bytes, uint8_t* buffer) const;

 private:
  const std::string path_;
  int descriptor_;
  bool direct_;  // false if direct I/O is unsupported; pages are then dropped after each read
};

}  // namespace onebit
