// Jinja's tests, as in `value is defined`.

#include "jinja/builtins.h"
#include "jinja/operators.h"
#include "jinja/print.h"

namespace onebit::jinja {
namespace {

using Self = const Value&;
using Args = const Arguments&;

template <Kind... kKinds>
Value is_kind(Self self, Args) {
  return Value::boolean((self.is(kKinds) || ...));
}

template <Operator kOperator>
Value compares(Self self, Args a) {
  return Value::boolean(compare(kOperator, self, a[0]));
}

template <Case kWanted>
Value is_in_case(Self self, Args) {
  return Value::boolean(is_all_in_case(to_string(self).bytes(), kWanted));
}

Value leaves(Self self, const Value& divisor, int64_t remainder) {
  return Value::boolean(
      equal(compute(Operator::kModulo, self, divisor), Value::integer(remainder)));
}

Value is_iterable(Self self, Args) {
  return Value::boolean(self.is_string() || self.is_sequence() || self.is(Kind::kDict) ||
                        self.is(Kind::kUndefined) || self.is(Kind::kLoop));
}

Value is_same_as(Self self, Args a) {
  if (self.kind() != a[0].kind()) return Value::boolean(false);
  const bool small = self.is(Kind::kInt) && self.as_integer() >= -5 && self.as_integer() <= 256;
  const bool by_value = self.kind() >= Kind::kInt && self.kind() <= Kind::kString && !small;
  if (self.is(Kind::kUndefined) || (by_value && equal(self, a[0]))) {
    unsupported("'sameas' of equal strings, large numbers or undefined values");
  }
  return Value::boolean(self.is_same_object(a[0]));
}

constexpr Builtin kTests[] = {
    {"defined", "", 0, [](Self s, Args) { return Value::boolean(!s.is(Kind::kUndefined)); }},
    {"undefined", "", 0, is_kind<Kind::kUndefined>},
    {"none", "", 0, is_kind<Kind::kNone>},
    {"boolean", "", 0, is_kind<Kind::kBool>},
    {"true", "", 0, [](Self s, Args) { return Value::boolean(s.is(Kind::kBool) && is_true(s)); }},
    {"false", "", 0, [](Self s, Args) { return Value::boolean(s.is(Kind::kBool) && !is_true(s)); }},
    {"integer", "", 0, is_kind<Kind::kInt, Kind::kHugeInt>},
    {"float", "", 0, is_kind<Kind::kFloat>},
    {"number", "", 0, is_kind<Kind::kBool, Kind::kInt, Kind::kHugeInt, Kind::kFloat>},
    {"string", "", 0, is_kind<Kind::kString>},
    {"mapping", "", 0, is_kind<Kind::kDict>},
    {"sequence", "", 0,
     is_kind<Kind::kString, Kind::kList, Kind::kTuple, Kind::kRange, Kind::kDict,
             Kind::kUndefined>},
    {"iterable", "", 0, is_iterable},
    {"callable", "", 0, is_kind<Kind::kFunction, Kind::kLoop, Kind::kUndefined>},
    {"escaped", "", 0, [](Self s, Args) { return Value::boolean(s.is_markup()); }},
    {"lower", "", 0, is_in_case<Case::kLower>},
    {"upper", "", 0, is_in_case<Case::kUpper>},
    {"odd", "", 0, [](Self s, Args) { return leaves(s, Value::integer(2), 1); }},
    {"even", "", 0, [](Self s, Args) { return leaves(s, Value::integer(2), 0); }},
    {"divisibleby", "num", 1, [](Self s, Args a) { return leaves(s, a[0], 0); }},
    {"filter", "", 0,
     [](Self s, Args) {
       return Value::boolean(s.is_string() && find_filter(s.bytes()) != nullptr);
     }},
    {"test", "", 0,
     [](Self s, Args) { return Value::boolean(s.is_string() && find_test(s.bytes()) != nullptr); }},
    {"sameas", "other", 1, is_same_as},
    {"in", "seq", 1, compares<Operator::kIn>},
    {"==", "_", 1, compares<Operator::kEqual>},
    {"eq", "_", 1, compares<Operator::kEqual>},
    {"equalto", "_", 1, compares<Operator::kEqual>},
    {"!=", "_", 1, compares<Operator::kNotEqual>},
    {"ne", "_", 1, compares<Operator::kNotEqual>},
    {"<", "_", 1, compares<Operator::kLess>},
    {"lt", "_", 1, compares<Operator::kLess>},
    {"lessthan", "_", 1, compares<Operator::kLess>},
    {"<=", "_", 1, compares<Operator::kLessOrEqual>},
    {"le", "_", 1, compares<Operator::kLessOrEqual>},
    {">", "_", 1, compares<Operator::kGreater>},
    {"gt", "_", 1, compares<Operator::kGreater>},
    {"greaterthan", "_", 1, compares<Operator::kGreater>},
    {">=", "_", 1, compares<Operator::kGreaterOrEqual>},
    {"ge", "_", 1, compares<Operator::kGreaterOrEqual>},
};

}  // namespace

const Builtin* find_test(std::string_view name) { return find_builtin(kTests, name); }

}  // namespace onebit::jinja
