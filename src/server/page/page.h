#pragma once

// The built-in chat page.

#include <string_view>

namespace onebit::server {

// Returns the page: one HTML document with its styles and scripts inlined.
std::string_view chat_page();

// Returns the page's Content-Security-Policy. It allows only the inlined styles and scripts, and
// requests to this server.
std::string_view chat_page_policy();

}  // namespace onebit::server
