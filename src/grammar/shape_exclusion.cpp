// What `not`, `oneOf` and `if` need: to narrow a shape until none of its values satisfies some
// schema.

#include <algorithm>
#include <utility>

#include "grammar/shapes.h"

namespace onebit::grammar {
namespace {

constexpr size_t kKeptWays = 24;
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
  document_.work().spend(shapes.size() + key.size() / 4);
  const auto is_it = [&](const Json* other) {
    document_.work().spend(4);
    return value.type == Json::kString ? other->text == value.text : canonical(*other) == key;
  };
  return std::any_of(shapes.begin(), shapes.end(), [&](const Shape& shape) {
    return shape.type == value.type &&
           (!shape.values || std::any_of(shape.values->begin(), shape.values->end(), is_it)) &&
           fits(value, shape);
  });
}

bool ShapeSolver::fits_string(std::string_view text, const Shape& shape) {
  document_.work().spend(text.size() * (1 + shape.patterns.size()) / 4 + shape.not_texts.size());
  for (const auto& [schema, negated] : shape.patterns) {
    const std::string& pattern = schema->find("pattern")->text;
    if (document_.pattern(*schema, "pattern", pattern, Reading::kNarrow).language.matches(text) ==
        negated)
      return false;
  }
  return within(decode_utf8(text).size(), shape.size) && !has(shape.not_texts, text);
}

bool ShapeSolver::fits_array(const Json& value, const Shape& shape) {
  for (uint32_t i = 0; i < value.items.size(); ++i) {
    if (!matches(value.items[i], item(shape, i))) return false;
  }
  for (const Json* part : shape.parts) {
    if (const Json* unique = part->find("uniqueItems"); unique != nullptr && unique->truth) {
      std::set<std::string> seen;
      document_.work().spend(8 * value.items.size());
      for (const Json& each : value.items) seen.insert(canonical(each));
      if (seen.size() < value.items.size()) return false;
    }
    if (const Json* wanted = part->find("contains")) {
      const uint32_t least = count(*part, "minContains");
      const auto is_wanted = [&](const Json& each) { return matches(each, {{wanted}}); };
      if (std::cmp_less(std::ranges::count_if(value.items, is_wanted),
                        least == kUnbounded ? 1 : least)) {
        return false;
      }
    }
  }
  return within(value.items.size(), shape.size);
}

bool ShapeSolver::allows_key(const Shape& shape, std::string_view key) {
  document_.work().spend(shape.parts.size());
  return !shape.forbidden.contains(key) &&
         std::all_of(shape.parts.begin(), shape.parts.end(), [&](const Json* part) {
           const Json* names = part->find("propertyNames");
           return names == nullptr ||
                  matches({.type = Json::kString, .text = std::string(key)}, {{names}});
         });
}

// All but the shape's type and values.
bool ShapeSolver::fits(const Json& value, const Shape& shape) {
  document_.work().spend(4 + shape.required.size());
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

// True is a proof that no value has the shape; false proves nothing. It looks `levels` deep.
bool ShapeSolver::is_impossible(const Shape& shape, int levels) {
  document_.work().spend(1 + shape.required.size());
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

// Whether some value seems to satisfy them. It only keeps hopeless ways from crowding out the
// others.
bool ShapeSolver::is_hopeful(const Conditions& conditions) {
  if (lookahead_ == kMaxLookahead) return true;
  ++lookahead_;
  const bool hopeful = !solve(conditions).empty();
  --lookahead_;
  return hopeful;
}

void ShapeSolver::avoid_values(const Shape& shape, const std::vector<const Json*>& values,
                               Shapes& ways) {
  if (shape.type == Json::kString) {
    Shape& way = ways.emplace_back(copy(shape));
    for (const Json* value : values) way.not_texts.emplace_back(value->text);
  }
  if (shape.type != Json::kNumber) return;
  std::vector<Decimal> points;
  points.reserve(values.size());
  for (const Json* value : values) points.push_back(Decimal::parse(value->text));
  std::sort(points.begin(), points.end(),
            [](const Decimal& a, const Decimal& b) { return compare(a, b) < 0; });
  for (size_t i = points.size() + 1; i-- > 0;) {
    const size_t gap = (i + 1) % (points.size() + 1);  // the two open ends first
    Shape& way = ways.emplace_back(copy(shape));
    if (gap > 0) way.numbers.at_least({points[gap - 1], true});
    if (gap < points.size()) way.numbers.at_most({points[gap], true});
  }
}

void ShapeSolver::avoid_items(const Shape& shape, const Shape& other, Shapes& ways) {
  const uint32_t last = std::max(distinct_items(shape), distinct_items(other));
  for (uint32_t index = 0; index <= last && ways.size() < kKeptWays; ++index) {
    const Conditions own = item(shape, index);
    for (const Condition& condition : item(other, index)) {
      if (has(own, condition)) continue;
      Shape way = copy(shape);
      way.size.first = std::max(way.size.first, index + 1);
      way.item_conditions.emplace_back(index, Condition{condition.schema, !condition.negated});
      if (is_hopeful(item(way, index))) ways.push_back(std::move(way));
    }
  }
}

void ShapeSolver::avoid_members(const Shape& shape, const Shape& other, Shapes& ways) {
  const std::vector<std::string_view> keys = declared_keys(shape);
  const std::set<std::string_view> declared(keys.begin(), keys.end());
  for (const std::string_view key : other.required) {
    if (shape.required.contains(key)) continue;
    const bool costs_nothing = !declared.contains(key) || shape.forbidden.contains(key);
    if (costs_nothing) ways.clear();
    ways.emplace_back(copy(shape)).forbidden.insert(key);
    if (costs_nothing) return;
  }
  for (const std::string_view key : other.forbidden) {
    if (!shape.forbidden.contains(key)) ways.emplace_back(copy(shape)).required.insert(key);
  }
  const auto spoil = [&](std::string_view key) {
    const Conditions own = member(shape, key);
    for (const Condition& condition : member(other, key)) {
      if (has(own, condition) || shape.forbidden.contains(key) || ways.size() >= kKeptWays)
        continue;
      Shape way = copy(shape);
      way.required.insert(key);
      way.member_conditions.emplace_back(key, Condition{condition.schema, !condition.negated});
      if (is_hopeful(member(way, key))) ways.push_back(std::move(way));
    }
  };
  for (const std::string_view key : keys) spoil(key);
  if (!ways.empty()) return;
  for (const std::string_view key :
       declared_keys(other)) {  // a key that the shape does not know is the last resort
    if (!declared.contains(key)) spoil(key);
  }
}

// Parts of `shape` that have no value in common with `other`: each breaks one of its demands.
Shapes ShapeSolver::avoid(const Shape& shape, const Shape& other) {
  Shapes ways;
  const auto way = [&]() -> Shape& { return ways.emplace_back(copy(shape)); };
  if (other.values) avoid_values(shape, *other.values, ways);
  if (other.size.first > shape.size.first)
    way().size.last = std::min(shape.size.last, other.size.first - 1);
  if (other.size.last < shape.size.last)
    way().size.first = std::max(shape.size.first, other.size.last + 1);
  const NumberSet& numbers = other.numbers;
  if (numbers.low && numbers.low != shape.numbers.low) {
    way().numbers.at_most({numbers.low->value, !numbers.low->exclusive});
  }
  if (numbers.high && numbers.high != shape.numbers.high) {
    way().numbers.at_least({numbers.high->value, !numbers.high->exclusive});
  }
  if (numbers.form == NumberSet::kInteger) way().numbers.restrict_to(NumberSet::kNotInteger);
  for (const Condition& pattern : other.patterns) {
    if (!has(shape.patterns, pattern)) way().patterns.push_back({pattern.schema, !pattern.negated});
  }
  for (const Json* excluded : other.excluded) {
    for (Shape& inside : apply(*excluded, {copy(shape)})) append(ways, settle(std::move(inside)));
  }
  if (shape.type == Json::kArray) avoid_items(shape, other, ways);
  if (shape.type == Json::kObject) avoid_members(shape, other, ways);
  std::erase_if(ways, [&](const Shape& each) { return is_impossible(each, 0); });
  return ways;
}

Shapes ShapeSolver::settle(Shape shape) {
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
    for (size_t i = 0; i < shapes.size() && kept.size() < kKeptWays; ++i) {
      const Shapes overlaps = apply(*schema, {copy(shapes[i])});
      Shapes ways = {std::move(shapes[i])};
      for (const Shape& overlap : overlaps) {
        if (ways.empty() || is_impossible(overlap, kProofLevels)) continue;
        Shapes narrower;
        for (size_t j = 0; j < ways.size() && narrower.size() < kKeptWays; ++j) {
          if (ways[j].values) {
            ways[j].excluded.push_back(schema);
            append(narrower, settle(std::move(ways[j])));
          } else {
            append(narrower, avoid(ways[j], overlap));
          }
        }
        ways = std::move(narrower);
      }
      append(kept, std::move(ways));
    }
    shapes = std::move(kept);
  }
  return shapes;
}

const Shapes& ShapeSolver::solve(const Conditions& conditions) {
  document_.work().spend(4 + conditions.size());
  if (const auto found = solved_.find(conditions); found != solved_.end()) return found->second;
  Shapes shapes;
  for (const Shape& shape : expand(conditions)) append(shapes, settle(copy(shape)));
  return keep(solved_, conditions, std::move(shapes));
}

}  // namespace onebit::grammar
