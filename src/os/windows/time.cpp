// glibc's strftime conversions for Windows, whose own strftime lacks half of them and formats some
// others differently.

#include <array>
#include <chrono>

#include "os/system.h"

namespace onebit::os {
namespace {

// By ISO 8601 a week belongs to the year of its Thursday.
std::pair<int, int> iso_year_and_week(const std::tm& time) {
  using namespace std::chrono;
  const sys_days thursday = sys_days(year(time.tm_year + 1900) / January / 1) +
                            days(time.tm_yday + 3 - (time.tm_wday + 6) % 7);
  const year owner = year_month_day(thursday).year();
  return {static_cast<int>(owner),
          static_cast<int>((thursday - sys_days(owner / January / 1)).count() / 7 + 1)};
}

std::string convert(const std::tm& time, char letter, bool padded);

// Expands each letter of `parts` as a conversion, and copies the other characters.
std::string compose(const std::tm& time, std::string_view parts) {
  std::string text;
  for (const char part : parts)
    text += part >= 'A' ? convert(time, part, true) : std::string(1, part);
  return text;
}

std::string convert(const std::tm& time, char letter, bool padded) {
  const auto number = [&](int value, size_t width, char fill = '0') {
    const std::string digits = std::to_string(value);
    return std::string(padded && digits.size() < width ? width - digits.size() : 0, fill) + digits;
  };
  const int from_monday = (time.tm_wday + 6) % 7;
  switch (letter) {
    case 'c': return compose(time, "a b e T Y");
    case 'C': return number(time.tm_year / 100 + 19, 2);
    case 'd': return number(time.tm_mday, 2);
    case 'D':
    case 'x': return compose(time, "m/d/y");
    case 'e': return number(time.tm_mday, 2, ' ');
    case 'F': return compose(time, "Y-m-d");
    case 'g': return number(iso_year_and_week(time).first % 100, 2);
    case 'G': return number(iso_year_and_week(time).first, 1);
    case 'h': return compose(time, "b");
    case 'H': return number(time.tm_hour, 2);
    case 'I': return number((time.tm_hour + 11) % 12 + 1, 2);
    case 'j': return number(time.tm_yday + 1, 3);
    case 'k': return number(time.tm_hour, 2, ' ');
    case 'l': return number((time.tm_hour + 11) % 12 + 1, 2, ' ');
    case 'm': return number(time.tm_mon + 1, 2);
    case 'M': return number(time.tm_min, 2);
    case 'n': return "\n";
    case 'P': return time.tm_hour < 12 ? "am" : "pm";
    case 'R': return compose(time, "H:M");
    case 'S': return number(time.tm_sec, 2);
    case 't': return "\t";
    case 'T':
    case 'X': return compose(time, "H:M:S");
    case 'u': return number(from_monday + 1, 1);
    case 'U': return number((time.tm_yday + 7 - time.tm_wday) / 7, 2);
    case 'V': return number(iso_year_and_week(time).second, 2);
    case 'W': return number((time.tm_yday + 7 - from_monday) / 7, 2);
    case 'y': return number(time.tm_year % 100, 2);
    default: break;
  }
  std::array<char, 128> text{};
  const std::string conversion{'%', letter};
  return {text.data(), std::strftime(text.data(), text.size(), conversion.c_str(), &time)};
}

}  // namespace

std::string format_local_time(std::time_t time, const std::string& conversion) {
  std::tm local{};
  localtime_s(&local, &time);
  return convert(local, conversion.back(), !conversion.starts_with("%-"));
}

}  // namespace onebit::os
