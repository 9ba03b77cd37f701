#pragma once

// A schema as a union of shapes, each of one type, with no anyOf, allOf, oneOf, not, if or $ref
// left at its top. The schemas of items and members are worked out only when asked for, so
// recursion ends.

#include <map>
#include <optional>
#include <set>

#include "grammar/numbers.h"
#include "grammar/schema_document.h"

namespace onebit::grammar {

constexpr size_t kMaxShapes = 4096;
constexpr int kMaxSchemaDepth = 200;

// A schema that a value must satisfy, or must not.
struct Condition {
  const Json* schema = nullptr;
  bool negated = false;

  bool operator==(const Condition&) const = default;
  bool operator<(const Condition& other) const {
    return std::pair(schema->serial, negated) < std::pair(other.schema->serial, other.negated);
  }
};
using Conditions = std::vector<Condition>;  // all of them hold; sorted

// A keyword that is not enforced.
struct Gap {
  const Json* schema = nullptr;
  std::string_view keyword;
  std::string why;
};

struct Shape {
  Json::Type type = Json::kNull;
  std::optional<std::vector<const Json*>>
      values;                 // if set, only these; always set for null and booleans
  Range size{0, kUnbounded};  // characters, items or members
  NumberSet numbers;

  Conditions patterns;               // schemas whose `pattern` matches, or does not
  std::vector<const Json*> formats;  // schemas that have a `format`
  std::vector<std::string_view> not_texts;

  std::vector<const Json*> parts;  // schemas whose keywords say what the items or the members are
  std::vector<std::pair<uint32_t, Condition>> item_conditions;
  std::vector<std::pair<std::string_view, Condition>> member_conditions;
  std::set<std::string_view> required;
  std::set<std::string_view> forbidden;

  std::vector<const Json*> excluded;  // schemas that the value must not satisfy
  std::vector<Gap> gaps;
};
using Shapes = std::vector<Shape>;

// One text for all values that a schema takes as equal.
std::string canonical(const Json& value);

class ShapeSolver {
 public:
  explicit ShapeSolver(SchemaDocument& document) : document_(document) {}

  // Shapes with nothing `excluded` and only valid `values`. Every value of them satisfies the
  // conditions, but for the gaps. Where a condition is negated, some values that satisfy it may be
  // missing.
  const Shapes& solve(const Conditions& conditions);

  Conditions item(const Shape& shape, uint32_t index);
  Conditions member(const Shape& shape, std::string_view key);
  static uint32_t distinct_items(
      const Shape& shape);  // from this index on, all items have the same conditions
  std::vector<std::string_view> declared_keys(const Shape& shape);  // in the order of the schema
  bool allows_key(const Shape& shape, std::string_view key);
  uint32_t count(const Json& schema, std::string_view keyword);

 private:
  class Depth;

  // shapes.cpp: the exact meaning, in which gaps let everything through.
  const Shapes& expand(const Conditions& conditions);
  Shapes apply(const Json& schema, Shapes shapes);
  Shapes apply_combinations(const Json& schema, Shapes shapes);
  Shapes apply_dependency(const Json& schema, std::string_view key, const Json& dependency,
                          Shapes shapes);
  void apply_type(const Json& schema, const Json& type, Shapes& shapes);
  void apply_values(const std::vector<const Json*>& values, Shapes& shapes);
  void apply_to_number(const Json& schema, Shape& shape);
  void apply_to_string(const Json& schema, Shape& shape);
  void apply_to_array(const Json& schema, Shape& shape);
  void apply_to_object(const Json& schema, Shape& shape);
  void apply_size(const Json& schema, std::string_view noun, Shape& shape);
  void require(const Json& schema, std::string_view keyword, const Json& keys, Shape& shape);
  const Json* field(const Json& schema, std::string_view keyword, Json::Type type);
  const Shapes& keep(std::map<Conditions, Shapes>& table, const Conditions& conditions,
                     Shapes shapes);
  Shapes copy(const Shapes& shapes);
  Shape copy(const Shape& shape);
  static void append(Shapes& shapes, Shapes more);

  // shape_exclusion.cpp
  bool matches(const Json& value, const Conditions& conditions);
  bool fits(const Json& value, const Shape& shape);
  bool fits_string(std::string_view text, const Shape& shape);
  bool fits_array(const Json& value, const Shape& shape);
  bool is_impossible(const Shape& shape, int levels);
  bool is_hopeful(const Conditions& conditions);
  Shapes settle(Shape shape);
  Shapes avoid(const Shape& shape, const Shape& other);
  void avoid_values(const Shape& shape, const std::vector<const Json*>& values, Shapes& ways);
  void avoid_items(const Shape& shape, const Shape& other, Shapes& ways);
  void avoid_members(const Shape& shape, const Shape& other, Shapes& ways);

  SchemaDocument& document_;
  std::map<Conditions, Shapes> expanded_;
  std::map<Conditions, Shapes> solved_;
  int depth_ = 0;
  int lookahead_ = 0;
};

// Bounds every recursion through a schema.
class ShapeSolver::Depth {
 public:
  explicit Depth(ShapeSolver& solver);
  Depth(const Depth&) = delete;
  Depth& operator=(const Depth&) = delete;
  ~Depth() { --solver_.depth_; }

 private:
  ShapeSolver& solver_;
};

}  // namespace onebit::grammar
