#pragma once

// Filters, tests, methods and global functions. Each kind is a table in a file of its own.

#include <ctime>
#include <span>

#include "jinja/value.h"

namespace onebit::jinja {

struct Builtin {
  std::string_view name;
  // The names of the parameters after `self`, with a space between. "_" can only be given by
  // position, and "*" alone takes anything. Arguments given by name reach `run` in their positions.
  std::string_view parameters;
  size_t required = 0;
  Value (*run)(const Value& self,
               const Arguments& arguments) = nullptr;  // null: Jinja2 has it, and we do not
};

const Builtin* find_builtin(std::span<const Builtin> table, std::string_view name);
Value call_builtin(const Builtin& builtin, const Value& self, Arguments& arguments);

// Null for a name that Jinja2 does not know either.
const Builtin* find_filter(std::string_view name);
const Builtin* find_sequence_filter(std::string_view name);  // a part of the above
const Builtin* find_test(std::string_view name);
[[noreturn]] void no_such(std::string_view what, std::string_view name);

// What Python's getattr finds: a bound method, or a field of a namespace or a loop. kMissing if
// nothing.
Value find_attribute(const Value& object, const Value& name);

// The functions that every template can call, for one rendering.
class Globals {
 public:
  explicit Globals(std::time_t now) : now_(now) {}
  Globals(const Globals&) = delete;
  Globals& operator=(const Globals&) = delete;
  ~Globals();

  Value find(std::string_view name);  // kMissing if there is none

 private:
  std::time_t now_;
  // Namespaces can hold one another, so all live to the end and are emptied then: no cycle leaks,
  // no chain recurses.
  Items namespaces_;
};

void set_field(const Value& space, const Value& name, Value value);

// What filters and methods share.
Value whole_part(double value);
Value view_of(const Value& dict, Kind kind);
Value in_case(const Value& string, Case wanted);
Value strip(const Value& string, const Value& characters, bool left = true, bool right = true);
Value replace(const Value& string, const Value& old_text, const Value& new_text,
              const Value& count);
Value center(const Value& string, int64_t width, const Value& fill = {});
Items split_lines(const Value& string, bool keep_ends);
bool is_all_in_case(std::string_view text, Case wanted);
const Builtin* find_string_method(std::string_view name);

}  // namespace onebit::jinja
