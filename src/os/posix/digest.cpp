#include "os/digest.h"

#include <openssl/evp.h>

#include <stdexcept>

namespace onebit::os {
namespace {

EVP_MD_CTX* as_context(void* context) { return static_cast<EVP_MD_CTX*>(context); }

}  // namespace

Digest::Digest(Kind kind)
    : context_(EVP_MD_CTX_new(), [](void* context) { EVP_MD_CTX_free(as_context(context)); }),
      bytes_(kind == Kind::kSha1 ? 20 : 32) {
  const std::string name = kind == Kind::kSha1 ? "SHA1" : "SHA256";
  if (!context_ || EVP_DigestInit_ex(as_context(context_.get()), EVP_get_digestbyname(name.c_str()),
                                     nullptr) != 1) {
    throw std::runtime_error("this system's OpenSSL does not offer " + name);
  }
}

void Digest::add(std::string_view bytes) {
  EVP_DigestUpdate(as_context(context_.get()), bytes.data(), bytes.size());
}

std::string Digest::finish() {
  std::string result(bytes_, '\0');
  EVP_DigestFinal_ex(as_context(context_.get()), reinterpret_cast<unsigned char*>(result.data()),
                     nullptr);
  return result;
}

}  // namespace onebit::os
