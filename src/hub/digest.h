#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

struct evp_md_ctx_st;

namespace onebit::hub {

class Digest {
 public:
  static Digest sha256();
  static Digest git_blob(uint64_t size);  // git's SHA-1 of a file of that size

  void add(std::string_view bytes);
  std::string finish();  // lower-case hexadecimal

 private:
  explicit Digest(const char* algorithm);

  std::unique_ptr<evp_md_ctx_st, void (*)(evp_md_ctx_st*)> context_;
};

}  // namespace onebit::hub
