// Argument binding for built-ins, the methods of lists and dicts, and the global functions.

#include "jinja/builtins.h"

#include <algorithm>
#include <array>

#include "base/log.h"
#include "jinja/print.h"
#include "os/system.h"

namespace onebit::jinja {
namespace {

constexpr uint64_t kMaxRange = 100'000;  // as in Jinja2's sandbox

// The index of `word` in a space-separated list, or kNotFound.
size_t word_index(std::string_view words, std::string_view word) {
  for (size_t index = 0; !words.empty(); ++index) {
    const size_t end = std::min(words.find(' '), words.size());
    if (words.substr(0, end) == word) return index;
    words.remove_prefix(std::min(end + 1, words.size()));
  }
  return kNotFound;
}

bool is_among(std::string_view words, std::string_view word) {
  return word_index(words, word) != kNotFound;
}

Value dict_get(const Value& self, const Arguments& a) {
  if (!is_hashable(a[0])) wrong_type("a value that can be a key", a[0]);
  if (const Value* found = find_entry(self.entries(), a[0])) return *found;
  return a[1].is(Kind::kMissing) ? Value::none() : a[1];
}

Value list_count(const Value& self, const Arguments& a) {
  return Value::integer(
      std::ranges::count_if(self.items(), [&](const Value& item) { return equal(item, a[0]); }));
}

Value list_index(const Value& self, const Arguments& a) {
  if (a.positional.size() > 1) unsupported("a list's index() with a start");
  const auto found =
      std::ranges::find_if(self.items(), [&](const Value& item) { return equal(item, a[0]); });
  if (found == self.items().end()) reject("index() did not find the item");
  return Value::integer(found - self.items().begin());
}

Value identity(const Value& self, const Arguments&) { return self; }

// A template may assign to a message's members, so a copy must be another object.
Value dict_copy(const Value& self, const Arguments& /*arguments*/) {
  const auto& original = self.object<Mapping>();
  if (!original.assignable) return self;
  Value copy = Value::dict(original.entries);
  copy.object<Mapping>().assignable = true;
  copy.object<Mapping>().depth = original.depth;
  return copy;
}

constexpr Builtin kDictMethods[] = {
    {"get", "_ _", 1, dict_get},
    {"items", "", 0,
     [](const Value& self, const Arguments&) { return view_of(self, Kind::kItems); }},
    {"keys", "", 0, [](const Value& self, const Arguments&) { return view_of(self, Kind::kKeys); }},
    {"values", "", 0,
     [](const Value& self, const Arguments&) { return view_of(self, Kind::kValues); }},
    {"copy", "", 0, dict_copy},
    {"fromkeys"},
};

constexpr Builtin kListMethods[] = {{"count", "_", 1, list_count},
                                    {"index", "_ _ _", 1, list_index}};
constexpr Builtin kListCopy = {"copy", "", 0, identity};

Value bind(const Builtin* method, const Value& self) {
  if (method == nullptr) return {};
  const auto call = [method, self](Arguments& arguments) {
    if (!self.is_markup()) return call_builtin(*method, self, arguments);
    Value result = call_builtin(*method, self, arguments);
    if (result.is_number() ||
        is_among("strip lstrip rstrip lower upper capitalize title", method->name))
      return result;
    unsupported(fmt::format("{}() of a string marked safe", method->name));
  };
  return Value::function(call, self.depth());
}

Entries gather_entries(const Arguments& a) {
  if (a.positional.size() > 1)
    reject("dict() and namespace() take at most one argument without a name");
  Entries entries;
  a[0].require_defined();
  if (a[0].is(Kind::kDict)) {
    entries = a[0].entries();
  } else if (!a[0].is(Kind::kMissing)) {
    const Value pairs = iterate(a[0]);
    for (const Value& item : pairs.items()) {
      const Value pair = iterate(item);
      if (pair.items().size() != 2)
        reject("dict() and namespace() need pairs of a key and a value");
      set_entry(entries, pair.items()[0], pair.items()[1]);
    }
  }
  for (const auto& [name, value] : a.named) set_entry(entries, name, value);
  return entries;
}

Value make_range(const Value&, const Arguments& a) {
  const bool from_zero = a.positional.size() == 1;
  const int64_t start = from_zero ? 0 : a[0].as_integer();
  const int64_t stop = a[from_zero ? 0 : 1].as_integer();
  const int64_t step = a.positional.size() == 3 ? a[2].as_integer() : 1;
  if (step == 0) reject("the step of a range cannot be zero");
  Items items;
  for (int64_t i = start; step > 0 ? i < stop : i > stop;) {
    if (items.size() == kMaxRange) {
      spend(kMaxRange);
      reject("a range is longer than the limit of {}", kMaxRange);
    }
    items.push_back(Value::integer(i));
    if (__builtin_add_overflow(i, step, &i)) break;
  }
  return Value::sequence(std::move(items), Kind::kRange);
}

Value raise_exception(const Value&, const Arguments& a) {
  reject("{}", printable(to_string(a[0]).bytes(), 500));
}

Value make_joiner(const Value&, const Arguments& a) {
  const Value separator = a[0].is(Kind::kMissing) ? Value::string(", ") : a[0];
  const auto call = [separator, used = false](Arguments& arguments) mutable {
    if (!arguments.positional.empty() || !arguments.named.empty())
      reject("a joiner takes no arguments");
    return std::exchange(used, true) ? separator : Value::string("");
  };
  return Value::function(call, separator.depth());
}

// transformers' strftime_now(format). `self` holds the current time, in seconds since the epoch.
Value strftime_now(const Value& self, const Arguments& a) {
  const auto now = static_cast<std::time_t>(self.as_integer());
  const TextView pattern = a[0].text();
  Text out;
  size_t at = 0;
  for (size_t percent = 0; (percent = find_text(pattern.bytes, "%", at)) != kNotFound;) {
    out.append(pattern.part(at, percent));
    at = std::min(percent + (pattern.bytes.substr(percent, 2) == "%-" ? 3 : 2), pattern.size());
    const std::string field(pattern.bytes.substr(percent, at - percent));
    if (field == "%z" || field == "%Z") continue;  // Python's datetime.now() has no zone
    if (field.size() < 2 ||
        std::string_view("aAbBcCdDeFgGhHIjklmMnpPRStTuUVwWxXyY%").find(field.back()) == kNotFound) {
      unsupported(fmt::format("'{}' in strftime_now", printable(field)));
    }
    spend(20);
    out.append(os::format_local_time(now, field), pattern.marks[percent]);
  }
  out.append(pattern.part(at, pattern.size()));
  return Value::string(std::move(out));
}

constexpr Builtin kFunctions[] = {
    {"range", "_ _ _", 1, make_range},
    {"dict", "*", 0,
     [](const Value&, const Arguments& a) { return Value::dict(gather_entries(a)); }},
    {"raise_exception", "message", 1, raise_exception},
    {"strftime_now", "format", 1, strftime_now},
    {"joiner", "sep", 0, make_joiner},
    {"cycler"},
    {"lipsum"},
};

}  // namespace

const Builtin* find_builtin(std::span<const Builtin> table, std::string_view name) {
  const auto found = std::ranges::find(table, name, &Builtin::name);
  return found == table.end() ? nullptr : &*found;
}

Value call_builtin(const Builtin& builtin, const Value& self, Arguments& arguments) {
  const DepthGuard nesting;
  if (builtin.run == nullptr) unsupported(fmt::format("'{}'", builtin.name));
  Items& values = arguments.positional;
  if (builtin.parameters != "*") {
    const size_t most =
        builtin.parameters.empty() ? 0 : 1 + std::ranges::count(builtin.parameters, ' ');
    if (values.size() > most)
      reject("'{}' takes at most {} arguments, but got {}", builtin.name, most, values.size());
    for (auto& [name, value] : arguments.named) {
      const size_t index =
          name.bytes() == "_" ? kNotFound : word_index(builtin.parameters, name.bytes());
      if (index == kNotFound)
        reject("'{}' has no argument named '{}'", builtin.name, printable(name.bytes()));
      if (index >= values.size()) values.resize(index + 1);
      if (!values[index].is(Kind::kMissing))
        reject("'{}' got '{}' twice", builtin.name, name.bytes());
      values[index] = std::move(value);
    }
    arguments.named.clear();
  }
  for (size_t i = 0; i < builtin.required; ++i) {
    if (arguments[i].is(Kind::kMissing))
      reject("'{}' needs {} argument(s)", builtin.name, builtin.required);
  }
  return builtin.run(self, arguments);
}

void reject_unknown(std::string_view what, std::string_view name) {
  reject("there is no {} '{}'", what, printable(name));
}

Value view_of(const Value& dict, Kind kind) {
  Items items;
  items.reserve(dict.entries().size());
  for (const auto& [key, value] : dict.entries()) {
    if (kind == Kind::kKeys || kind == Kind::kValues) {
      items.push_back(kind == Kind::kKeys ? key : value);
    } else {
      items.push_back(Value::sequence({key, value}, Kind::kTuple));
    }
  }
  return Value::sequence(std::move(items), kind);
}

// As in Jinja2's sandbox, methods that would modify a list or a dict are undefined, even if the
// dict has a key of that name.
Value find_attribute(const Value& object, const Value& name) {
  const std::string_view word = name.bytes();
  std::string_view unimplemented;
  switch (object.kind()) {
    case Kind::kString: return bind(find_string_method(word), object);
    case Kind::kDict:
      if (word == "pop" || word == "update" || word == "clear" || word == "popitem" ||
          word == "setdefault") {
        return Value::undefined(name);
      }
      return bind(find_builtin(kDictMethods, word), object);
    case Kind::kList:
      return bind(word == "copy" ? &kListCopy : find_builtin(kListMethods, word), object);
    case Kind::kTuple: return bind(find_builtin(kListMethods, word), object);
    case Kind::kNamespace: {
      const Value* found = find_entry(object.entries(), name);
      return found != nullptr ? *found : Value();
    }
    case Kind::kLoop:
      if (!object.object<Loop>().attribute) unsupported("using 'loop' after its loop has ended");
      return object.object<Loop>().attribute(name);
    case Kind::kBool:
    case Kind::kInt:
    case Kind::kHugeInt:
    case Kind::kFloat:
      unimplemented =
          "real imag numerator denominator conjugate bit_length bit_count to_bytes from_bytes "
          "as_integer_ratio "
          "is_integer hex fromhex";
      break;
    case Kind::kRange: unimplemented = "start stop step count index"; break;
    case Kind::kFunction:
      unimplemented = "name arguments catch_kwargs catch_varargs caller fromkeys sep used";
      break;
    default: unimplemented = object.is_sequence() ? "isdisjoint mapping send throw close" : "";
  }
  if (is_among(unimplemented, word))
    unsupported(fmt::format("'{}' of a {}", word, type_name(object)));
  return {};
}

Globals::~Globals() {
  for (const Value& space : namespaces_) space.object<Mapping>().entries.clear();
}

Value Globals::find(std::string_view name) {
  if (name != "namespace") return bind(find_builtin(kFunctions, name), Value::integer(now_));
  return Value::function([this](Arguments& arguments) {
    namespaces_.emplace_back(Kind::kNamespace, std::make_shared<Mapping>());
    Value space = namespaces_.back();
    for (auto& [key, value] : gather_entries(arguments)) set_field(space, key, std::move(value));
    return space;
  });
}

void set_field(const Value& space, const Value& name, Value value) {
  if (space.is(Kind::kDict) && space.object<Mapping>().assignable) {
    // The value must be shallower than the dict, which keeps Object::depth valid and prevents
    // cycles.
    if (value.depth() >= space.depth()) unsupported("storing so deep a value in a dict");
  } else if (!space.is(Kind::kNamespace)) {
    wrong_type("a namespace to set a field of", space);
  }
  if (name.is_string() && name.bytes().starts_with('_')) {
    reject("a namespace's field cannot start with an underscore, as '{}' does",
           printable(name.bytes()));
  }
  auto& mapping = space.object<Mapping>();
  const size_t before = mapping.entries.size();
  set_entry(mapping.entries, name, std::move(value));
  mapping.charge.add((mapping.entries.size() - before) * 4 * sizeof(Value));
}

}  // namespace onebit::jinja
