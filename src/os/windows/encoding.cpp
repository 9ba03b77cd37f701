#include "os/encoding.h"

#include <cctype>
#include <cstdlib>
#include <map>

#include "os/windows/win32.h"

namespace onebit::os {
namespace {

// Returns the Windows code page for an upper-case encoding name, or 0. As in browsers, a code page
// that is a superset of an encoding stands in for it.
UINT code_page(const std::string& name) {
  static const std::map<std::string, UINT> kPages{{"ASCII", 20127},
                                                  {"BIG5", 950},
                                                  {"EUC-JP", 20932},
                                                  {"EUC-KR", 949},
                                                  {"GB18030", 54936},
                                                  {"GB2312", 936},
                                                  {"GBK", 936},
                                                  {"ISO-8859-11", 874},
                                                  {"KOI8-R", 20866},
                                                  {"KOI8-U", 21866},
                                                  {"MAC-CENTRALEUROPE", 10029},
                                                  {"MAC-CYRILLIC", 10007},
                                                  {"SHIFT_JIS", 932},
                                                  {"TIS-620", 874},
                                                  {"UHC", 949},
                                                  {"US-ASCII", 20127}};
  if (const auto found = kPages.find(name); found != kPages.end()) return found->second;
  for (const auto& [start, first] : {std::pair<std::string_view, UINT>{"WINDOWS-", 0},
                                     {"CP", 0},
                                     {"IBM", 0},
                                     {"ISO-8859-", 28590}}) {
    if (name.starts_with(start))
      return first + std::strtoul(name.c_str() + start.size(), nullptr, 10);
  }
  return 0;
}

// Returns the number of UTF-16 units, or 0 if the bytes are not all valid, complete characters.
int decode(UINT page, std::string_view bytes, wchar_t* units = nullptr, int room = 0) {
  return MultiByteToWideChar(page, MB_ERR_INVALID_CHARS, bytes.data(),
                             static_cast<int>(bytes.size()), units, room);
}

size_t first_fault(UINT page, std::string_view bytes) {
  constexpr size_t kLongestCharacter = 4;
  size_t at = 0;
  for (size_t length = 1; length <= kLongestCharacter && at + length <= bytes.size(); ++length) {
    if (decode(page, bytes.substr(at, length)) == 0) continue;
    at += length;
    length = 0;
  }
  return at;
}

}  // namespace

// NOLINTNEXTLINE(performance-unnecessary-value-param): iconv needs a copy
std::optional<Decoded> to_utf8(std::string bytes, const std::string& encoding) {
  std::string name = encoding;
  for (char& c : name) c = static_cast<char>(std::toupper(static_cast<unsigned char>(c)));
  if (name == "UTF-16") return utf16_to_utf8(bytes);
  if (name == "UTF-32") return utf32_to_utf8(bytes);
  const UINT page = code_page(name);
  if (page == 0 || IsValidCodePage(page) == FALSE) return std::nullopt;
  std::wstring wide(bytes.size(), L'\0');
  wide.resize(decode(page, bytes, wide.data(), static_cast<int>(wide.size())));
  if (wide.empty() && !bytes.empty()) return Decoded{{}, first_fault(page, bytes)};
  return Decoded{narrow(wide)};
}

}  // namespace onebit::os
