#include "hub/digest.h"

#include <openssl/evp.h>

#include <array>

#include "base/fail.h"

namespace onebit::hub {

Digest::Digest(const char* algorithm) : context_(EVP_MD_CTX_new(), EVP_MD_CTX_free) {
  if (!context_ || EVP_DigestInit_ex(context_.get(), EVP_get_digestbyname(algorithm), nullptr) != 1) {
    fail(ErrorCode::kUnsupported, "this system's OpenSSL does not offer {}", algorithm);
  }
}

Digest Digest::sha256() { return Digest("SHA256"); }

Digest Digest::git_blob(uint64_t size) {
  Digest digest("SHA1");
  digest.add(fmt::format("blob {}{}", size, '\0'));
  return digest;
}

void Digest::add(std::string_view bytes) { EVP_DigestUpdate(context_.get(), bytes.data(), bytes.size()); }

std::string Digest::finish() {
  std::array<unsigned char, EVP_MAX_MD_SIZE> bytes{};
  unsigned count = 0;
  EVP_DigestFinal_ex(context_.get(), bytes.data(), &count);
  std::string text;
  for (unsigned i = 0; i < count; ++i) text += fmt::format("{:02x}", bytes[i]);
  return text;
}

}  // namespace onebit::hub
