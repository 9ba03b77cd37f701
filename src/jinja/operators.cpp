#include "jinja/operators.h"

#include <algorithm>
#include <cmath>

#include "jinja/builtins.h"
#include "jinja/print.h"

namespace onebit::jinja {
namespace {

[[noreturn]] void mismatch(Operator op, const Value& a, const Value& b) {
  static constexpr std::string_view kSigns[] = {"+",  "-",  "*", "/",  "//", "%",  "**", "~",
                                                "==", "!=", "<", "<=", ">",  ">=", "in", "not in"};
  for (const Value* value : {&a, &b}) {
    if (value->is(Kind::kUndefined) || value->is(Kind::kHugeInt)) wrong_type("an operand", *value);
  }
  reject("cannot compute {} {} {}", type_name(a), kSigns[static_cast<size_t>(op)], type_name(b));
}

Value compute_reals(Operator op, double a, double b) {
  if (op == Operator::kAdd) return Value::real(a + b);
  if (op == Operator::kSubtract) return Value::real(a - b);
  if (op == Operator::kMultiply) return Value::real(a * b);
  if (op == Operator::kPower) {
    const double power = std::pow(a, b);
    if (std::isfinite(a) && std::isfinite(b) && !std::isfinite(power))
      reject("the power is no finite real number");
    return Value::real(power);
  }
  if (b == 0) reject("division by zero");
  if (op == Operator::kDivide) return Value::real(a / b);
  // As in Python, the remainder has the divisor's sign.
  double remainder = std::fmod(a, b);
  double quotient = (a - remainder) / b;
  if (remainder != 0 && (remainder < 0) != (b < 0)) {
    remainder += b;
    quotient -= 1;
  }
  if (op == Operator::kModulo) return Value::real(std::copysign(remainder, b));
  return Value::real(quotient == 0 ? std::copysign(0.0, a / b) : std::round(quotient));
}

Value compute_integers(Operator op, int64_t a, int64_t b) {
  int64_t result = 1;
  bool overflow = false;
  if (op == Operator::kAdd) {
    overflow = __builtin_add_overflow(a, b, &result);
  } else if (op == Operator::kSubtract) {
    overflow = __builtin_sub_overflow(a, b, &result);
  } else if (op == Operator::kMultiply) {
    overflow = __builtin_mul_overflow(a, b, &result);
  } else if (op == Operator::kPower) {
    if (b > 64) b = 64 + b % 2;  // any base but -1, 0 or 1 overflows within 64 steps
    for (; b > 0 && !overflow; --b) overflow = __builtin_mul_overflow(result, a, &result);
  } else if (b == 0) {
    reject("division by zero");
  } else if (b == -1) {
    return op == Operator::kModulo ? Value::integer(0)
                                   : compute_integers(Operator::kSubtract, 0, a);
  } else {
    const int64_t borrow = a % b != 0 && (a < 0) != (b < 0) ? 1 : 0;
    result = op == Operator::kModulo ? a % b + borrow * b : a / b - borrow;
  }
  if (overflow) unsupported("computing with an integer of more than 63 bits");
  return Value::integer(result);
}

bool is_list_or_tuple(const Value& value) {
  return value.is(Kind::kList) || value.is(Kind::kTuple);
}

Value repeat(const Value& value, int64_t count) {
  const size_t size = value.is_string() ? value.bytes().size() : value.items().size();
  if (size == 0 || count < 0) count = 0;
  const size_t limit = value.is_string() ? kMaxStringBytes : kMaxItems;
  if (count > 0 && static_cast<uint64_t>(count) > limit / size) {
    reject("the repeated {} is longer than the limit of {}", type_name(value), limit);
  }
  if (value.is_string()) {
    Text text;
    text.reserve(size * count);
    for (int64_t i = 0; i < count; ++i) text.append(value.text());
    return Value::string(std::move(text)).with_markup(value.is_markup());
  }
  Items items;
  items.reserve(size * count);
  for (int64_t i = 0; i < count; ++i)
    items.insert(items.end(), value.items().begin(), value.items().end());
  return Value::sequence(std::move(items), value.kind());
}

Value add(const Value& a, const Value& b) {
  if (a.is_string() && b.is_string()) {
    if (a.is_markup() || b.is_markup())
      return escape_html(a).joined_with(escape_html(b).text()).with_markup(true);
    return a.joined_with(b.text());
  }
  if (!is_list_or_tuple(a) || a.kind() != b.kind()) mismatch(Operator::kAdd, a, b);
  Items items;
  items.reserve(a.items().size() + b.items().size());
  for (const Value* part : {&a, &b})
    items.insert(items.end(), part->items().begin(), part->items().end());
  return Value::sequence(std::move(items), a.kind());
}

bool contains(const Value& container, const Value& item) {
  if (container.is_string()) {
    if (!item.is_string()) mismatch(Operator::kIn, item, container);
    return find_text(container.bytes(), item.bytes()) != kNotFound;
  }
  if (container.is(Kind::kDict) || container.is(Kind::kKeys)) {
    if (!is_hashable(item)) mismatch(Operator::kIn, item, container);
    if (container.is(Kind::kDict)) return find_entry(container.entries(), item) != nullptr;
  }
  if (container.is(Kind::kUndefined)) return false;
  if (!container.is_sequence()) mismatch(Operator::kIn, item, container);
  auto& sequence = container.object<Sequence>();
  size_t from_start = 0;
  for (size_t& next = container.is(Kind::kGenerator) ? sequence.consumed : from_start;
       next < sequence.items.size();) {
    if (equal(sequence.items[next++], item)) return true;
  }
  return false;
}

template <class T>
bool in_order(Operator op, const T& a, const T& b) {
  if (op == Operator::kLess) return a < b;
  if (op == Operator::kLessOrEqual) return a <= b;
  return op == Operator::kGreater ? a > b : a >= b;
}

// Returns object[key], or kMissing if there is no such item.
Value find_item(const Value& object, const Value& key) {
  if (object.is(Kind::kDict)) {
    const Value* found = find_entry(object.entries(), key);
    return found != nullptr ? *found : Value();
  }
  if (!key.is_integer()) return {};
  const int64_t index = key.as_integer();
  if (object.is_string()) {
    const size_t at = locate_char(object.bytes(), index);
    return at == kNotFound ? Value() : object.substring(at, next_char(object.bytes(), at));
  }
  if (!object.is_indexed()) return {};
  const auto size = static_cast<int64_t>(object.items().size());
  return index < -size || index >= size ? Value()
                                        : object.items()[index < 0 ? index + size : index];
}

size_t string_bound(std::string_view text, const Value& index, size_t absent) {
  if (!index.is_given()) return absent;
  const size_t at = locate_char(text, index.as_integer());
  if (at != kNotFound) return at;
  return index.as_integer() < 0 ? 0 : text.size();
}

}  // namespace

Value compute(Operator op, const Value& a, const Value& b) {
  if (op == Operator::kConcatenate) return to_string(a).joined_with(to_string(b).text());
  if (a.is_integer() && b.is_integer() && op != Operator::kDivide &&
      (op != Operator::kPower || b.as_integer() >= 0)) {
    return compute_integers(op, a.as_integer(), b.as_integer());
  }
  if (a.is_number() && b.is_number()) return compute_reals(op, a.as_real(), b.as_real());
  if (op == Operator::kAdd) return add(a, b);
  if (op == Operator::kModulo && a.is_string()) return format_percent(a, b);
  if (op == Operator::kMultiply) {
    if ((a.is_string() || is_list_or_tuple(a)) && b.is_integer()) return repeat(a, b.as_integer());
    if ((b.is_string() || is_list_or_tuple(b)) && a.is_integer()) return repeat(b, a.as_integer());
  }
  mismatch(op, a, b);
}

bool compare(Operator op, const Value& a, const Value& b) {
  if (op == Operator::kEqual || op == Operator::kNotEqual)
    return equal(a, b) == (op == Operator::kEqual);
  if (op == Operator::kIn || op == Operator::kNotIn) return contains(b, a) == (op == Operator::kIn);
  spend();
  if (a.is_integer() && b.is_integer()) return in_order(op, a.as_integer(), b.as_integer());
  if (a.is_number() && b.is_number()) {
    if (a.as_real() == b.as_real() && !equal(a, b))
      unsupported("comparing a float with an integer above 2^53");
    return in_order(op, a.as_real(), b.as_real());
  }
  if (a.is_string() && b.is_string()) {
    spend_bytes(std::min(a.bytes().size(), b.bytes().size()));
    return in_order(op, a.bytes(), b.bytes());
  }
  if (!is_list_or_tuple(a) || a.kind() != b.kind()) mismatch(op, a, b);
  const auto [x, y] = std::ranges::mismatch(a.items(), b.items(), equal);
  if (x != a.items().end() && y != b.items().end()) return compare(op, *x, *y);
  return in_order(op, a.items().size(), b.items().size());
}

bool sorts_before(const Value& a, const Value& b) {
  if (compare(Operator::kLess, a, b)) return true;
  if (!compare(Operator::kGreaterOrEqual, a, b)) unsupported("sorting NaN");
  return false;
}

Value negate(const Value& value) {
  if (value.is_integer()) return compute_integers(Operator::kSubtract, 0, value.as_integer());
  return Value::real(-value.as_real());
}

Value get_attribute(const Value& object, const Value& name) {
  object.require_defined();
  Value found = find_attribute(object, name);
  if (found.is(Kind::kMissing)) found = find_item(object, name);
  return found.is(Kind::kMissing) ? Value::undefined(name) : found;
}

Value get_item(const Value& object, const Value& key) {
  object.require_defined();
  Value found = find_item(object, key);
  if (found.is(Kind::kMissing) && key.is_string()) found = find_attribute(object, key);
  return found.is(Kind::kMissing) ? Value::undefined(key) : found;
}

Value get_slice(const Value& object, const Value& start, const Value& stop, const Value& step) {
  if (!object.is_string() && !object.is_indexed())
    wrong_type("a string or a list to slice", object);
  const int64_t stride =
      std::clamp<int64_t>(step.is_given() ? step.as_integer() : 1, -INT32_MAX, INT32_MAX);
  if (stride == 0) reject("the step of a slice cannot be zero");
  if (object.is_string() && stride == 1) {
    const size_t begin = string_bound(object.bytes(), start, 0);
    return object.substring(
        begin, std::max(begin, string_bound(object.bytes(), stop, object.bytes().size())));
  }
  const Value all = iterate(object);
  const auto size = static_cast<int64_t>(all.items().size());
  const int64_t low = stride > 0 ? 0 : -1;
  const int64_t high = size + low;
  const auto bound = [&](const Value& index, int64_t absent) {
    if (!index.is_given()) return absent;
    return std::clamp(index.as_integer() + (index.as_integer() < 0 ? size : 0), low, high);
  };
  const int64_t end = bound(stop, stride > 0 ? high : low);
  Items items;
  for (int64_t i = bound(start, stride > 0 ? low : high); stride > 0 ? i < end : i > end;
       i += stride) {
    items.push_back(all.items()[i]);
  }
  if (!object.is_string()) return Value::sequence(std::move(items), object.kind());
  Text text;
  for (const Value& item : items) text.append(item.text());
  return Value::string(std::move(text)).with_markup(object.is_markup());
}

}  // namespace onebit::jinja
