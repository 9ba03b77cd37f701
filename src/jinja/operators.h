#pragma once

#include "jinja/value.h"

namespace onebit::jinja {

enum class Operator : uint8_t {
  kAdd,
  kSubtract,
  kMultiply,
  kDivide,
  kFloorDivide,
  kModulo,
  kPower,
  kConcatenate,
  kEqual,  // from here on, comparisons
  kNotEqual,
  kLess,
  kLessOrEqual,
  kGreater,
  kGreaterOrEqual,
  kIn,
  kNotIn,
};

Value compute(Operator op, const Value& a, const Value& b);
bool compare(Operator op, const Value& a, const Value& b);
// a < b, but throws for a NaN, which has no place in an order.
bool sorts_before(const Value& a, const Value& b);
Value negate(const Value& value);

// a.name tries a method before an item, and a[key] an item before a method. Both give undefined
// where there is none.
Value get_attribute(const Value& object, const Value& name);
Value get_item(const Value& object, const Value& key);
Value get_slice(const Value& object, const Value& start, const Value& stop, const Value& step);

}  // namespace onebit::jinja
