#pragma once

// SHA-1 and SHA-256, from OpenSSL or, on Windows, from the system.

#include <memory>
#include <string>
#include <string_view>

namespace onebit::os {

class Digest {
 public:
  enum class Kind { kSha1, kSha256 };

  explicit Digest(Kind kind);  // throws std::runtime_error if the system lacks that hash

  void add(std::string_view bytes);
  std::string finish();  // returns the digest as raw bytes, not hex

 private:
  std::unique_ptr<void, void (*)(void*)> context_;
  size_t bytes_;
};

}  // namespace onebit::os
