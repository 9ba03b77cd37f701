#pragma once

#include <string_view>

#include "grammar/automaton.h"

namespace onebit::grammar {

// Validators read a pattern as ECMAScript or as Python does, and the two differ on \d, \w, \s, '.'
// and '$'.
enum class Reading {
  kNarrow,  // the texts that match under both
  kWide,    // those that match under either
};

// The texts in which `pattern` is found. Throws kBadInput for a malformed one, and kUnsupported for
// one that uses what an automaton cannot do.
Automaton compile_regex(std::string_view pattern, Reading reading, Work& work);

}  // namespace onebit::grammar
