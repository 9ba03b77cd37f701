#pragma once

// How many of the Hub's text-generation models have an architecture that onebit maps.

#include <cstdint>
#include <map>
#include <set>
#include <string>

#include "hub/settings.h"

namespace onebit::hub {

struct Tally {
  uint64_t models = 0;
  uint64_t downloads = 0;  // in the last 30 days
};

struct Census {
  Tally mapped;
  Tally unmapped;
  Tally unstated;                        // those that name neither a class nor a GGUF architecture
  std::map<std::string, Tally> lacking;  // the unmapped, by class, or by "gguf:ARCHITECTURE"
};

// Counts the `limit` most downloaded models, or all of them for 0. `known` holds what onebit runs,
// as transformers class names and as "gguf:ARCHITECTURE".
Census take_census(const Settings& settings, const std::set<std::string>& known, uint64_t limit);

}  // namespace onebit::hub
