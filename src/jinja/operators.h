#pragma once

// Python's operators, attribute access and indexing on template values.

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
  kEqual,  // this and all below are comparisons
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
// Returns a < b for sorting. Throws for NaN, which cannot be ordered.
bool sorts_before(const Value& a, const Value& b);
Value negate(const Value& value);

// As in Jinja2, a.name looks for a method before an item, and a[key] for an item before a method.
// Both return undefined if there is neither.
Value get_attribute(const Value& object, const Value& name);
Value get_item(const Value& object, const Value& key);
Value get_slice(const Value& object, const Value& start, const Value& stop, const Value& step);

}  // namespace onebit::jinja
