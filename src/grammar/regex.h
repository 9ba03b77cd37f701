#pragma once

// Compiles the regular expressions of JSON Schema's `pattern` to DFAs.

#include <string_view>

#include "grammar/automaton.h"

namespace onebit::grammar {

// Validators follow either ECMAScript or Python, which differ on \d, \w, \s, '.' and '$'. A pattern
// that must match uses kBoth, and one that must not match uses kEither.
enum class RegexDialect {
  kBoth,    // texts that match in both dialects
  kEither,  // texts that match in at least one
};

// Returns a DFA of the texts that contain a match of `pattern`. Throws kBadInput if it is
// malformed, and kUnsupported for features that a DFA lacks, such as back-references.
Automaton compile_regex(std::string_view pattern, RegexDialect dialect, StepBudget& steps);

}  // namespace onebit::grammar
