#pragma once

// Numbers are compared in decimal, as they are written.

#include <optional>
#include <string>
#include <string_view>

#include "grammar/automaton.h"

namespace onebit::grammar {

struct Decimal {
  bool negative = false;
  std::string whole;     // without leading zeros, so empty for 0
  std::string fraction;  // without trailing zeros

  // `text` is a JSON number. Throws for an exponent past what a double has.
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

struct NumberSet {
  enum Form { kAny, kInteger, kNotInteger };
  static constexpr uint32_t kLargestStep = 1024;

  std::optional<Bound> low;
  std::optional<Bound> high;
  Form form = kAny;
  // Where `step` is set, only multiples of step / 10^scale.
  uint32_t step = 0;
  uint32_t scale = 0;

  void at_least(const Bound& bound);
  void at_most(const Bound& bound);
  void restrict_to(Form wanted);
  bool multiple_of(
      const Decimal& divisor);  // false, and no change, if the step would pass kLargestStep
  bool is_surely_empty() const;
  bool contains(const Decimal& value) const;

  // Spellings of its members. A number with a fraction has at most 15 digits that count, so that it
  // falls on the same side of each bound when it is read as a double.
  Automaton spellings(Work& work) const;
};

}  // namespace onebit::grammar
