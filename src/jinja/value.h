#pragma once

// The Python values that a sandboxed template can use. Copies share their storage. Only namespaces,
// generators, a few functions and the dicts that RenderOptions::assignable_items allows are
// mutable.

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "jinja/text.h"

namespace onebit::jinja {

enum class Kind : uint8_t {
  kMissing,  // internal: an omitted argument or an unset variable; never seen by a template
  kUndefined,
  kNone,
  kBool,
  kInt,
  kHugeInt,  // 2^63 to 2^64, as in some schemas; printable, but not for arithmetic
  kFloat,
  kString,
  kList,  // from here to kGenerator, the value's Object is a Sequence
  kTuple,
  kRange,
  kKeys,
  kValues,
  kItems,
  kGenerator,
  kDict,       // its Object is a Mapping
  kNamespace,  // its Object is a Mapping
  kLoop,
  kFunction,
};

struct Object {
  Object() = default;
  Object(const Object&) = delete;
  Object& operator=(const Object&) = delete;
  virtual ~Object() = default;

  int depth = 0;  // the nesting depth of the values inside, which bounds all recursion
  MemoryCharge charge{128};
};

class Value;
struct Arguments;
using Items = std::vector<Value>;
using Entries = std::vector<std::pair<Value, Value>>;

class Value {
 public:
  Value() = default;
  Value(Kind kind, std::shared_ptr<Object> object) : kind_(kind), object_(std::move(object)) {}

  static Value undefined() { return {Kind::kUndefined, nullptr}; }
  static Value undefined(const Value& name);  // `name` is for the error message
  static Value none() { return {Kind::kNone, nullptr}; }
  static Value boolean(bool value) { return with_bits(Kind::kBool, value ? 1 : 0); }
  static Value integer(int64_t value) { return with_bits(Kind::kInt, value); }
  static Value unsigned_integer(uint64_t value);
  static Value real(double value);
  static Value string(Text text);
  // `mark` is the taint mark of every byte: 1 for untrusted text (see text.h).
  static Value string(std::string_view bytes, char mark = 0);
  static Value sequence(Items items, Kind kind = Kind::kList);
  static Value dict(Entries entries);  // the keys must be distinct
  // Wraps a callable. `captured_depth` is the Object::depth of any value that `call` captures.
  static Value function(std::function<Value(Arguments&)> call, int captured_depth = 0);

  Kind kind() const { return kind_; }
  bool is(Kind kind) const { return kind_ == kind; }
  bool is_string() const { return kind_ == Kind::kString; }
  bool is_integer() const { return kind_ == Kind::kInt || kind_ == Kind::kBool; }
  bool is_number() const { return is_integer() || kind_ == Kind::kFloat; }
  bool is_sequence() const { return kind_ >= Kind::kList && kind_ <= Kind::kGenerator; }
  bool is_indexed() const { return kind_ >= Kind::kList && kind_ <= Kind::kRange; }
  bool is_given() const { return kind_ != Kind::kMissing && kind_ != Kind::kNone; }
  // Whether this is a Markup string, from `safe` or `escape`. Text added to one is HTML-escaped.
  bool is_markup() const { return markup_; }
  int depth() const { return object_ ? object_->depth : 0; }

  // These accessors throw if the value is of another kind.
  int64_t as_integer() const;
  double as_real() const;
  TextView text() const;
  std::string_view bytes() const { return text().bytes; }

  // These accessors do not check the kind.
  uint64_t as_huge() const { return static_cast<uint64_t>(bits_); }
  const Items& items() const;
  const Entries& entries() const;
  template <class T>
  T& object() const {
    return static_cast<T&>(*object_);
  }

  Value substring(size_t begin, size_t end) const;  // in bytes; shares the storage
  Value with_markup(bool markup) const;
  // Concatenates. It appends in place where it can, so building a string piecewise takes linear
  // time.
  Value joined_with(TextView tail) const;
  bool is_same_object(const Value& other) const {
    return object_ == other.object_ && bits_ == other.bits_;
  }

  // Throws if this value is undefined, with the name that was looked up.
  void require_defined() const;

 private:
  static Value with_bits(Kind kind, int64_t bits) {
    Value value(kind, nullptr);
    value.bits_ = bits;
    return value;
  }
  size_t offset() const { return static_cast<size_t>(bits_ >> 32); }
  size_t length() const { return static_cast<size_t>(bits_ & 0xFFFFFFFF); }
  void set_window(size_t offset, size_t length) {
    bits_ = static_cast<int64_t>(uint64_t{offset} << 32 | length);
  }

  Kind kind_ = Kind::kMissing;
  bool markup_ = false;
  int64_t bits_ = 0;  // a number, or the offset and length of a string in its buffer
  std::shared_ptr<Object> object_;
};

struct Sequence : Object {
  Items items;
  size_t consumed = 0;  // for a generator: how many items have been read
};

struct Mapping : Object {
  Entries entries;
  bool assignable = false;  // a dict whose entries `{% set %}` may change
};

struct Arguments {
  Items positional;
  Entries named;

  // The positional argument at `index`, or kMissing if there is none.
  const Value& operator[](size_t index) const;
};

struct Function : Object {
  std::function<Value(Arguments&)> call;
};

// The `loop` variable of a `for` statement.
struct Loop : Object {
  std::function<Value(const Value& name)> attribute;  // empty once the loop has ended
};

inline const Items& Value::items() const { return object<Sequence>().items; }
inline const Entries& Value::entries() const { return object<Mapping>().entries; }

std::string_view type_name(const Value& value);
[[noreturn]] void wrong_type(std::string_view wanted, const Value& value);

bool is_true(const Value& value);
bool equal(const Value& a, const Value& b);
bool is_hashable(const Value& value);
size_t length_of(const Value& value);

// Returns the items that a `for` loop over `value` would visit, as a sequence. It exhausts a
// generator.
Value iterate(const Value& value);

void push(Items& items, Value value);
const Value* find_entry(const Entries& entries, const Value& key);
void set_entry(Entries& entries, const Value& key, Value value);

}  // namespace onebit::jinja
