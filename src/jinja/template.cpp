#include "jinja/template.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "jinja/builtins.h"
#include "jinja/syntax.h"

namespace onebit::jinja {
namespace {

using Json = nlohmann::ordered_json;

// How much each input value and byte adds to the budget. The steps for a value are generous because
// some templates loop over all messages for each message.
constexpr int64_t kStepsPerValue = 20'000;
constexpr int64_t kStepsPerByte = 20;
constexpr size_t kBytesPerValue = 2048;
constexpr size_t kBytesPerByte = 32;
// A dict that `{% set %}` may change counts as nested at least this deep (Object::depth), and
// accepts only shallower values, which rules out cycles.
constexpr int kAssignableDepth = 8;

// Converts one JSON variable to a Value, marks its untrusted strings, and raises the step and
// memory limits in proportion to its size.
class Importer {
 public:
  Importer(Budget& budget, const Variable& variable, const RenderOptions& options)
      : budget_(budget), variable_(variable), options_(options) {}

  Value import(const Json& json, std::string_view key, int depth) {
    if (depth > kMaxValueDepth)
      reject("'{}' nests deeper than the limit of {}", variable_.name, kMaxValueDepth);
    budget_.allow(kStepsPerValue, kBytesPerValue);
    if (json.is_boolean()) return Value::boolean(json.get<bool>());
    if (json.is_number_unsigned()) return Value::unsigned_integer(json.get<uint64_t>());
    if (json.is_number_integer()) return Value::integer(json.get<int64_t>());
    if (json.is_number_float()) return Value::real(json.get<double>());
    if (json.is_string()) {
      const auto& text = json.get_ref<const std::string&>();
      return string(text, options_.is_trusted != nullptr && options_.is_trusted(key, text));
    }
    if (json.is_array()) {
      Items items;
      for (const Json& item : json) push(items, import(item, "", depth + 1));
      return Value::sequence(std::move(items));
    }
    if (!json.is_object()) return Value::none();
    Entries entries;
    for (const auto& [name, item] : json.get_ref<const Json::object_t&>()) {
      Value value = import(item, name, depth + 1);
      entries.emplace_back(string(name, false), std::move(value));
    }
    Value dict = Value::dict(std::move(entries));
    if (options_.assignable_items && depth == 1) {
      auto& mapping = dict.object<Mapping>();
      mapping.assignable = true;
      mapping.depth = std::max(mapping.depth, kAssignableDepth);
    }
    return dict;
  }

 private:
  Value string(std::string_view text, bool trusted) {
    budget_.allow(kStepsPerByte * std::ssize(text),
                  kBytesPerByte * std::min(text.size(), kMaxStringBytes));
    return Value::string(text, trusted || variable_.trusted ? 0 : 1);
  }

  Budget& budget_;
  const Variable& variable_;
  const RenderOptions& options_;
};

std::vector<Range> marked_ranges(TextView text) {
  const std::string_view marks(text.marks, text.size());
  std::vector<Range> ranges;
  for (size_t begin = 0, end = 0; (begin = marks.find('\1', end)) != kNotFound;) {
    end = std::min(marks.find('\0', begin), marks.size());
    ranges.push_back({begin, end});
  }
  return ranges;
}

}  // namespace

struct Template::Parsed {
  Program program;
};

Template::Template(std::string_view source) {
  if (source.size() > kMaxSourceBytes) {
    reject("the template has {} bytes, more than the limit of {}", source.size(), kMaxSourceBytes);
  }
  parsed_ = std::make_shared<Parsed>(Parsed{resolve(parse(source))});
}

Rendered Template::render(std::span<const Variable> variables, const RenderOptions& options) const {
  Budget budget(options.base_steps, options.base_bytes);
  Globals functions(options.now ? *options.now : std::time(nullptr));
  Items globals;
  for (const std::string& name : parsed_->program.globals) {
    const auto given = std::find_if(variables.rbegin(), variables.rend(),
                                    [&](const auto& v) { return v.name == name; });
    globals.push_back(given == variables.rend()
                          ? functions.find(name)
                          : Importer(budget, *given, options).import(*given->value, "", 0));
  }
  const Text text = evaluate(parsed_->program, globals);
  return {std::string(text.view().bytes), marked_ranges(text.view())};
}

}  // namespace onebit::jinja
