#pragma once

// Hashes a request's API key and salt into a CacheScope. Only requests with equal scopes share
// cached prefixes.

#include <cstring>
#include <string>
#include <string_view>

#include "cache/cache_scope.h"
#include "os/digest.h"

namespace onebit::server {

// `api_key` is the key that the request matched, and is empty on a server that has no keys.
// `salt` is the request's `cache_salt`, or empty.
inline CacheScope make_cache_scope(std::string_view api_key, std::string_view salt = {}) {
  const auto digest_of = [](std::string_view secret) {
    CacheScope::Digest digest{};
    if (secret.empty()) return digest;
    os::Digest sha256(os::Digest::Kind::kSha256);
    sha256.add("onebit cache scope\n");
    sha256.add(secret);
    std::memcpy(digest.data(), sha256.finish().data(), digest.size());
    return digest;
  };
  return {.owner = digest_of(api_key), .salt = digest_of(salt)};
}

}  // namespace onebit::server
