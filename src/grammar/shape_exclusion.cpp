// Negation for JSON Schema's `not`, `oneOf` and `if`: narrows a Shape (one JSON type with flat
// constraints) until none of its values satisfies an excluded schema. It also validates constants
// (enum and const) against shapes.

#include <algorithm>
#include <utility>

#include "grammar/shapes.h"

namespace onebit::grammar {
namespace {

constexpr size_t kMaxAlternatives = 24;
constexpr int kProofLevels = 3;
constexpr int kMaxLookahead = 3;

bool within(size_t size, Range range) { return size >= range.first && size <= range.last; }

template <class T>
bool has(const std::vector<T>& items, const T& item) {
  return std::find(items.begin(), items.end(), item) != items.end();
}

}  // namespace

bool ShapeSolver::matches(const Json& value, const Conditions& conditions) {
  const Depth depth(*this);
  const Shapes& shapes = expand(conditions);
  const std::string key = canonical(value);
  document_.steps().spend(shapes.size() + key.size() / 4);
  const auto is_it = [&](const Json* other) {
    document_.steps().spend(4);
    return value.type == Json::kString ? other->text == value.text : canonical(*other) == key;
  };
  return std::any_of(shapes.begin(), shapes.end(), [&](const Shape& shape) {
    return shape.type == value.type &&
           (!shape.values || std::any_of(shape.values->begin(), shape.values->end(), is_it)) &&
           fits(value, shape);
  });
}

bool ShapeSolver::fits_string(std::string_view text, const Shape& shape) {
  document_.steps().spend(text.size() * (1 + shape.patterns.size()) / 4 +
                          shape.excluded_texts.size());
  for (const auto& [schema, negated] : shape.patterns) {
    const std::string& pattern = schema->find("pattern")->text;
    if (document_.pattern(*schema, "pattern", pattern, RegexDialect::kBoth)
            .language.matches(text) == negated)
      return false;
  }
  return within(decode_utf8(text).size(), shape.size) && !has(shape.excluded_texts, text);
}

bool ShapeSolver::fits_array(const Json& value, const Shape& shape) {
  for (uint32_t i = 0; i < value.items.size(); ++i) {
    if (!matches(value.items[i], item(shape, i))) return false;
  }
  for (const Json* part : shape.parts) {
    if (const Json* unique = part->find("uniqueItems"); unique != nullptr && unique->truth) {
      std::set<std::string> seen;
      document_.steps().spend(8 * value.items.size());
      for (const Json& each : value.items) seen.insert(canonical(each));
      if (seen.size() < value.items.size()) return false;
    }
    if (const Json* wanted = part->find("contains")) {
      const uint32_t min = count(*part, "minContains");
      const auto is_wanted = [&](const Json& each) { return matches(each, {{wanted}}); };
      if (std::cmp_less(std::ranges::count_if(value.items, is_wanted),
                        min == kUnbounded ? 1 : min)) {
        return false;
      }
    }
  }
  return within(value.items.size(), shape.size);
}

bool ShapeSolver::allows_key(const Shape& shape, std::string_view key) {
  document_.steps().spend(shape.parts.size());
  return !shape.forbidden.contains(key) &&
         std::all_of(shape.parts.begin(), shape.parts.end(), [&](const Json* part) {
           const Json* names = part->find("propertyNames");
           return names == nullptr ||
                  matches({.type = Json::kString, .text = std::string(key)}, {{names}});
         });
}

// Whether `value` meets every constraint of `shape` other than its type and its `values`.
bool ShapeSolver::fits(const Json& value, const Shape& shape) {
  document_.steps().spend(4 + shape.required.size());
  if (value.type == Json::kNumber && !shape.numbers.contains(Decimal::parse(value.text)))
    return false;
  if (value.type == Json::kString && !fits_string(value.text, shape)) return false;
  if (value.type == Json::kArray && !fits_array(value, shape)) return false;
  if (value.type == Json::kObject) {
    for (size_t i = 0; i < value.keys.size(); ++i) {
      if (!allows_key(shape, value.keys[i]) ||
          !matches(value.items[i], member(shape, value.keys[i])))
        return false;
    }
    for (const std::string_view key : shape.required) {
      if (value.find(key) == nullptr) return false;
    }
    if (!within(value.keys.size(), shape.size)) return false;
  }
  return std::none_of(shape.excluded.begin(), shape.excluded.end(),
                      [&](const Json* other) { return matches(value, {{other}}); });
}

// Returns true only if no value can have the shape. False is inconclusive. It looks `levels` deep
// into items and members.
bool ShapeSolver::is_impossible(const Shape& shape, int levels) {
  document_.steps().spend(1 + shape.required.size());
  if (shape.size.first > shape.size.last || shape.required.size() > shape.size.last) return true;
  if (shape.numbers.is_surely_empty()) return true;
  for (const std::string_view key : shape.required) {
    if (shape.forbidden.contains(key)) return true;
  }
  if (levels == 0) return false;
  if (shape.values) {
    return std::none_of(shape.values->begin(), shape.values->end(),
                        [&](const Json* v) { return fits(*v, shape); });
  }
  const auto is_empty = [&](const Conditions& conditions) {
    const Shapes& shapes = expand(conditions);
    return std::all_of(shapes.begin(), shapes.end(),
                       [&](const Shape& each) { return is_impossible(each, levels - 1); });
  };
  if (shape.type == Json::kArray) return shape.size.first > 0 && is_empty(item(shape, 0));
  return std::any_of(shape.required.begin(), shape.required.end(),
                     [&](std::string_view key) { return is_empty(member(shape, key)); });
}

// A depth-limited check that some value satisfies `conditions`. It only keeps shapes with no values
// from taking up the kMaxAlternatives places of a negation, so a wrong `true` is harmless.
bool ShapeSolver::seems_satisfiable(const Conditions& conditions) {
  if (lookahead_ == kMaxLookahead) return true;
  ++lookahead_;
  const bool hopeful = !solve(conditions).empty();
  --lookahead_;
  return hopeful;
}

void ShapeSolver::subtract_values(const Shape& shape, const std::vector<const Json*>& values,
                                  Shapes& alternatives) {
  if (shape.type == Json::kString) {
    Shape& alternative = alternatives.emplace_back(copy(shape));
    for (const Json* value : values) alternative.excluded_texts.emplace_back(value->text);
  }
  if (shape.type != Json::kNumber) return;
  std::vector<Decimal> points;
  points.reserve(values.size());
  for (const Json* value : values) points.push_back(Decimal::parse(value->text));
  std::sort(points.begin(), points.end(),
            [](const Decimal& a, const Decimal& b) { return compare(a, b) < 0; });
  for (size_t i = points.size() + 1; i-- > 0;) {
    // The interval between points[gap - 1] and points[gap]. The two unbounded ones come first.
    const size_t gap = i == points.size() ? 0 : i + 1;
    Shape& alternative = alternatives.emplace_back(copy(shape));
    if (gap > 0) alternative.numbers.at_least({points[gap - 1], true});
    if (gap < points.size()) alternative.numbers.at_most({points[gap], true});
  }
}

void ShapeSolver::subtract_items(const Shape& shape, const Shape& other, Shapes& alternatives) {
  const uint32_t last = std::max(prefix_length(shape), prefix_length(other));
  for (uint32_t index = 0; index <= last && alternatives.size() < kMaxAlternatives; ++index) {
    const Conditions own = item(shape, index);
    for (const Condition& condition : item(other, index)) {
      if (has(own, condition)) continue;
      Shape alternative = copy(shape);
      alternative.size.first = std::max(alternative.size.first, index + 1);
      alternative.item_conditions.emplace_back(index,
                                               Condition{condition.schema, !condition.negated});
      if (seems_satisfiable(item(alternative, index)))
        alternatives.push_back(std::move(alternative));
    }
  }
}

void ShapeSolver::subtract_members(const Shape& shape, const Shape& other, Shapes& alternatives) {
  const std::vector<std::string_view> keys = declared_keys(shape);
  const std::set<std::string_view> declared(keys.begin(), keys.end());
  for (const std::string_view key : other.required) {
    if (shape.required.contains(key)) continue;
    const bool costs_nothing = !declared.contains(key) || shape.forbidden.contains(key);
    if (costs_nothing) alternatives.clear();
    alternatives.emplace_back(copy(shape)).forbidden.insert(key);
    if (costs_nothing) return;
  }
  for (const std::string_view key : other.forbidden) {
    if (!shape.forbidden.contains(key)) alternatives.emplace_back(copy(shape)).required.insert(key);
  }
  const auto violate = [&](std::string_view key) {
    const Conditions own = member(shape, key);
    for (const Condition& condition : member(other, key)) {
      if (has(own, condition) || shape.forbidden.contains(key) ||
          alternatives.size() >= kMaxAlternatives)
        continue;
      Shape alternative = copy(shape);
      alternative.required.insert(key);
      alternative.member_conditions.emplace_back(key,
                                                 Condition{condition.schema, !condition.negated});
      if (seems_satisfiable(member(alternative, key)))
        alternatives.push_back(std::move(alternative));
    }
  };
  for (const std::string_view key : keys) violate(key);
  if (!alternatives.empty()) return;
  for (const std::string_view key :
       declared_keys(other)) {  // as a last resort, require an undeclared key
    if (!declared.contains(key)) violate(key);
  }
}

// Returns subsets of `shape` that share no value with `other`. Each violates one of the constraints
// of `other`.
Shapes ShapeSolver::subtract(const Shape& shape, const Shape& other) {
  Shapes alternatives;
  const auto alternative = [&]() -> Shape& { return alternatives.emplace_back(copy(shape)); };
  if (other.values) subtract_values(shape, *other.values, alternatives);
  if (other.size.first > shape.size.first)
    alternative().size.last = std::min(shape.size.last, other.size.first - 1);
  if (other.size.last < shape.size.last)
    alternative().size.first = std::max(shape.size.first, other.size.last + 1);
  const NumberSet& numbers = other.numbers;
  if (numbers.low && numbers.low != shape.numbers.low) {
    alternative().numbers.at_most({numbers.low->value, !numbers.low->exclusive});
  }
  if (numbers.high && numbers.high != shape.numbers.high) {
    alternative().numbers.at_least({numbers.high->value, !numbers.high->exclusive});
  }
  if (numbers.form == NumberSet::kInteger)
    alternative().numbers.restrict_to(NumberSet::kNotInteger);
  for (const Condition& pattern : other.patterns) {
    if (!has(shape.patterns, pattern))
      alternative().patterns.push_back({pattern.schema, !pattern.negated});
  }
  for (const Json* excluded : other.excluded) {
    for (Shape& inside : apply(*excluded, {copy(shape)}))
      append(alternatives, resolve_exclusions(std::move(inside)));
  }
  if (shape.type == Json::kArray) subtract_items(shape, other, alternatives);
  if (shape.type == Json::kObject) subtract_members(shape, other, alternatives);
  std::erase_if(alternatives, [&](const Shape& each) { return is_impossible(each, 0); });
  return alternatives;
}

// Replaces `shape` with subsets of it that satisfy none of its `excluded` schemas.
Shapes ShapeSolver::resolve_exclusions(Shape shape) {
  const Depth depth(*this);
  if (shape.values) {
    std::erase_if(*shape.values, [&](const Json* value) { return !fits(*value, shape); });
    shape.excluded.clear();
    return shape.values->empty() ? Shapes() : Shapes{std::move(shape)};
  }
  const std::vector<const Json*> excluded = std::move(shape.excluded);
  shape.excluded = {};
  Shapes shapes = {std::move(shape)};
  for (const Json* schema : excluded) {
    Shapes kept;
    for (size_t i = 0; i < shapes.size() && kept.size() < kMaxAlternatives; ++i) {
      const Shapes overlaps = apply(*schema, {copy(shapes[i])});
      Shapes alternatives = {std::move(shapes[i])};
      for (const Shape& overlap : overlaps) {
        if (alternatives.empty() || is_impossible(overlap, kProofLevels)) continue;
        Shapes narrower;
        for (size_t j = 0; j < alternatives.size() && narrower.size() < kMaxAlternatives; ++j) {
          if (alternatives[j].values) {
            alternatives[j].excluded.push_back(schema);
            append(narrower, resolve_exclusions(std::move(alternatives[j])));
          } else {
            append(narrower, subtract(alternatives[j], overlap));
          }
        }
        alternatives = std::move(narrower);
      }
      append(kept, std::move(alternatives));
    }
    shapes = std::move(kept);
  }
  return shapes;
}

const Shapes& ShapeSolver::solve(const Conditions& conditions) {
  document_.steps().spend(4 + conditions.size());
  if (const auto found = solved_.find(conditions); found != solved_.end()) return found->second;
  Shapes shapes;
  for (const Shape& shape : expand(conditions)) append(shapes, resolve_exclusions(copy(shape)));
  return keep(solved_, conditions, std::move(shapes));
}

}  // namespace onebit::grammar
