#include "hub/digest.h"

#include <stdexcept>
#include "base/fail.h"

namespace onebit::hub {

Digest::Digest(os::Digest::Kind kind) try : digest_(kind) {
} catch (const std::runtime_error& error) {
  throw Error(ErrorCode::kUnsupported, error.what());
}

Digest Digest::sha256() { return Digest(os::Digest::Kind::kSha256); }

Digest Digest::git_blob(uint64_t size) {
  Digest digest(os::Digest::Kind::kSha1);
  digest.add(fmt::format("blob {}{}", size, '\0'));
  return digest;
}

void Digest::add(std::string_view bytes) { digest_.add(bytes); }

std::string Digest::finish() {
  std::string text;
  for (const char byte : digest_.finish())
    text += fmt::format("{:02x}", static_cast<uint8_t>(byte));
  return text;
}

std::string sha256_of(std::string_view bytes) {
  Digest digest = Digest::sha256();
  digest.add(bytes);
  return digest.finish();
}

}  // namespace onebit::hub
