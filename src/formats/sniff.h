#pragma once

// Recognises files that are mistaken for models, for error messages.

#include <cstdint>
#include <span>
#include <string_view>

namespace onebit {

// Describes what a file that is not the expected model appears to be, in words that follow its
// name, such as "is empty". Returns an empty string if it resembles nothing known.
std::string_view describe_wrong_file(std::span<const uint8_t> bytes);

}  // namespace onebit
