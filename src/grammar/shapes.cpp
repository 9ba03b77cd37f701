#include "grammar/shapes.h"

#include <algorithm>
#include <array>

#include "base/fail.h"
#include "base/log.h"

namespace onebit::grammar {
namespace {

constexpr std::array<std::string_view, 6> kTypeNames = {"null",   "boolean", "number",
                                                        "string", "array",   "object"};
constexpr uint32_t kLargestCount = 1'000'000'000;

Shapes everything() {
  static const std::array<Json, 3> constants = {Json{}, Json{.type = Json::kBool, .truth = true},
                                                Json{.type = Json::kBool}};
  Shapes shapes(kTypeNames.size());
  for (size_t type = 0; type < shapes.size(); ++type)
    shapes[type].type = static_cast<Json::Type>(type);
  shapes[Json::kNull].values = {constants.data()};
  shapes[Json::kBool].values = {&constants[1], &constants[2]};
  return shapes;
}

bool has_any(const Json& schema, std::initializer_list<std::string_view> keywords) {
  return std::any_of(keywords.begin(), keywords.end(),
                     [&](auto keyword) { return schema.find(keyword) != nullptr; });
}

bool allows_all(const Json& schema) {
  return schema.type == Json::kBool ? schema.truth
                                    : schema.type == Json::kObject && schema.items.empty();
}

void add_unsupported(const Json& schema, std::initializer_list<std::string_view> keywords,
                     Shape& shape) {
  for (const std::string_view keyword : keywords) {
    const Json* value = schema.find(keyword);
    if (value != nullptr && !allows_all(*value))
      shape.unenforced.push_back({&schema, keyword, "it is not supported"});
  }
}

Conditions sorted(Conditions conditions) {
  std::erase_if(conditions,
                [](const Condition& each) { return !each.negated && allows_all(*each.schema); });
  std::sort(conditions.begin(), conditions.end());
  conditions.erase(std::unique(conditions.begin(), conditions.end()), conditions.end());
  return conditions;
}

// The schemas of an array's first items: `prefixItems`, or an `items` array in older drafts.
const Json* tuple_of(const Json& schema) {
  const Json* items = schema.find("items");
  return items != nullptr && items->type == Json::kArray ? items : schema.find("prefixItems");
}

}  // namespace

std::string canonical(const Json& value) {
  if (value.type == Json::kNumber) return Decimal::parse(value.text).text();
  if (value.type < Json::kArray) return dump(value);
  std::string text = value.type == Json::kArray ? "[" : "{";
  for (size_t i = 0; i < value.items.size(); ++i) {
    const size_t at = value.type == Json::kArray ? i : value.by_key[i];
    if (value.type == Json::kObject) text += '"' + escape_json(value.keys[at]) + '"';
    text += canonical(value.items[at]) + ",";
  }
  return text + "]";
}

ShapeSolver::Depth::Depth(ShapeSolver& solver) : solver_(solver) {
  solver.document_.steps().spend(10);
  if (solver.depth_ == kMaxSchemaDepth) {
    fail(ErrorCode::kBadInput,
         "its '$ref's go round in a circle, or it nests deeper than the limit of {}",
         kMaxSchemaDepth);
  }
  ++solver.depth_;
}

Shape ShapeSolver::copy(const Shape& shape) {
  document_.steps().spend(
      40 + 4 * (shape.required.size() + shape.forbidden.size() + shape.unenforced.size()) +
      shape.parts.size() + shape.excluded.size() + shape.member_conditions.size() +
      shape.item_conditions.size() + shape.patterns.size() + shape.formats.size() +
      shape.excluded_texts.size() + (shape.values ? shape.values->size() : 0));
  return shape;
}

Shapes ShapeSolver::copy(const Shapes& shapes) {
  Shapes result;
  result.reserve(shapes.size());
  for (const Shape& shape : shapes) result.push_back(copy(shape));
  return result;
}

void ShapeSolver::append(Shapes& shapes, Shapes more) {
  std::move(more.begin(), more.end(), std::back_inserter(shapes));
  if (shapes.size() <= kMaxShapes) return;
  fail(ErrorCode::kUnsupported,
       "its 'anyOf', 'oneOf', 'if' and dependencies make more than the limit of {} cases",
       kMaxShapes);
}

const Json* ShapeSolver::field(const Json& schema, std::string_view keyword, Json::Type type) {
  const Json* value = schema.find(keyword);
  if (value == nullptr || value->type == type) return value;
  document_.reject(schema, keyword, fmt::format("it must be of type {}", kTypeNames[type]));
}

// Reads a non-negative integer keyword, such as minItems. Returns kUnbounded if it is absent.
uint32_t ShapeSolver::count(const Json& schema, std::string_view keyword) {
  const Json* value = field(schema, keyword, Json::kNumber);
  if (value == nullptr) return kUnbounded;
  const Decimal number = Decimal::parse(value->text);
  if (number.negative || !number.fraction.empty())
    document_.reject(schema, keyword, "it must be a whole number from 0");
  return number.whole.size() > 9 ? kLargestCount : std::stoul(number.text());
}

void ShapeSolver::apply_size(const Json& schema, std::string_view noun, Shape& shape) {
  const uint32_t min = count(schema, "min" + std::string(noun));
  const uint32_t max = count(schema, "max" + std::string(noun));
  if (min != kUnbounded) shape.size.first = std::max(shape.size.first, min);
  if (max < kLargestCount)
    shape.size.last = std::min(shape.size.last, max);  // no context window reaches a larger limit
}

void ShapeSolver::apply_type(const Json& schema, const Json& type, Shapes& shapes) {
  std::array<bool, kTypeNames.size()> allowed{};
  bool integer = false;
  document_.steps().spend(type.items.size());
  for (const Json& name : type.type == Json::kArray ? std::span(type.items) : std::span(&type, 1)) {
    const size_t index =
        std::find(kTypeNames.begin(), kTypeNames.end(), name.text) - kTypeNames.begin();
    if (index < allowed.size()) {
      allowed[index] = true;
    } else if (name.text == "integer") {
      integer = true;
    } else {
      document_.reject(schema, "type", fmt::format("{} is no type", printable(dump(name))));
    }
  }
  std::erase_if(shapes, [&](const Shape& s) {
    return !allowed[s.type] && !(integer && s.type == Json::kNumber);
  });
  for (Shape& shape : shapes) {
    if (!allowed[shape.type]) shape.numbers.restrict_to(NumberSet::kInteger);
  }
}

void ShapeSolver::apply_values(const std::vector<const Json*>& values, Shapes& shapes) {
  const auto key_of = [&](const Json* value) {
    std::string key = canonical(*value);
    document_.steps().spend(8 + key.size() / 4);
    return key;
  };
  for (Shape& shape : shapes) {
    std::set<std::string> keys;
    std::vector<const Json*> own;
    document_.steps().spend(values.size());
    for (const Json* value : values) {
      if (value->type == shape.type && keys.insert(key_of(value)).second) own.push_back(value);
    }
    if (shape.values) {
      std::erase_if(*shape.values,
                    [&](const Json* value) { return !keys.contains(key_of(value)); });
    } else {
      shape.values = std::move(own);
    }
  }
  std::erase_if(shapes, [](const Shape& shape) { return shape.values->empty(); });
}

void ShapeSolver::apply_to_number(const Json& schema, Shape& shape) {
  for (const bool low : {true, false}) {
    const auto add = [&](const Json& number, bool exclusive) {
      const Bound bound{Decimal::parse(number.text), exclusive};
      low ? shape.numbers.at_least(bound) : shape.numbers.at_most(bound);
    };
    const std::string_view exclusive_keyword = low ? "exclusiveMinimum" : "exclusiveMaximum";
    // In JSON Schema draft 4, this keyword is a boolean that modifies minimum or maximum.
    const Json* exclusive = schema.find(exclusive_keyword);
    const bool is_flag = exclusive != nullptr && exclusive->type == Json::kBool;
    if (const Json* bound = field(schema, low ? "minimum" : "maximum", Json::kNumber)) {
      add(*bound, is_flag && exclusive->truth);
    }
    if (exclusive != nullptr && !is_flag)
      add(*field(schema, exclusive_keyword, Json::kNumber), true);
  }
  add_unsupported(schema, {"divisibleBy"}, shape);
  const Json* multiple = field(schema, "multipleOf", Json::kNumber);
  if (multiple == nullptr) return;
  const Decimal divisor = Decimal::parse(multiple->text);
  if (compare(divisor, {}) <= 0) document_.reject(schema, "multipleOf", "it must be above 0");
  if (!shape.numbers.multiple_of(divisor)) {
    shape.unenforced.push_back(
        {&schema, "multipleOf", fmt::format("its digits are past {}", NumberSet::kLargestStep)});
    return;
  }
  if (divisor.fraction.empty()) return;
  uint64_t fives = 1;
  for (size_t i = 0; i < divisor.fraction.size(); ++i) fives *= 5;
  if (std::stoull(divisor.fraction) % fives != 0) {
    shape.unenforced.push_back(
        {&schema, "multipleOf",
         "it holds in decimal, but validators divide in binary and may differ"});
  }
}

void ShapeSolver::apply_to_string(const Json& schema, Shape& shape) {
  apply_size(schema, "Length", shape);
  if (field(schema, "format", Json::kString) != nullptr) shape.formats.push_back(&schema);
  const Json* pattern = field(schema, "pattern", Json::kString);
  if (pattern == nullptr) return;
  const std::string& why =
      document_.pattern(schema, "pattern", pattern->text, RegexDialect::kBoth).unsupported;
  why.empty() ? shape.patterns.push_back({&schema})
              : shape.unenforced.push_back({&schema, "pattern", why});
}

void ShapeSolver::apply_to_array(const Json& schema, Shape& shape) {
  apply_size(schema, "Items", shape);
  field(schema, "prefixItems", Json::kArray);
  field(schema, "uniqueItems", Json::kBool);
  if (has_any(schema, {"items", "prefixItems", "uniqueItems", "contains"}))
    shape.parts.push_back(&schema);
  add_unsupported(schema, {"unevaluatedItems"}, shape);
  if (schema.find("contains") != nullptr) add_unsupported(schema, {"maxContains"}, shape);
}

void ShapeSolver::require(const Json& schema, std::string_view keyword, const Json& keys,
                          Shape& shape) {
  document_.steps().spend(4 * keys.items.size());
  for (const Json& key : keys.items) {
    if (key.type != Json::kString) document_.reject(schema, keyword, "it must list strings");
    shape.required.insert(key.text);
  }
}

void ShapeSolver::apply_to_object(const Json& schema, Shape& shape) {
  apply_size(schema, "Properties", shape);
  field(schema, "properties", Json::kObject);
  if (has_any(schema, {"properties", "patternProperties", "additionalProperties", "propertyNames",
                       "minProperties"})) {
    shape.parts.push_back(&schema);
  }
  const Json* required = schema.find("required");
  if (required != nullptr && required->type != Json::kBool) {
    require(schema, "required", *field(schema, "required", Json::kArray), shape);
  }
  if (const Json* patterns = field(schema, "patternProperties", Json::kObject)) {
    for (const std::string& pattern : patterns->keys) {
      const std::string& why =
          document_.pattern(schema, "patternProperties", pattern, RegexDialect::kEither)
              .unsupported;
      if (!why.empty()) shape.unenforced.push_back({&schema, "patternProperties", why});
    }
  }
  add_unsupported(schema, {"unevaluatedProperties"}, shape);
}

Shapes ShapeSolver::apply_dependency(const Json& schema, std::string_view key,
                                     const Json& dependency, Shapes shapes) {
  Shapes result;
  for (Shape& shape : shapes) {
    if (shape.type == Json::kObject && !shape.forbidden.contains(key)) {
      Shapes present = {copy(shape)};
      present[0].required.insert(key);
      if (dependency.type == Json::kArray) require(schema, "dependencies", dependency, present[0]);
      append(result, dependency.type == Json::kArray ? std::move(present)
                                                     : apply(dependency, std::move(present)));
      if (shape.required.contains(key)) continue;
      shape.forbidden.insert(key);
    }
    result.push_back(std::move(shape));
  }
  return result;
}

Shapes ShapeSolver::apply_combinations(const Json& schema, Shapes shapes) {
  const auto exclude = [&](Shapes& each, const Json& other) {
    document_.steps().spend(each.size());
    for (Shape& shape : each) shape.excluded.push_back(&other);
  };
  if (const Json* all = field(schema, "allOf", Json::kArray)) {
    for (const Json& part : all->items) shapes = apply(part, std::move(shapes));
  }
  for (const std::string_view keyword : {"anyOf", "oneOf"}) {
    const Json* branches = field(schema, keyword, Json::kArray);
    if (branches == nullptr) continue;
    Shapes result;
    for (const Json& branch : branches->items) {
      Shapes own = apply(branch, copy(shapes));
      for (size_t i = 0; keyword == "oneOf" && !own.empty() && i < branches->items.size(); ++i) {
        if (&branches->items[i] != &branch) exclude(own, branches->items[i]);
      }
      append(result, std::move(own));
    }
    shapes = std::move(result);
  }
  if (const Json* other = schema.find("not")) exclude(shapes, *other);
  if (const Json* condition = schema.find("if");
      condition != nullptr && has_any(schema, {"then", "else"})) {
    Shapes met = apply(*condition, copy(shapes));
    if (const Json* then = schema.find("then")) met = apply(*then, std::move(met));
    if (const Json* otherwise = schema.find("else")) shapes = apply(*otherwise, std::move(shapes));
    exclude(shapes, *condition);
    append(shapes, std::move(met));
  }
  for (const std::string_view keyword : {"dependencies", "dependentRequired", "dependentSchemas"}) {
    const Json* table = field(schema, keyword, Json::kObject);
    for (size_t i = 0; table != nullptr && !shapes.empty() && i < table->keys.size(); ++i) {
      document_.steps().spend(shapes.size());
      shapes = apply_dependency(schema, table->keys[i], table->items[i], std::move(shapes));
    }
  }
  return shapes;
}

Shapes ShapeSolver::apply(const Json& schema, Shapes shapes) {
  const Depth depth(*this);
  if (schema.type == Json::kBool || shapes.empty())
    return schema.truth ? std::move(shapes) : Shapes();
  if (schema.type != Json::kObject)
    document_.reject(schema, "", "it must be an object or a boolean");
  document_.steps().spend(20 * shapes.size());
  if (const Json* reference = schema.find("$ref")) {
    if (const Json* target = document_.resolve(schema, *reference)) {
      shapes = apply(*target, std::move(shapes));
    } else {
      for (Shape& shape : shapes)
        shape.unenforced.push_back({&schema, "$ref", "other documents are not fetched"});
    }
    if (document_.ref_stands_alone()) return shapes;
  }
  if (const Json* type = schema.find("type")) apply_type(schema, *type, shapes);
  if (const Json* value = schema.find("const")) apply_values({value}, shapes);
  if (const Json* list = field(schema, "enum", Json::kArray)) {
    std::vector<const Json*> values;
    values.reserve(list->items.size());
    for (const Json& value : list->items) values.push_back(&value);
    apply_values(values, shapes);
  }
  const Json* required = schema.find("required");
  for (Shape& shape : shapes) {
    if (shape.type == Json::kNumber) apply_to_number(schema, shape);
    if (shape.type == Json::kString) apply_to_string(schema, shape);
    if (shape.type == Json::kArray) apply_to_array(schema, shape);
    if (shape.type == Json::kObject) apply_to_object(schema, shape);
    add_unsupported(schema, {"$dynamicRef", "$recursiveRef", "disallow"}, shape);
    if (required != nullptr && required->truth)
      shape.unenforced.push_back({&schema, "required", "it must list properties"});
  }
  std::erase_if(shapes, [&](const Shape& shape) { return is_impossible(shape, 0); });
  return apply_combinations(schema, std::move(shapes));
}

const Shapes& ShapeSolver::expand(const Conditions& conditions) {
  document_.steps().spend(4 + conditions.size());
  if (const auto found = expanded_.find(conditions); found != expanded_.end()) return found->second;
  Shapes shapes = everything();
  for (const Condition& condition : conditions) {
    if (!condition.negated) shapes = apply(*condition.schema, std::move(shapes));
    for (size_t i = 0; condition.negated && i < shapes.size(); ++i)
      shapes[i].excluded.push_back(condition.schema);
  }
  return keep(expanded_, conditions, std::move(shapes));
}

const Shapes& ShapeSolver::keep(std::map<Conditions, Shapes>& table, const Conditions& conditions,
                                Shapes shapes) {
  document_.steps().spend(shapes.size() * sizeof(Shape) / 4);  // the step budget also bounds memory
  shapes.shrink_to_fit();
  return table.try_emplace(conditions, std::move(shapes)).first->second;
}

uint32_t ShapeSolver::prefix_length(const Shape& shape) {
  size_t size = 0;
  for (const Json* part : shape.parts) {
    if (const Json* tuple = tuple_of(*part)) size = std::max(size, tuple->items.size());
  }
  for (const auto& pair : shape.item_conditions) size = std::max<size_t>(size, pair.first + 1);
  return size;
}

Conditions ShapeSolver::item(const Shape& shape, uint32_t index) {
  document_.steps().spend(4 + 4 * shape.parts.size() + shape.item_conditions.size());
  Conditions conditions;
  for (const Json* part : shape.parts) {
    const Json* tuple = tuple_of(*part);
    const Json* rest = part->find("items");
    if (rest != nullptr && rest == tuple) rest = part->find("additionalItems");
    if (tuple != nullptr && index < tuple->items.size()) rest = &tuple->items[index];
    if (rest != nullptr) conditions.push_back({rest});
  }
  for (const auto& [at, condition] : shape.item_conditions) {
    if (at == index) conditions.push_back(condition);
  }
  return sorted(std::move(conditions));
}

Conditions ShapeSolver::member(const Shape& shape, std::string_view key) {
  document_.steps().spend(4 + 4 * shape.parts.size() + shape.member_conditions.size());
  Conditions conditions;
  for (const Json* part : shape.parts) {
    const size_t before = conditions.size();
    const Json* properties = part->find("properties");
    if (const Json* own = properties != nullptr ? properties->find(key) : nullptr)
      conditions.push_back({own});
    const Json* patterns = part->find("patternProperties");
    for (size_t i = 0; patterns != nullptr && i < patterns->keys.size(); ++i) {
      document_.steps().spend(key.size());
      if (document_.pattern(*part, "patternProperties", patterns->keys[i], RegexDialect::kEither)
              .language.matches(key)) {
        conditions.push_back({&patterns->items[i]});
      }
    }
    const Json* rest = part->find("additionalProperties");
    if (rest != nullptr && conditions.size() == before) conditions.push_back({rest});
  }
  for (const auto& [name, condition] : shape.member_conditions) {
    if (name == key) conditions.push_back(condition);
  }
  return sorted(std::move(conditions));
}

std::vector<std::string_view> ShapeSolver::declared_keys(const Shape& shape) {
  std::vector<std::string_view> keys;
  std::set<std::string_view> seen;
  const auto add = [&](std::string_view key) {
    document_.steps().spend(4);
    if (seen.insert(key).second) keys.push_back(key);
  };
  for (const Json* part : shape.parts) {
    const Json* properties = part->find("properties");
    for (size_t i = 0; properties != nullptr && i < properties->keys.size(); ++i)
      add(properties->keys[i]);
  }
  for (const std::string_view key : shape.required) add(key);
  return keys;
}

}  // namespace onebit::grammar
