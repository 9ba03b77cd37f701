#include "grammar/numbers.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <numeric>

#include "base/fail.h"
#include "base/log.h"
#include "grammar/regex.h"

namespace onebit::grammar {
namespace {

constexpr int kLargestExponent = 400;
constexpr int kIntegerDigits = 19;
constexpr int kExactDigits = 15;
constexpr uint32_t kLargestScale = 9;

int sign(int value) { return value > 0 ? 1 : value < 0 ? -1 : 0; }

// A state of the number DFA: what matters about the characters read so far.
struct NumberState {
  enum Phase { kStart, kWhole, kZero, kFraction };

  Phase phase = kStart;
  bool negative = false;
  int digits = 0;   // read in the current phase
  int counted = 0;  // significant digits, from the first that is not 0
  // How the digits so far compare (-1, 0 or 1) with those of the lower and the upper bound.
  std::array<int, 2> order{};
  uint32_t remainder = 0;     // the digits so far, modulo NumberSet::step (for multipleOf)
  bool has_fraction = false;  // some digit after the point is not 0

  auto operator<=>(const NumberState&) const = default;
};

// The transition and acceptance functions of a NumberSet's DFA.
class NumberDfa {
 public:
  explicit NumberDfa(const NumberSet& set) : set_(set), bounds_{&set.low, &set.high} {
    if (set.low && !set.low->value.negative) reach(set.low->value);
    if (set.high && set.high->value.negative) reach(set.high->value);
    for (const std::optional<Bound>* bound : bounds_) {
      if (*bound)
        max_fraction_ = std::max<int>(max_fraction_, std::ssize((*bound)->value.fraction) + 1);
    }
    if (set.step > 0) max_fraction_ = static_cast<int>(set.scale);
    if (set.form == NumberSet::kInteger) max_fraction_ = 0;
  }

  std::optional<NumberState> after(NumberState at, char next) const {
    const bool at_start = at.phase == NumberState::kStart;
    if (next == '-')
      return at_start && !at.negative ? std::optional(NumberState{.negative = true}) : std::nullopt;
    if (next == '.') {
      if (at_start || at.phase == NumberState::kFraction || max_fraction_ == 0) return std::nullopt;
      return past_whole(at);
    }
    if (at.phase == NumberState::kZero) return std::nullopt;
    if (at_start && next == '0')
      return NumberState{.phase = NumberState::kZero, .negative = at.negative};
    if (at_start) at.phase = NumberState::kWhole;
    const bool whole = at.phase == NumberState::kWhole;
    if (at.counted > 0 || next != '0') ++at.counted;
    if (whole ? at.digits == max_whole_ : at.digits == max_fraction_ || at.counted > kExactDigits)
      return std::nullopt;
    for (size_t i = 0; i < bounds_.size(); ++i) {
      if (!*bounds_[i] || at.order[i] != 0) continue;
      const std::string& digits =
          whole ? (*bounds_[i])->value.whole : (*bounds_[i])->value.fraction;
      at.order[i] = sign(next - (at.digits < std::ssize(digits) ? digits[at.digits] : '0'));
    }
    ++at.digits;
    if (set_.step > 0) at.remainder = (at.remainder * 10 + (next - '0')) % set_.step;
    at.has_fraction =
        at.has_fraction || (set_.form == NumberSet::kNotInteger && !whole && next != '0');
    return at;
  }

  bool accepts(NumberState at) const {
    if (at.phase == NumberState::kStart || (at.phase == NumberState::kFraction && at.digits == 0))
      return false;
    if ((at.negative && at.counted == 0) ||
        (set_.form == NumberSet::kNotInteger && !at.has_fraction))
      return false;
    if (at.phase != NumberState::kFraction) at = past_whole(at);
    for (size_t i = 0; i < bounds_.size(); ++i) {
      if (!*bounds_[i]) continue;
      const Bound& bound = **bounds_[i];
      const bool bound_has_more_digits = at.digits < std::ssize(bound.value.fraction);
      const int magnitude_order = at.order[i] == 0 && bound_has_more_digits ? -1 : at.order[i];
      const bool same_sign = at.negative == bound.value.negative;
      const int order = (same_sign ? magnitude_order : 1) * (at.negative ? -1 : 1);
      const int outside = i == 0 ? -1 : 1;  // below the lower bound, or above the upper one
      if (order == outside || (order == 0 && bound.exclusive)) return false;
    }
    if (set_.step == 0) return true;
    for (uint32_t i = at.digits; i < set_.scale; ++i) at.remainder = at.remainder * 10 % set_.step;
    return at.remainder == 0;
  }

 private:
  void reach(const Decimal& value) {
    max_whole_ = std::max<int>(max_whole_, std::ssize(value.whole) + 1);
  }

  // Moves from the integer part to the fraction. If the integer part's length differs from a
  // bound's, that decides the comparison.
  NumberState past_whole(NumberState at) const {
    for (size_t i = 0; i < bounds_.size(); ++i) {
      const int longer =
          *bounds_[i] ? at.digits - static_cast<int>((*bounds_[i])->value.whole.size()) : 0;
      if (longer != 0) at.order[i] = sign(longer);
    }
    at.phase = NumberState::kFraction;
    at.digits = 0;
    return at;
  }

