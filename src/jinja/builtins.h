#pragma once

// Jinja's built-in filters, tests, methods and global functions. The tables of filters, tests and
// string methods are in builtins/, and the rest in builtins.cpp.

#include <ctime>
#include <span>

#include "jinja/value.h"

namespace onebit::jinja {

struct Builtin {
  std::string_view name;
  // The space-separated names of the parameters after `self`. "_" is positional only, and "*" alone
  // accepts any arguments. Keyword arguments are moved to their positions before `run` is called.
  std::string_view parameters;
  size_t required = 0;
  // Null for a built-in of Jinja2 that is not implemented here.
  Value (*run)(const Value& self, const Arguments& arguments) = nullptr;
};

const Builtin* find_builtin(std::span<const Builtin> table, std::string_view name);
Value call_builtin(const Builtin& builtin, const Value& self, Arguments& arguments);

// The find functions for filters and tests return null for a name that Jinja2 does not have either.
const Builtin* find_filter(std::string_view name);
const Builtin* find_sequence_filter(std::string_view name);  // a subset of find_filter's
const Builtin* find_test(std::string_view name);
[[noreturn]] void reject_unknown(std::string_view what, std::string_view name);

// Python's getattr: returns a bound method, a field of a namespace or of `loop`, or kMissing.
Value find_attribute(const Value& object, const Value& name);

// The global functions, such as range() and namespace(), for one rendering.
class Globals {
 public:
  explicit Globals(std::time_t now) : now_(now) {}
  Globals(const Globals&) = delete;
  Globals& operator=(const Globals&) = delete;
  ~Globals();

  Value find(std::string_view name);  // kMissing if there is none

 private:
  std::time_t now_;
  // Namespaces can refer to each other, so all are kept here and emptied at the end. That frees
  // cycles, and avoids deep recursion in destructors.
  Items namespaces_;
};

// Implements `{% set space.name = value %}`.
void set_field(const Value& space, const Value& name, Value value);

// Helpers that filters and methods share.
Value truncate_to_integer(double value);
// A dict's keys (kKeys), values (kValues) or else (key, value) pairs, as a sequence of `kind`.
Value view_of(const Value& dict, Kind kind);
Value change_case(const Value& string, Case wanted);
Value strip(const Value& string, const Value& characters, bool left = true, bool right = true);
Value replace(const Value& string, const Value& old_text, const Value& new_text,
              const Value& count);
Value center(const Value& string, int64_t width, const Value& fill = {});
Items split_lines(const Value& string, bool keep_ends);
bool is_all_in_case(std::string_view text, Case wanted);
const Builtin* find_string_method(std::string_view name);

}  // namespace onebit::jinja
