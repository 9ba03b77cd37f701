#include "os/encoding.h"

#include <iconv.h>

#include <cstdint>

namespace onebit::os {

std::optional<Decoded> to_utf8(std::string bytes, const std::string& encoding) {
  iconv_t converter = iconv_open("UTF-8", encoding.c_str());
  if (reinterpret_cast<intptr_t>(converter) == -1) return std::nullopt;
  std::string text(bytes.size() * 4, '\0');
  char* from = bytes.data();
  char* to = text.data();
  size_t unread = bytes.size();
  size_t room = text.size();
  iconv(converter, &from, &unread, &to, &room);
  iconv(converter, nullptr, nullptr, &to, &room);
  iconv_close(converter);
  if (unread != 0) return Decoded{{}, bytes.size() - unread};
  text.resize(text.size() - room);
  return Decoded{std::move(text)};
}

}  // namespace onebit::os
