#include "server/page/page.h"

#include <fmt/core.h>

#include <string>

#include "base/base64.h"
#include "os/digest.h"

namespace onebit::server {
namespace {

// Returns the CSP hash source that allows the page's only <script> or <style> element.
std::string hash_of_element(std::string_view name) {
  std::string_view text = chat_page();
  text.remove_prefix(text.find('>', text.find(fmt::format("<{}", name))) + 1);
  text = text.substr(0, text.find(fmt::format("</{}>", name)));
  os::Digest digest(os::Digest::Kind::kSha256);
  digest.add(text);
  return fmt::format("'sha256-{}'", encode_base64(digest.finish()));
}

}  // namespace

// page.cmake generates the definition of chat_page().

std::string_view chat_page_policy() {
  static const std::string kPolicy = fmt::format(
      "default-src 'none'; script-src {}; style-src {}; connect-src 'self'; img-src data:; "
      "font-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
      "require-trusted-types-for 'script'; trusted-types dompurify",
      hash_of_element("script"), hash_of_element("style"));
  return kPolicy;
}

}  // namespace onebit::server
