#include "os/digest.h"

#include <algorithm>
#include <stdexcept>

#include "os/windows/win32.h"
// This header must follow windows.h.
#include <bcrypt.h>

namespace onebit::os {
namespace {

BCRYPT_ALG_HANDLE open_algorithm(const wchar_t* name) {
  BCRYPT_ALG_HANDLE algorithm = nullptr;
  BCryptOpenAlgorithmProvider(&algorithm, name, nullptr, 0);
  return algorithm;
}

BCRYPT_HASH_HANDLE new_hash(Digest::Kind kind) {
  static BCRYPT_ALG_HANDLE sha1 = open_algorithm(BCRYPT_SHA1_ALGORITHM);
  static BCRYPT_ALG_HANDLE sha256 = open_algorithm(BCRYPT_SHA256_ALGORITHM);
  BCRYPT_HASH_HANDLE hash = nullptr;
  if (BCryptCreateHash(kind == Digest::Kind::kSha1 ? sha1 : sha256, &hash, nullptr, 0, nullptr, 0,
                       0) != 0) {
    throw std::runtime_error(kind == Digest::Kind::kSha1 ? "Windows does not offer SHA-1"
                                                         : "Windows does not offer SHA-256");
  }
  return hash;
}

}  // namespace

Digest::Digest(Kind kind)
    : context_(new_hash(kind), [](void* hash) { BCryptDestroyHash(hash); }),
      bytes_(kind == Kind::kSha1 ? 20 : 32) {}

void Digest::add(std::string_view bytes) {
  while (!bytes.empty()) {
    const auto size = static_cast<ULONG>(std::min(bytes.size(), size_t{1} << 30));
    BCryptHashData(context_.get(), reinterpret_cast<PUCHAR>(const_cast<char*>(bytes.data())), size,
                   0);
    bytes.remove_prefix(size);
  }
}

std::string Digest::finish() {
  std::string result(bytes_, '\0');
  BCryptFinishHash(context_.get(), reinterpret_cast<PUCHAR>(result.data()),
                   static_cast<ULONG>(bytes_), 0);
  return result;
}

}  // namespace onebit::os
