#pragma once

// Normalizes a JSON Schema to a union of "shapes". A shape has one JSON type and a flat list of
// constraints, with no anyOf, allOf, oneOf, not, if or $ref left at its top level. The schemas of
// items and members are normalized on demand, so recursive schemas terminate.

#include <map>
#include <optional>
#include <set>

#include "grammar/numbers.h"
#include "grammar/schema_document.h"

namespace onebit::grammar {

constexpr size_t kMaxShapes = 4096;
constexpr int kMaxSchemaDepth = 200;

// A schema that a value must satisfy, or must not if `negated`.
struct Condition {
  const Json* schema = nullptr;
  bool negated = false;

  bool operator==(const Condition&) const = default;
  bool operator<(const Condition& other) const {
    return std::pair(schema->serial, negated) < std::pair(other.schema->serial, other.negated);
  }
};
using Conditions = std::vector<Condition>;  // a conjunction, kept sorted

// A keyword that the grammar cannot enforce, and the reason.
struct Unenforced {
  const Json* schema = nullptr;
  std::string_view keyword;
  std::string why;
};

// A set of JSON values of one type, given by a flat list of constraints that must all hold.
struct Shape {
  Json::Type type = Json::kNull;
  // If set, the only values allowed (enum or const). Always set for null and booleans.
  std::optional<std::vector<const Json*>> values;
  Range size{0, kUnbounded};  // the count of characters, items or members
  NumberSet numbers;

  Conditions patterns;               // schemas whose `pattern` must match, or must not
  std::vector<const Json*> formats;  // schemas that have a `format`
  std::vector<std::string_view> excluded_texts;

  std::vector<const Json*> parts;  // the schemas that constrain the items or members
  std::vector<std::pair<uint32_t, Condition>> item_conditions;
  std::vector<std::pair<std::string_view, Condition>> member_conditions;
  std::set<std::string_view> required;
  std::set<std::string_view> forbidden;

  std::vector<const Json*> excluded;  // schemas that the value must not satisfy
  std::vector<Unenforced> unenforced;
};
using Shapes = std::vector<Shape>;

// A key that is equal for values that JSON Schema treats as equal, such as 1 and 1.0.
std::string canonical(const Json& value);

class ShapeSolver {
 public:
  explicit ShapeSolver(SchemaDocument& document) : document_(document) {}

  // Returns the shapes whose union is the values that satisfy `conditions`. Each has an empty
  // Shape::excluded and only valid Shape::values. Unenforced keywords are ignored. Under a negated
  // condition, some valid values may be missing.
  const Shapes& solve(const Conditions& conditions);

  // The conditions on one item of an array shape, and on one member of an object shape.
  Conditions item(const Shape& shape, uint32_t index);
  Conditions member(const Shape& shape, std::string_view key);
  // The index from which all items of an array shape have the same conditions.
  static uint32_t prefix_length(const Shape& shape);
  std::vector<std::string_view> declared_keys(const Shape& shape);  // in schema order
  bool allows_key(const Shape& shape, std::string_view key);
  uint32_t count(const Json& schema, std::string_view keyword);

 private:
  class Depth;

  // Defined in shapes.cpp: the methods that narrow shapes by a schema's keywords. A keyword that
  // cannot be enforced narrows nothing, and is recorded in Shape::unenforced.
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

  // Defined in shape_exclusion.cpp: the methods that check a given value against shapes, and those
  // that remove from a shape the values of its `excluded` schemas.
  bool matches(const Json& value, const Conditions& conditions);
  bool fits(const Json& value, const Shape& shape);
  bool fits_string(std::string_view text, const Shape& shape);
  bool fits_array(const Json& value, const Shape& shape);
  bool is_impossible(const Shape& shape, int levels);
  bool seems_satisfiable(const Conditions& conditions);
  Shapes resolve_exclusions(Shape shape);
  Shapes subtract(const Shape& shape, const Shape& other);
  void subtract_values(const Shape& shape, const std::vector<const Json*>& values,
                       Shapes& alternatives);
  void subtract_items(const Shape& shape, const Shape& other, Shapes& alternatives);
  void subtract_members(const Shape& shape, const Shape& other, Shapes& alternatives);

  SchemaDocument& document_;
  std::map<Conditions, Shapes> expanded_;
  std::map<Conditions, Shapes> solved_;
  int depth_ = 0;
  int lookahead_ = 0;
};

// Counts one level of recursion through a schema, and throws past kMaxSchemaDepth.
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
