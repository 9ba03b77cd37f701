#pragma once

// The built-in chat page.

#include <string_view>

namespace onebit::server {

// Returns the page: one HTML document with its styles and scripts inlined.
std::string_view chat_page();

// Returns the page's Content-Security-Policy. It allows only the inlined styles, scripts and fonts,
// and requests to this server. Only DOMPurify may parse HTML.
std::string_view chat_page_policy();

}  // namespace onebit::server
