#include "base/size.h"

#include <cctype>
#include <cmath>
#include <locale>
#include <sstream>
#include <string>

namespace onebit {

std::optional<uint64_t> parse_size(std::string_view text) {
  const std::string_view number = text.substr(0, text.find_first_not_of("0123456789."));
  std::istringstream digits{std::string(number)};
  digits.imbue(std::locale::classic());
  double bytes = 0;
  if (!(digits >> bytes) || !digits.eof()) return std::nullopt;
  std::string unit;
  for (const unsigned char letter : text.substr(number.size())) {
    if (letter != ' ') unit += static_cast<char>(std::toupper(letter));
  }
  if (!unit.empty() && unit != "B") {
    const size_t prefix = std::string_view("KMGT").find(unit[0]);
    const std::string suffix = unit.substr(1);
    if (prefix == std::string_view::npos || !(suffix.empty() || suffix == "B" || suffix == "IB"))
      return std::nullopt;
    bytes *= std::pow(suffix == "B" ? 1000.0 : 1024.0, static_cast<double>(prefix + 1));
  }
  if (bytes >= 0x1p63) return std::nullopt;
  return static_cast<uint64_t>(bytes);
}

}  // namespace onebit
