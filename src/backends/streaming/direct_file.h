#pragma once

#include <cstdint>
#include <string>

namespace onebit {

// Reads that leave nothing in the system's page cache. Any thread may read.
class DirectFile {
 public:
  static constexpr size_t kAlignment = 4096;

  explicit DirectFile(std::string path);
  DirectFile(const DirectFile&) = delete;
  DirectFile& operator=(const DirectFile&) = delete;
  ~DirectFile();

  static constexpr size_t room_for(size_t bytes) { return (bytes / kAlignment + 3) * kAlignment; }

  // `buffer` is aligned and has room_for(bytes). Gives the place in it of the first byte.
  const uint8_t* read(size_t offset, size_t bytes, uint8_t* buffer) const;

 private:
  const std::string path_;
  int descriptor_;
  bool direct_;  // where the file system cannot do that, pages are dropped after each read
};

}  // namespace onebit
