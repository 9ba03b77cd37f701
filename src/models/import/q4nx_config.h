#pragma once

// Reads the config.json of a Q4NX folder, through the same reader as any checkpoint's.

#include <string>
#include <string_view>

#include "formats/q4nx/config.h"

namespace onebit::q4nx {

// Throws for a family or a setting that is not implemented. `name` is for messages.
Config read_config(std::string_view text, const std::string& name = "config.json");

}  // namespace onebit::q4nx
