#pragma once

// The system's cryptographic hashes: OpenSSL's, or Windows's own.

#include <memory>
#include <string>
#include <string_view>

namespace onebit::os {

class Digest {
 public:
  enum class Kind { kSha1, kSha256 };

  explicit Digest(Kind kind);  // throws std::runtime_error if the system withholds it

  void add(std::string_view bytes);
  std::string finish();  // raw bytes

 private:
  std::unique_ptr<void, void (*)(void*)> context_;
  size_t bytes_;
};

}  // namespace onebit::os
