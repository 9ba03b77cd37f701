#pragma once

// XXH3, the fast non-cryptographic hash behind checksums and model identities.

#include <array>
#include <cstdint>
#include <initializer_list>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/file.h"

namespace onebit {

// XXH3-64.
uint64_t checksum(std::span<const uint8_t> bytes, uint64_t seed = 0);

// Hashes a part of a mapping, and leaves none of it resident.
uint64_t checksum_mapped(const MappedFile& file, std::span<const uint8_t> part, uint64_t seed = 0);

// A 128-bit hash of a list of values. Where one value ends and the next begins affects the result.
class Hasher {
 public:
  void add_bytes(const void* data, size_t size);
  void add(std::string_view text) { add_bytes(text.data(), text.size()); }
  void add(std::initializer_list<int64_t> numbers) {
    add_bytes(numbers.begin(), sizeof(int64_t) * numbers.size());
  }
  template <class Number>
  void add(const std::vector<Number>& numbers) {
    add_bytes(numbers.data(), sizeof(Number) * numbers.size());
  }
  void add(const std::vector<std::string>& texts) {
    for (const std::string& text : texts) add(text);
  }

  const std::array<uint64_t, 2>& value() const { return value_; }

 private:
  std::array<uint64_t, 2> value_{};
};

}  // namespace onebit
