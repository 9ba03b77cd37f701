#pragma once

// Isolation of the prefix cache between users, and between LoRA adapters.

#include <array>
#include <compare>
#include <cstdint>

namespace onebit {

// Cached state is reused only by requests of an equal scope, in memory and on disk. Otherwise one
// client could confirm a guess at another's prompt from `cached_tokens` or from the timing.
// The fields are one-way digests, because state files store them. All zeros means "none".
struct CacheScope {
  using Digest = std::array<uint8_t, 16>;

  Digest owner{};     // of the API key
  Digest salt{};      // of the request's `cache_salt`
  Digest adapters{};  // of the LoRA adapters that apply, with their scales; Engine::submit sets it

  auto operator<=>(const CacheScope&) const = default;
};

}  // namespace onebit
