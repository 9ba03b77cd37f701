#pragma once

#include <string_view>

namespace onebit::server {

// The chat page: one HTML document with the styles and scripts of page/ inside it.
std::string_view chat_page();

// Its Content-Security-Policy, which allows those styles and scripts, requests to this server, and
// nothing else.
std::string_view chat_page_policy();

}  // namespace onebit::server
