#include "server/page.h"

#include <fmt/core.h>
#include <openssl/evp.h>
#include <openssl/sha.h>

#include <array>
#include <cstdint>
#include <string>

namespace onebit::server {
namespace {

// The source expression that allows the page's one element of this name.
std::string hash_of_element(std::string_view name) {
  std::string_view text = chat_page();
  text.remove_prefix(text.find('>', text.find(fmt::format("<{}", name))) + 1);
  text = text.substr(0, text.find(fmt::format("</{}>", name)));
  std::array<uint8_t, SHA256_DIGEST_LENGTH> digest{};
  SHA256(reinterpret_cast<const uint8_t*>(text.data()), text.size(), digest.data());
  std::array<uint8_t, size_t{2} * SHA256_DIGEST_LENGTH> base64{};
  const int length = EVP_EncodeBlock(base64.data(), digest.data(), SHA256_DIGEST_LENGTH);
  return fmt::format("'sha256-{}'", std::string(base64.begin(), base64.begin() + length));
}

}  // namespace

// chat_page() is in a file that page/page.cmake writes.

std::string_view chat_page_policy() {
  static const std::string kPolicy = fmt::format(
      "default-src 'none'; script-src {}; style-src {}; connect-src 'self'; img-src data:; base-uri 'none'; "
      "form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'",
      hash_of_element("script"), hash_of_element("style"));
  return kPolicy;
}

}  // namespace onebit::server
