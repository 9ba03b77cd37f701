#pragma once

// The hashes by which the Hub identifies files.

#include <cstdint>
#include <string>
#include <string_view>

#include "os/digest.h"

namespace onebit::hub {

class Digest {
 public:
  static Digest sha256();
  static Digest git_blob(uint64_t size);  // git's SHA-1 of a file of that size

  void add(std::string_view bytes);
  std::string finish();  // lower-case hexadecimal

 private:
  explicit Digest(os::Digest::Kind kind);

  os::Digest digest_;
};

std::string sha256_of(std::string_view bytes);  // lower-case hexadecimal

}  // namespace onebit::hub