  const NumberSet& set_;
  std::array<const std::optional<Bound>*, 2> bounds_;
  int max_whole_ = set_.step > 0 ? 12 : kIntegerDigits;
  int max_fraction_ = kExactDigits;
};

}  // namespace

Decimal Decimal::parse(std::string_view text) {
  const size_t end = std::min(text.find_first_of("eE"), text.size());
  int exponent = 0;
  std::string_view power = text.substr(std::min(end + 1, text.size()));
  if (power.starts_with('+')) power.remove_prefix(1);
  if ((end < text.size() &&
       std::from_chars(power.data(), power.data() + power.size(), exponent).ec != std::errc()) ||
      exponent > kLargestExponent || exponent < -kLargestExponent || end > kLargestExponent) {
    fail(ErrorCode::kBadInput, "the number {} is out of range", printable(text, 30));
  }
  const bool negative = text.starts_with('-');
  std::string digits(text.substr(negative ? 1 : 0, end - (negative ? 1 : 0)));
  const size_t dot = std::min(digits.find('.'), digits.size());
  digits.erase(dot, 1);
  const std::string zeros(std::abs(exponent), '0');
  digits = zeros + digits + zeros;
  const size_t point = zeros.size() + dot + exponent;
  Decimal result{false, digits.substr(0, point), digits.substr(point)};
  result.whole.erase(0, result.whole.find_first_not_of('0'));
  result.fraction.erase(result.fraction.find_last_not_of('0') + 1);
  result.negative = negative && !(result.whole.empty() && result.fraction.empty());
  return result;
}

std::string Decimal::text() const {
  return (negative ? "-" : "") + (whole.empty() ? "0" : whole) +
         (fraction.empty() ? "" : "." + fraction);
}

int compare(const Decimal& a, const Decimal& b) {
  if (a.negative != b.negative) return a.negative ? -1 : 1;
  int order = static_cast<int>(a.whole.size()) - static_cast<int>(b.whole.size());
  if (order == 0) order = a.whole.compare(b.whole);
  if (order == 0) order = a.fraction.compare(b.fraction);
  return a.negative ? -sign(order) : sign(order);
}

void NumberSet::at_least(const Bound& bound) {
  const int order = low ? compare(bound.value, low->value) : 1;
  if (order > 0 || (order == 0 && bound.exclusive)) low = bound;
}

void NumberSet::at_most(const Bound& bound) {
  const int order = high ? compare(bound.value, high->value) : -1;
  if (order < 0 || (order == 0 && bound.exclusive)) high = bound;
}

void NumberSet::restrict_to(Form wanted) {
  if (form != kAny && form != wanted) low = high = Bound{.exclusive = true};
  form = wanted;
}

bool NumberSet::multiple_of(const Decimal& divisor) {
  if (divisor.whole.size() > 4 || divisor.fraction.size() > kLargestScale) return false;
  uint64_t theirs = std::stoull(divisor.whole + divisor.fraction);
  uint64_t ours = step;
  const uint32_t common_scale = std::max<uint32_t>(scale, divisor.fraction.size());
  for (size_t i = divisor.fraction.size(); i < common_scale; ++i) theirs *= 10;
  for (size_t i = scale; i < common_scale; ++i) ours *= 10;
  if (theirs > kLargestStep || ours > kLargestStep) return false;
  const uint64_t both = ours == 0 ? theirs : std::lcm(ours, theirs);
  if (both > kLargestStep) return false;
  step = both;
  scale = common_scale;
  return true;
}

bool NumberSet::is_surely_empty() const {
  if (!low || !high) return false;
  const int order = compare(low->value, high->value);
  return order > 0 || (order == 0 && !contains(low->value));
}

bool NumberSet::contains(const Decimal& value) const {
  if (low && compare(value, low->value) < (low->exclusive ? 1 : 0)) return false;
  if (high && compare(high->value, value) < (high->exclusive ? 1 : 0)) return false;
  if (form != kAny && value.fraction.empty() != (form == kInteger)) return false;
  if (step == 0) return true;
  if (value.fraction.size() > scale) return false;
  uint32_t remainder = 0;
  for (const char digit :
       value.whole + value.fraction + std::string(scale - value.fraction.size(), '0')) {
    remainder = (remainder * 10 + (digit - '0')) % step;
  }
  return remainder == 0;
}

Automaton NumberSet::to_automaton(StepBudget& steps) const {
  if (!low && !high && step == 0 && form == kAny) {
    return compile_regex(R"(^-?(0|[1-9]\d{0,18})(\.\d{1,20})?([eE][-+]?\d\d?)?$)",
                         RegexDialect::kBoth, steps);
  }
  const NumberDfa dfa(*this);
  Automaton result;
  StateNumbers<NumberState> states;
  states.of({});
  for (size_t i = 0; i < states.size(); ++i) {
    check_state_count(i);
    steps.spend(40);
    Automaton::State state{.accepts = dfa.accepts(states[i])};
    for (const uint8_t next : std::string_view("-.0123456789")) {
      const std::optional<NumberState> to = dfa.after(states[i], static_cast<char>(next));
      if (to) state.add({next, next}, states.of(*to));
    }
    result.states.push_back(std::move(state));
  }
  result.trim();
  return result;
}

}  // namespace onebit::grammar
