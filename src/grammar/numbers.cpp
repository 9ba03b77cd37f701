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

// How far a spelling has come.
struct Progress {
  enum Phase { kStart, kWhole, kZero, kFraction };

  Phase phase = kStart;
  bool negative = false;
  int digits = 0;   // in this phase
  int counted = 0;  // from the first that is not 0
  std::array<int, 2>
      order{};                // of the digits so far against those of the low and of the high bound
  uint32_t remainder = 0;     // of the digits so far, by the step
  bool has_fraction = false;  // a digit after the point is not 0

  auto operator<=>(const Progress&) const = default;
};

class Speller {
 public:
  explicit Speller(const NumberSet& set) : set_(set), bounds_{&set.low, &set.high} {
    if (set.low && !set.low->value.negative) reach(set.low->value);
    if (set.high && set.high->value.negative) reach(set.high->value);
    for (const std::optional<Bound>* bound : bounds_) {
      if (*bound)
        max_fraction_ = std::max<int>(max_fraction_, std::ssize((*bound)->value.fraction) + 1);
    }
    if (set.step > 0) max_fraction_ = static_cast<int>(set.scale);
    if (set.form == NumberSet::kInteger) max_fraction_ = 0;
  }

  std::optional<Progress> after(Progress at, char next) const {
    const bool at_start = at.phase == Progress::kStart;
    if (next == '-')
      return at_start && !at.negative ? std::optional(Progress{.negative = true}) : std::nullopt;
    if (next == '.') {
      if (at_start || at.phase == Progress::kFraction || max_fraction_ == 0) return std::nullopt;
      return past_whole(at);
    }
    if (at.phase == Progress::kZero) return std::nullopt;
    if (at_start && next == '0') return Progress{.phase = Progress::kZero, .negative = at.negative};
    if (at_start) at.phase = Progress::kWhole;
    const bool whole = at.phase == Progress::kWhole;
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

  bool accepts(Progress at) const {
    if (at.phase == Progress::kStart || (at.phase == Progress::kFraction && at.digits == 0))
      return false;
    if ((at.negative && at.counted == 0) ||
        (set_.form == NumberSet::kNotInteger && !at.has_fraction))
      return false;
    if (at.phase != Progress::kFraction) at = past_whole(at);
    for (size_t i = 0; i < bounds_.size(); ++i) {
      if (!*bounds_[i]) continue;
      const Bound& bound = **bounds_[i];
      const int size =
          at.order[i] == 0 && at.digits < std::ssize(bound.value.fraction) ? -1 : at.order[i];
      const int order = (at.negative != bound.value.negative ? 1 : size) * (at.negative ? -1 : 1);
      if (order == (i == 0 ? -1 : 1) || (order == 0 && bound.exclusive)) return false;
    }
    if (set_.step == 0) return true;
    for (uint32_t i = at.digits; i < set_.scale; ++i) at.remainder = at.remainder * 10 % set_.step;
    return at.remainder == 0;
  }

 private:
  void reach(const Decimal& value) {
    max_whole_ = std::max<int>(max_whole_, std::ssize(value.whole) + 1);
  }

  // The longer whole part is the larger.
  Progress past_whole(Progress at) const {
    for (size_t i = 0; i < bounds_.size(); ++i) {
      const int longer =
          *bounds_[i] ? at.digits - static_cast<int>((*bounds_[i])->value.whole.size()) : 0;
      if (longer != 0) at.order[i] = sign(longer);
    }
    at.phase = Progress::kFraction;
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
  const char* from = text.data() + end + (end < text.size() ? (text[end + 1] == '+' ? 2 : 1) : 0);
  if ((end < text.size() &&
       std::from_chars(from, text.data() + text.size(), exponent).ec != std::errc()) ||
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

Automaton NumberSet::spellings(Work& work) const {
  if (!low && !high && step == 0 && form == kAny) {
    return compile_regex(R"(^-?(0|[1-9]\d{0,18})(\.\d{1,20})?([eE][-+]?\d\d?)?$)", Reading::kNarrow,
                         work);
  }
  const Speller speller(*this);
  Automaton result;
  StateNumbers<Progress> states;
  states.of({});
  for (size_t i = 0; i < states.size(); ++i) {
    check_state_count(i);
    work.spend(40);
    Automaton::State state{.accepts = speller.accepts(states[i])};
    for (const uint8_t next : std::string_view("-.0123456789")) {
      const std::optional<Progress> to = speller.after(states[i], static_cast<char>(next));
      if (to) state.add({next, next}, states.of(*to));
    }
    result.states.push_back(std::move(state));
  }
  result.trim();
  return result;
}

}  // namespace onebit::grammar
