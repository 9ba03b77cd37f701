#include "jinja/value.h"

#include <algorithm>
#include <bit>

#include "base/log.h"
#include "jinja/template.h"

namespace onebit::jinja {
namespace {

// The storage of strings, each of which is a slice of one Buffer. A buffer only grows at its end
// and never reallocates, so slices stay valid.
struct Buffer : Object {
  explicit Buffer(Text contents) : text(std::move(contents)) {}
  Text text;
};

void own(Object& owner, int depth) {
  if (depth >= kMaxValueDepth) reject("values nest deeper than the limit of {}", kMaxValueDepth);
  owner.depth = std::max(owner.depth, depth + 1);
}

void check_count(size_t count) {
  if (count > kMaxItems) reject("a list or dict has more than the limit of {} items", kMaxItems);
}

bool equal_dicts(const Entries& a, const Entries& b) {
  return a.size() == b.size() && std::ranges::all_of(a, [&](const auto& entry) {
           const Value* other = find_entry(b, entry.first);
           return other != nullptr && equal(entry.second, *other);
         });
}

}  // namespace

Value Value::undefined(const Value& name) {
  Value value = name.is_string() ? name.with_markup(false) : Value();
  value.kind_ = Kind::kUndefined;
  return value;
}

Value Value::unsigned_integer(uint64_t value) {
  return with_bits(value >> 63 != 0 ? Kind::kHugeInt : Kind::kInt, static_cast<int64_t>(value));
}

Value Value::real(double value) { return with_bits(Kind::kFloat, std::bit_cast<int64_t>(value)); }

Value Value::string(Text text) {
  spend(4);
  const size_t size = text.size();
  Value value(Kind::kString, std::make_shared<Buffer>(std::move(text)));
  value.set_window(0, size);
  return value;
}

Value Value::string(std::string_view bytes, char mark) {
  Text text;
  text.append(bytes, mark);
  return string(std::move(text));
}

Value Value::sequence(Items items, Kind kind) {
  check_count(items.size());
  spend(4 + items.size());
  auto object = std::make_shared<Sequence>();
  object->charge.add(items.capacity() * sizeof(Value));
  for (const Value& item : items) own(*object, item.depth());
  object->items = std::move(items);
  return {kind, std::move(object)};
}

Value Value::dict(Entries entries) {
  check_count(entries.size());
  spend(4 + entries.size());
  auto object = std::make_shared<Mapping>();
  object->charge.add(entries.capacity() * 2 * sizeof(Value));
  for (const auto& [key, value] : entries) {
    own(*object, key.depth());
    own(*object, value.depth());
  }
  object->entries = std::move(entries);
  return {Kind::kDict, std::move(object)};
}

Value Value::function(std::function<Value(Arguments&)> call, int captured_depth) {
  spend(4);
  auto object = std::make_shared<Function>();
  own(*object, captured_depth);
  object->call = std::move(call);
  return {Kind::kFunction, std::move(object)};
}

int64_t Value::as_integer() const {
  if (!is_integer()) wrong_type("an integer", *this);
  return bits_;
}

double Value::as_real() const {
  if (!is_number()) wrong_type("a number", *this);
  return is_integer() ? static_cast<double>(bits_) : std::bit_cast<double>(bits_);
}

TextView Value::text() const {
  if (!is_string()) wrong_type("a string", *this);
  return object<Buffer>().text.view().part(offset(), offset() + length());
}

Value Value::substring(size_t begin, size_t end) const {
  Value value = *this;
  value.set_window(offset() + begin, end - begin);
  return value;
}

Value Value::with_markup(bool markup) const {
  Value value = *this;
  value.markup_ = markup;
  return value;
}

Value Value::joined_with(TextView tail) const {
  Text& buffer = object<Buffer>().text;
  const size_t size = length() + tail.size();
  if (offset() + length() == buffer.size() && buffer.has_room(tail.size())) {
    buffer.append(tail);
    return substring(0, size).with_markup(false);
  }
  Text joined;
  joined.reserve(size + size / 2);
  joined.append(text());
  joined.append(tail);
  return string(std::move(joined));
}

void Value::require_defined() const {
  if (kind_ != Kind::kUndefined) return;
  if (!object_) reject("a value is undefined");
  reject("'{}' is undefined",
         printable(object<Buffer>().text.view().bytes.substr(offset(), length())));
}

const Value& Arguments::operator[](size_t index) const {
  static const Value missing;
  return index < positional.size() ? positional[index] : missing;
}

std::string_view type_name(const Value& value) {
  static constexpr std::string_view kNames[] = {
      "nothing",   "undefined", "none",      "bool",  "int",       "int",         "float",
      "str",       "list",      "tuple",     "range", "dict_keys", "dict_values", "dict_items",
      "generator", "dict",      "namespace", "loop",  "function"};
  return kNames[static_cast<size_t>(value.kind())];
}

void wrong_type(std::string_view wanted, const Value& value) {
  value.require_defined();
  if (value.is(Kind::kHugeInt)) unsupported("computing with an integer of more than 63 bits");
  reject("expected {}, but got {}", wanted, type_name(value));
}

bool is_true(const Value& value) {
  if (value.kind() <= Kind::kNone) return false;
  if (value.is_number()) return value.as_real() != 0;
  if (value.is_string()) return !value.bytes().empty();
  if (value.is(Kind::kDict)) return !value.entries().empty();
  return !value.is_sequence() || value.is(Kind::kGenerator) || !value.items().empty();
}

bool equal(const Value& a, const Value& b) {
  spend();
  if (a.is_integer() && b.is_integer()) return a.as_integer() == b.as_integer();
  if (a.is_number() && b.is_number()) {
    // An integer above 2^53 can round to a float that it does not equal.
    const Value& whole = a.is_integer() ? a : b;
    const double real = a.as_real();
    return real == b.as_real() &&
           (!whole.is_integer() ||
            (real < 0x1p63 && static_cast<int64_t>(real) == whole.as_integer()));
  }
  if (a.kind() != b.kind()) return false;
  switch (a.kind()) {
    case Kind::kUndefined: return true;
    case Kind::kString: {
      const std::string_view x = a.bytes();
      const std::string_view y = b.bytes();
      if (x.size() != y.size()) return false;
      spend(x.size() / 64);
      return x == y;
    }
    case Kind::kList:
    case Kind::kTuple:
    case Kind::kRange:
      return a.is_same_object(b) || std::ranges::equal(a.items(), b.items(), equal);
    case Kind::kKeys:
    case Kind::kItems: unsupported("comparing the keys() or items() of two dicts");
    case Kind::kDict: return a.is_same_object(b) || equal_dicts(a.entries(), b.entries());
    default: return a.is_same_object(b);
  }
}

bool is_hashable(const Value& value) {
  spend();
  if (value.is(Kind::kTuple)) return std::ranges::all_of(value.items(), is_hashable);
  return !value.is(Kind::kList) && !value.is(Kind::kDict) && !value.is(Kind::kKeys) &&
         !value.is(Kind::kItems);
}

size_t length_of(const Value& value) {
  if (value.is(Kind::kUndefined)) return 0;
  if (value.is_string()) return count_chars(value.bytes());
  if (value.is(Kind::kDict)) return value.entries().size();
  if (!value.is_sequence() || value.is(Kind::kGenerator))
    wrong_type("a value with a length", value);
  return value.items().size();
}

Value iterate(const Value& value) {
  Items items;
  if (value.is(Kind::kGenerator)) {
    auto& generator = value.object<Sequence>();
    items.assign(generator.items.begin() + static_cast<ptrdiff_t>(generator.consumed),
                 generator.items.end());
    generator.consumed = generator.items.size();
  } else if (value.is_sequence()) {
    return value;
  } else if (value.is(Kind::kDict)) {
    for (const auto& entry : value.entries()) items.push_back(entry.first);
  } else if (value.is_string()) {
    const Value plain = value.with_markup(false);
    for (size_t at = 0, end = 0; at < value.bytes().size(); at = end) {
      end = next_char(value.bytes(), at);
      push(items, plain.substring(at, end));
    }
  } else if (!value.is(Kind::kUndefined)) {
    wrong_type("something to iterate over", value);
  }
  return Value::sequence(std::move(items));
}

void push(Items& items, Value value) {
  check_count(items.size() + 1);
  spend();
  items.push_back(std::move(value));
}

const Value* find_entry(const Entries& entries, const Value& key) {
  for (const auto& entry : entries) {
    if (equal(entry.first, key)) return &entry.second;
  }
  return nullptr;
}

void set_entry(Entries& entries, const Value& key, Value value) {
  if (!is_hashable(key)) wrong_type("a value that can be a key", key);
  for (auto& entry : entries) {
    if (equal(entry.first, key)) {
      entry.second = std::move(value);
      return;
    }
  }
  entries.emplace_back(key, std::move(value));
}

}  // namespace onebit::jinja
