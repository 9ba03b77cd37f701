#pragma once

// JSON Schema's constraints on numbers, and the DFA of the numbers that meet them. All comparisons
// are exact, on decimal digits.

#include <optional>
#include <string>
#include <string_view>

#include "grammar/automaton.h"

namespace onebit::grammar {

struct Decimal {
  bool negative = false;
  std::string whole;     // without leading zeros, so empty for 0
  std::string fraction;  // without trailing zeros

  // Parses a JSON number. Throws if its exponent is beyond a double's range.
  static Decimal parse(std::string_view text);

  std::string text() const;
  bool operator==(const Decimal&) const = default;
};

int compare(const Decimal& a, const Decimal& b);  // -1, 0 or 1

struct Bound {
  Decimal value;
  bool exclusive = false;

  bool operator==(const Bound&) const = default;
};

// The numbers that a schema's bounds, `multipleOf` and `integer` type allow.
struct NumberSet {
  enum Form { kAny, kInteger, kNotInteger };
  static constexpr uint32_t kLargestStep = 1024;

  std::optional<Bound> low;
  std::optional<Bound> high;
  Form form = kAny;
  // If `step` is not 0, the set holds only multiples of step / 10^scale.
  uint32_t step = 0;
  uint32_t scale = 0;

  void at_least(const Bound& bound);
  void at_most(const Bound& bound);
  void restrict_to(Form wanted);
  // Adds a `multipleOf`. Returns false and changes nothing if `step` would exceed kLargestStep.
  bool multiple_of(const Decimal& divisor);
  bool is_surely_empty() const;
  bool contains(const Decimal& value) const;

  // A DFA that accepts the set's numbers as JSON text. A bounded number with a fraction gets at
  // most 15 significant digits, so that it stays within its bounds when it is read as a double.
  Automaton to_automaton(StepBudget& steps) const;
};

}  // namespace onebit::grammar
