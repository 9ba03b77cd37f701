#pragma once

// Locale-independent parsing of floating-point numbers.

#include <algorithm>
#include <cerrno>
#include <charconv>
#include <clocale>
#include <cmath>
#include <cstdlib>
#include <string>

namespace onebit::jinja {

// std::from_chars for a double, which libc++ lacks before its version 20.
inline std::from_chars_result read_real(const char* begin, const char* end, double& real) {
#ifdef __cpp_lib_to_chars
  return std::from_chars(begin, end, real);
#else
  // Unlike from_chars, strtod accepts leading spaces, a plus sign and hexadecimal, and uses the
  // locale's decimal point.
  std::string text(begin, end);
  text.resize(std::min(text.size(), text.find_first_of(" \t\n\v\f\r,xX")));
  if (const size_t point = text.find('.'); point != std::string::npos)
    text[point] = *std::localeconv()->decimal_point;
  char* stop = nullptr;
  errno = 0;
  const double read = std::strtod(text.c_str(), &stop);
  if (stop == text.c_str() || text.starts_with('+')) return {begin, std::errc::invalid_argument};
  const char* after = begin + (stop - text.c_str());
  if (errno == ERANGE && (read == 0 || std::isinf(read)))
    return {after, std::errc::result_out_of_range};
  real = read;
  return {after, std::errc()};
#endif
}

}  // namespace onebit::jinja
