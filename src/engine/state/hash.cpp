#include "engine/state/hash.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>

namespace onebit {

uint64_t checksum(std::span<const uint8_t> bytes, uint64_t seed) {
  return XXH3_64bits_withSeed(bytes.data(), bytes.size(), seed);
}

uint64_t checksum_mapped(const MappedFile& file, std::span<const uint8_t> part, uint64_t seed) {
  constexpr size_t kChunkBytes = size_t{4} << 20;
  for (size_t offset = 0; offset < part.size(); offset += kChunkBytes) {
    const auto chunk = part.subspan(offset, std::min(kChunkBytes, part.size() - offset));
    seed = checksum(chunk, seed);
    file.release(chunk);
  }
  return seed;
}

void Hasher::add_bytes(const void* data, size_t size) {
  const XXH128_hash_t part = XXH3_128bits(data, size);
  const uint64_t chain[] = {value_[0], value_[1], part.low64, part.high64};
  const XXH128_hash_t whole = XXH3_128bits(chain, sizeof chain);
  value_ = {whole.low64, whole.high64};
}

}  // namespace onebit
