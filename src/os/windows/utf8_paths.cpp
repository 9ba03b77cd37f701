// Makes std::filesystem::path take UTF-8 under MinGW. libstdc++ 12.2 writes a path's string() as
// UTF-8, but reads one through the C locale, which cannot be UTF-8 in msvcrt (GCC bug 95048). The
// linker redirects that conversion here: see ../CMakeLists.txt.

#include <codecvt>
#include <cwchar>

namespace onebit::os {

// Replaces std::codecvt<wchar_t, char, std::mbstate_t>::do_in.
std::codecvt_base::result from_utf8(const void* self, std::mbstate_t& state, const char* from,
                                    const char* from_end, const char*& from_next, wchar_t* to,
                                    wchar_t* to_end,
                                    wchar_t*& to_next) asm("__wrap_" ONEBIT_WRAPPED);

std::codecvt_base::result from_utf8(const void* /*self*/, std::mbstate_t& state, const char* from,
                                    const char* from_end, const char*& from_next, wchar_t* to,
                                    wchar_t* to_end, wchar_t*& to_next) {
  return std::codecvt_utf8_utf16<wchar_t>().in(state, from, from_end, from_next, to, to_end,
                                               to_next);
}

}  // namespace onebit::os
