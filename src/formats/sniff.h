#pragma once

#include <cstdint>
#include <span>
#include <string_view>

namespace onebit {

// What a file that is not the expected model file appears to be, as words that follow its name: "is
// empty". Empty if it resembles nothing known.
std::string_view describe_wrong_file(std::span<const uint8_t> bytes);

}  // namespace onebit
