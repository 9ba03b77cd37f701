#include "grammar/schema.h"

#include <algorithm>
#include <bit>

#include "base/fail.h"
#include "base/log.h"
#include "grammar/recognizer.h"
#include "grammar/shapes.h"

namespace onebit::grammar {
namespace {

constexpr size_t kMaxUniqueValues = 10;
constexpr uint32_t kMaxContained = 64;
constexpr size_t kMaxWarnings = 20;

uint32_t minus(uint32_t count, uint32_t taken) {
  return count == kUnbounded ? count : count - std::min(count, taken);
}

unsigned types_of(const Shapes& shapes) {
  unsigned types = 0;
  for (const Shape& shape : shapes) types |= type_bit(shape.type);
  return types;
}

// A set of keys that `properties` does not list, with the conditions on their values.
struct KeyClass {
  Automaton names;
  Conditions conditions;
};

ArgumentTypes find_argument_types(ShapeSolver& solver, const Json& root);

// Turns the shapes of a schema (shapes.h) into grammar rules, one for each distinct set of
// conditions. In its methods, `top` is true for the object that holds a tool call's arguments.
class Compiler {
 public:
  Compiler(Builder& builder, std::string_view source, const SchemaOptions& options)
      : builder_(builder),
        options_(options),
        notation_(options.arguments != nullptr ? *options.arguments : json_),
        syntax_(builder, notation_),
        document_(source, builder.steps()),
        solver_(document_) {}

  CompiledSchema run() {
    NodeId entry = compile();
    // minProperties needs to know which keys can have a value, and compiling may reveal more that
    // cannot. Recompile until no new ones appear.
    while (counts_members_ && record_unsatisfiable()) {
      rules_.clear();
      entry = compile();
    }
    if (!builder_.grammar().nodes[entry].can_end) reject_as_empty();
    return {entry, std::move(warnings_)};
  }

 private:
  using Rules = std::map<std::pair<Conditions, bool>, NodeId>;

  NodeId compile() {
    const Conditions root = {{&document_.root()}};
    const NodeId entry = options_.arguments != nullptr ? arguments(root) : rule(root);
    while (!pending_.empty()) {  // a worklist, so long $ref chains need no deep stack
      const auto [key, node] = *pending_.back();
      pending_.pop_back();
      for (const Shape& shape : solver_.solve(key.first)) {
        if (key.second || shape.type != Json::kString) builder_.add_branch(node, value(shape));
      }
    }
    builder_.analyze();
    return entry;
  }

  // Records the conditions whose rules match no text. Returns whether any of them were new.
  bool record_unsatisfiable() {
    const size_t before = unsatisfiable_.size();
    for (const auto& [key, node] : rules_) {
      if (key.second && !builder_.grammar().nodes[node].can_end) unsatisfiable_.insert(key.first);
    }
    return unsatisfiable_.size() > before;
  }

  bool is_unsatisfiable(const Conditions& conditions) {
    return unsatisfiable_.contains(conditions) || solver_.solve(conditions).empty();
  }

  // Throws for a schema that no value satisfies, naming the innermost subschema at fault.
  [[noreturn]] void reject_as_empty() {
    const Json* cause = &document_.root();
    for (const auto& [key, node] : rules_) {
      if (builder_.grammar().nodes[node].can_end || key.first.empty() || !key.second) continue;
      const Json* schema = key.first[0].schema;
      if (schema->type == Json::kObject && schema->serial < cause->serial) cause = schema;
    }
    std::string keywords;
    for (const char* keyword : {"oneOf", "not", "if", "contains", "pattern", "format"}) {
      if (cause->find(keyword) != nullptr)
        keywords += fmt::format("{}'{}'", keywords.empty() ? " (see " : ", ", keyword);
    }
    document_.reject(
        *cause, "",
        fmt::format(
            "no {} was found that satisfies it{}",
            options_.arguments != nullptr && cause == &document_.root() ? "object" : "value",
            keywords.empty() ? "" : keywords + ")"));
  }

  void report(const Unenforced& what, bool fatal) {
    if (!reported_.insert({what.schema, what.keyword}).second ||
        (!fatal && warnings_.size() > kMaxWarnings))
      return;
    std::string message = fmt::format("{} cannot be enforced: {}",
                                      document_.place(*what.schema, what.keyword), what.why);
    if (fatal) fail(ErrorCode::kUnsupported, "{}", message);
    if (warnings_.size() == kMaxWarnings) message = "further keywords cannot be enforced";
    warnings_.push_back(std::move(message));
  }
  void report(const Unenforced& what) { report(what, options_.strict); }
  void report_unenforced(const Shape& shape) {
    for (const Unenforced& what : shape.unenforced) report(what);
  }

  NodeId rule(const Conditions& conditions, bool with_strings = true) {
    const auto [found, is_new] = rules_.try_emplace({conditions, with_strings}, kNever);
    if (is_new) {
      found->second = builder_.choice();
      pending_.push_back(found);
    }
    return found->second;
  }

  NodeId arguments(const Conditions& root) {
    if (syntax_.has_tags(true)) types_ = find_argument_types(solver_, document_.root());
    std::vector<NodeId> branches;
    for (const Shape& shape : solver_.solve(root)) {
      if (shape.type != Json::kObject) continue;
      report_unenforced(shape);
      if (shape.values && notation_.kind != Notation::kJson) {
        fail(ErrorCode::kUnsupported,
             "'enum' and 'const' cannot be enforced on the arguments as a whole");
      }
      branches.push_back(shape.values ? value(shape) : object(shape, true));
    }
    return builder_.choice(std::move(branches));
  }

  NodeId value(const Shape& shape) {
    report_unenforced(shape);
    if (shape.values) {
      std::vector<NodeId> branches;
      for (const Json* constant : *shape.values)
        branches.push_back(syntax_.constant(*constant, kEnd));
      return builder_.choice(std::move(branches));
    }
    if (shape.type == Json::kArray) return array(shape);
    if (shape.type == Json::kObject) return object(shape, false);
    // Numbers and strings with equal constraints share one rule.
    const auto [found, is_new] = scalars_.try_emplace(describe(shape), kNever);
    if (!is_new) return found->second;
    return found->second =
               shape.type == Json::kNumber
                   ? builder_.text_in(shape.numbers.to_automaton(builder_.steps()), kEnd)
                   : syntax_.string(language(shape), shape.size, kEnd);
  }

  // A cache key that is equal for scalar shapes with equal constraints.
  std::string describe(const Shape& shape) {
    const NumberSet& numbers = shape.numbers;
    std::string text =
        fmt::format("{} {} {} {} {} {}", int{shape.type}, shape.size.first, shape.size.last,
                    static_cast<int>(numbers.form), numbers.step, numbers.scale);
    for (const std::optional<Bound>* bound : {&numbers.low, &numbers.high}) {
      text += *bound ? ((*bound)->exclusive ? "(" : "[") + (*bound)->value.text() : "_";
    }
    for (const auto& [schema, negated] : shape.patterns)
      text += (negated ? "!" : "p") + dump(*schema->find("pattern"));
    for (const Json* schema : shape.formats) text += "f" + dump(*schema->find("format"));
    for (const std::string_view other : shape.excluded_texts)
      text += "n\"" + escape_json(other) + '"';
    builder_.steps().spend(text.size() / 4);
    return text;
  }

  // The texts that a string shape allows, ignoring its length limits.
  Automaton language(const Shape& shape) {
    StepBudget& steps = builder_.steps();
    if (shape.values) {
      std::vector<std::string_view> texts;
      for (const Json* constant : *shape.values) texts.emplace_back(constant->text);
      return one_of(texts);
    }
    Automaton result = difference(any_text(), one_of(shape.excluded_texts), steps);
    for (const auto& [schema, negated] : shape.patterns) {
      const auto& pattern =
          document_.pattern(*schema, "pattern", schema->find("pattern")->text,
                            negated ? RegexDialect::kEither : RegexDialect::kBoth);
      if (!pattern.unsupported.empty()) report({schema, "pattern", pattern.unsupported});
      result = negated ? difference(result, pattern.language, steps)
                       : intersection(result, pattern.language, steps);
    }
    for (const Json* schema : shape.formats) {
      const std::string& name = schema->find("format")->text;
      if (const Automaton* format = SchemaDocument::format(name)) {
        result = intersection(result, *format, steps);
      } else {  // the standard allows unknown formats, so this is never an error
        report({schema, "format", fmt::format("the format '{}' is not known", printable(name))},
               false);
      }
    }
    return result;
  }

  // --- Arrays

  // Enforces uniqueItems with one node for each subset of values already written. Returns nothing
  // unless the items come from a small enum.
  std::optional<NodeId> unique_array(const Shape& shape) {
    if (ShapeSolver::prefix_length(shape) > 0) return std::nullopt;
    std::map<std::string, const Json*> distinct;
    for (const Shape& item : solver_.solve(solver_.item(shape, 0))) {
      if (!item.values || item.values->size() > kMaxUniqueValues) return std::nullopt;
      report_unenforced(item);
      for (const Json* constant : *item.values) distinct[canonical(*constant)] = constant;
    }
    if (distinct.size() > kMaxUniqueValues) return std::nullopt;
    std::vector<NodeId> items;
    items.reserve(distinct.size());
    for (const auto& pair : distinct) items.push_back(syntax_.constant(*pair.second, kEnd));
    const NodeId close = syntax_.close(Json::kArray, false, kEnd);
    std::vector<NodeId> after(size_t{1} << items.size());
    for (size_t taken = after.size(); taken-- > 0;) {
      const auto size = static_cast<uint32_t>(std::popcount(taken));
      const NodeId more = builder_.choice();
      for (size_t i = 0; i < items.size() && size < shape.size.last; ++i) {
        if ((taken >> i & 1) == 0)
          builder_.add_branch(more, builder_.call(items[i], after[taken | size_t{1} << i]));
      }
      after[taken] = builder_.choice({taken == 0 ? more : syntax_.separator(false, more),
                                      size >= shape.size.first ? close : kNever});
    }
    return syntax_.open(Json::kArray, false, after[0]);
  }

  // Enforces `contains` by requiring the matching items at fixed indices of the array.
  void place_contained(Shape& shape) {
    for (const Json* part : shape.parts) {
      const Json* wanted = part->find("contains");
      if (wanted == nullptr) continue;
      const uint32_t given = solver_.count(*part, "minContains");
      const uint32_t times = given == kUnbounded ? 1 : given;
      if (times > kMaxContained) {
        report({part, "minContains", fmt::format("it is past the limit of {}", kMaxContained)});
        continue;
      }
      // The matching items go after those that have a schema of their own (prefixItems) if there is
      // room, and otherwise at the start.
      const uint32_t prefix = ShapeSolver::prefix_length(shape);
      const bool has_room =
          prefix + times <= shape.size.last && !solver_.solve(solver_.item(shape, prefix)).empty();
      const uint32_t first = has_room ? prefix : 0;
      for (uint32_t i = 0; i < times; ++i)
        shape.item_conditions.emplace_back(first + i, Condition{wanted});
      if (times > 0) shape.size.first = std::max(shape.size.first, first + times);
    }
  }

  NodeId array(Shape shape) {
    place_contained(shape);
    for (const Json* part : shape.parts) {
      const Json* unique = part->find("uniqueItems");
      if (unique == nullptr || !unique->truth || shape.size.last <= 1) continue;
      if (const std::optional<NodeId> node = unique_array(shape)) return *node;
      report({part, "uniqueItems",
              fmt::format("it needs items from an 'enum' of at most {}", kMaxUniqueValues)});
    }
    if (shape.size.first > shape.size.last) return kNever;
    const uint32_t listed =
        std::min(std::max(ShapeSolver::prefix_length(shape), 1U), shape.size.last);
    const NodeId close = syntax_.close(Json::kArray, false, kEnd);
    NodeId next = close;
    if (shape.size.last > listed) {
      const NodeId further =
          syntax_.separator(false, builder_.call(rule(solver_.item(shape, listed)), kEnd));
      next = builder_.repeat(
          further, {minus(shape.size.first, listed), minus(shape.size.last, listed)}, close);
    }
    for (uint32_t index = listed; index-- > 0;) {
      next = builder_.call(rule(solver_.item(shape, index)), next);
      if (index > 0) next = syntax_.separator(false, next);
      if (index >= shape.size.first) next = builder_.choice({next, close});
    }
    return syntax_.open(Json::kArray, false, next);
  }

  // --- Objects

  // The texts that would be parsed as a non-string value of one of `types` (a type_bit mask). A
  // string argument between tags has no quotes, so it must avoid these texts.
  Automaton other_types(unsigned types) {
    std::string pattern;
    for (const auto& [type, text] : {std::pair{Json::kNull, "null|None"},
                                     {Json::kBool, "true|false|True|False"},
                                     {Json::kNumber, "-?[0-9][-+.0-9eE]*"},
                                     {Json::kArray, R"(\[[\s\S]*)"},
                                     {Json::kObject, R"(\{[\s\S]*)"}}) {
      if ((types & type_bit(type)) != 0)
        pattern += (pattern.empty() ? "" : "|") + std::string(text);
    }
    if (pattern.empty() || !notation_.json_key_close.empty()) return {};
    return compile_regex(R"(^[ \t\r\n]*()" + pattern + R"()[ \t\r\n]*$)", RegexDialect::kBoth,
                         builder_.steps());
  }

  template <class Key>
  NodeId member(const Key& key, unsigned types, const Conditions& conditions, bool top,
                NodeId next) {
    if (!syntax_.has_tags(top)) return syntax_.key(key, top, builder_.call(rule(conditions), next));
    const NodeId close = syntax_.close_tag(next);
    const NodeId text = builder_.choice();
    for (const Shape& shape : solver_.solve(conditions)) {
      if (shape.type != Json::kString) continue;
      report_unenforced(shape);
      const Automaton allowed = difference(language(shape), other_types(types), builder_.steps());
      builder_.add_branch(text,
                          builder_.call(syntax_.raw_string(allowed, shape.size, kEnd), close));
    }
    return syntax_.key(key, top, builder_.call(rule(conditions, false), close), text);
  }

  Automaton unlisted_names(const Shape& shape, std::vector<std::string_view> listed) {
    StepBudget& steps = builder_.steps();
    listed.insert(listed.end(), shape.forbidden.begin(), shape.forbidden.end());
    Automaton names = difference(any_text(), one_of(listed), steps);
    for (const Json* part : shape.parts) {
      const Json* schema = part->find("propertyNames");
      if (schema == nullptr) continue;
      Automaton refused = any_text();
      for (const Shape& name : solver_.solve({{schema}})) {
        if (name.type != Json::kString) continue;
        report_unenforced(name);
        const Range size{name.size.first, name.size.last == kUnbounded
                                              ? kUnbounded
                                              : std::min(name.size.last, name.size.first + 255)};
        refused = difference(
            refused, intersection(language(name), of_length(size.first, size.last), steps), steps);
      }
      names = difference(names, refused, steps);
    }
    return names;
  }

  // Groups the keys that are not in `listed` by the patternProperties entry that they match. A key
  // that matches two patterns is never generated. One that matches none is generated only if the
  // schema has additionalProperties, lists no keys or patterns, or needs it for minProperties.
  std::vector<KeyClass> key_classes(const Shape& shape,
                                    const std::vector<std::string_view>& listed) {
    std::map<std::string_view, const Json*> patterns;
    bool lists = false;
    bool allows_unlisted = shape.size.first > listed.size();
    for (const Json* part : shape.parts) {
      const Json* table = part->find("patternProperties");
      for (size_t i = 0; table != nullptr && i < table->keys.size(); ++i)
        patterns[table->keys[i]] = part;
      lists = lists || table != nullptr || part->find("properties") != nullptr;
      allows_unlisted = allows_unlisted || part->find("additionalProperties") != nullptr;
    }
    std::vector<KeyClass> classes;
    std::optional<Automaton> names;
    const auto add = [&](const std::string_view* own) {
      Conditions conditions;
      for (const Json* part : shape.parts) {
        const Json* table = own != nullptr ? part->find("patternProperties") : nullptr;
        const Json* schema = table != nullptr ? table->find(*own) : nullptr;
        if (schema == nullptr) schema = part->find("additionalProperties");
        if (schema != nullptr && !schema->truth) conditions.push_back({schema});
      }
      if (is_unsatisfiable(conditions)) return;
      if (!names) names = unlisted_names(shape, listed);
      Automaton keys = *names;
      for (const auto& [text, part] : patterns) {
        const bool is_own = &text == own;
        const Automaton& matching =
            document_
                .pattern(*part, "patternProperties", text,
                         is_own ? RegexDialect::kBoth : RegexDialect::kEither)
                .language;
        keys = is_own ? intersection(keys, matching, builder_.steps())
                      : difference(keys, matching, builder_.steps());
      }
      if (!keys.states.empty()) classes.push_back({std::move(keys), std::move(conditions)});
    };
    for (const auto& pair : patterns) add(&pair.first);
    if (allows_unlisted || !lists) add(nullptr);
    return classes;
  }

  // Removes from `keys` those that can have no value, and sorts the rest if the notation needs it.
  // Returns false if a required key was removed.
  bool usable_keys(const Shape& shape, std::vector<std::string_view>& keys) {
    std::erase_if(keys, [&](std::string_view key) {
      return !solver_.allows_key(shape, key) ||
             (!shape.required.contains(key) && is_unsatisfiable(solver_.member(shape, key)));
    });
    if (notation_.kind == Notation::kBare) {
      std::sort(keys.begin(), keys.end(), [](std::string_view a, std::string_view b) {
        return std::lexicographical_compare(
            a.begin(), a.end(), b.begin(), b.end(),
            [](uint8_t x, uint8_t y) { return std::tolower(x) < std::tolower(y); });
      });
    }
    return std::count_if(keys.begin(), keys.end(), [&](auto key) {
             return shape.required.contains(key);
           }) == std::ssize(shape.required);
  }

  NodeId object(const Shape& shape, bool top) {
    std::vector<std::string_view> keys = solver_.declared_keys(shape);
    std::vector<KeyClass> classes = key_classes(shape, keys);
    if (!usable_keys(shape, keys)) return kNever;
    const bool max_binds =
        shape.size.last != kUnbounded && (!classes.empty() || keys.size() > shape.size.last);
    const bool min_binds = shape.size.first > std::max<size_t>(shape.required.size(), 1);
    return max_binds || min_binds ? counted_object(shape, keys, std::move(classes), top)
                                  : unordered_object(shape, keys, classes, top);
  }

  // An object whose optional members may come in any order, so that writing one never rules out
  // another. In a tool's arguments the required members may too, since the model has seen the
  // schema. In an answer they keep the schema's order, on which clients rely. The rule's counter
  // (see Node) records progress: its low bits count the ordered members written so far, and each
  // higher bit marks one other member. Optional members that get no bit may repeat.
  NodeId unordered_object(const Shape& shape, const std::vector<std::string_view>& keys,
                          const std::vector<KeyClass>& classes, bool top) {
    constexpr size_t kCountBits = 32;
    const auto required = static_cast<uint32_t>(shape.required.size());
    const bool keeps_order = options_.arguments == nullptr || keys.size() > kCountBits;
    const uint32_t ordered = keeps_order ? required : 0;
    uint32_t next_bit = std::bit_ceil(ordered + 1);  // 0 once all bits are taken
    const uint32_t position_mask = next_bit - 1;

    const NodeId first = builder_.choice();
    const NodeId after_member = builder_.choice();
    const auto add_member = [&](NodeId body, uint32_t mask, uint32_t expected, uint32_t increment) {
      const NodeId own = builder_.call(body, after_member);
      builder_.add_branch(first, builder_.track(mask, expected, increment, own));
      builder_.add_branch(after_member,
                          builder_.track(mask, expected, increment, syntax_.separator(top, own)));
    };
    NodeId entry = syntax_.open(Json::kObject, top, first);
    uint32_t position = 0;
    uint32_t required_bits = 0;
    for (const std::string_view key : keys) {
      const NodeId body = member(key, types_.of(key), solver_.member(shape, key), top, kEnd);
      const bool is_required = shape.required.contains(key);
      if (is_required) entry = builder_.guard(body, entry);
      if (is_required && keeps_order) {
        add_member(body, position_mask, position++, 1);
        continue;
      }
      add_member(body, next_bit, 0, next_bit);
      if (is_required) required_bits |= next_bit;
      next_bit <<= 1;
    }
    for (const KeyClass& each : classes) {
      add_member(member(each.names, types_.others, each.conditions, top, kEnd), position_mask,
                 ordered, 0);
    }
    const NodeId close = builder_.track(position_mask | required_bits, ordered | required_bits, 0,
                                        builder_.reset(0, syntax_.close(Json::kObject, top, kEnd)));
    builder_.add_branch(after_member, close);
    if (required == 0 && shape.size.first == 0) builder_.add_branch(first, close);
    return entry;
  }

  // An object under minProperties or maxProperties. The rule's one counter (see Node) holds the
  // number of members and cannot also record which were written, so they come in the order of
  // `keys`, with unlisted ones last.
  NodeId counted_object(const Shape& shape, const std::vector<std::string_view>& keys,
                        std::vector<KeyClass> classes, bool top) {
    const uint32_t min_members = shape.size.first > shape.required.size() ? shape.size.first : 0;
    if (min_members > shape.required.size() + 1 &&
        !classes.empty()) {  // a repeated unlisted key would count only once
      if (keys.size() >= min_members) {
        classes.clear();
      } else {
        const auto asks = [](const Json* part) { return part->find("minProperties") != nullptr; };
        const auto part = std::find_if(shape.parts.begin(), shape.parts.end(), asks);
        report({part == shape.parts.end() ? &document_.root() : *part, "minProperties",
                "too few keys are listed"});
      }
    }
    if (classes.empty() && keys.size() < min_members) return kNever;
    const uint32_t max_members =
        classes.empty() && keys.size() <= shape.size.last ? kUnbounded : shape.size.last;
    counts_members_ = counts_members_ || min_members > 0;
    uint32_t required = 0;  // required keys after the current one
    const auto count_member = [&](size_t keys_left, NodeId next) {
      const Range allowed{classes.empty() ? minus(min_members, keys_left) : 0,
                          minus(max_members, required)};
      return builder_.count(allowed, max_members == kUnbounded ? min_members : max_members, next);
    };

    const NodeId close = builder_.reset(min_members, syntax_.close(Json::kObject, top, kEnd));
    NodeId members = builder_.choice();  // any one of the members from the current key on
    const auto after_member = [&] {
      NodeId more = syntax_.separator(top, members);
      if (max_members != kUnbounded) more = builder_.check({0, minus(max_members, 1)}, more);
      return builder_.choice({more, required == 0 ? close : kNever});
    };
    // Each member is a rule of its own, with its own counter, since its key may need one too.
    for (const KeyClass& each : classes) {
      const NodeId body = member(each.names, types_.others, each.conditions, top, kEnd);
      builder_.add_branch(members, count_member(0, builder_.call(body, after_member())));
    }
    for (size_t i = keys.size(); i-- > 0;) {
      const NodeId body =
          member(keys[i], types_.of(keys[i]), solver_.member(shape, keys[i]), top, kEnd);
      const NodeId own = count_member(keys.size() - 1 - i, builder_.call(body, after_member()));
      const bool is_required = shape.required.contains(keys[i]);
      members = is_required ? own : builder_.choice({own, members});
      required += is_required ? 1 : 0;
    }
    return syntax_.open(Json::kObject, top,
                        builder_.choice({members, required == 0 ? close : kNever}));
  }

  Builder& builder_;
  const SchemaOptions& options_;
  const Notation json_;
  const Notation& notation_;
  ValueSyntax syntax_;
  SchemaDocument document_;
  ShapeSolver solver_;
  ArgumentTypes types_;
  Rules rules_;
  std::set<Conditions> unsatisfiable_;
  bool counts_members_ = false;
  std::vector<Rules::iterator> pending_;
  std::map<std::string, NodeId> scalars_;
  std::set<std::pair<const Json*, std::string_view>> reported_;
  std::vector<std::string> warnings_;
};

ArgumentTypes find_argument_types(ShapeSolver& solver, const Json& root) {
  ArgumentTypes types{.others = 0};
  for (const Shape& shape : solver.solve({{&root}})) {
    if (shape.type != Json::kObject) continue;
    Conditions others;
    for (const Json* part : shape.parts) {
      if (part->find("patternProperties") != nullptr) types.others = ArgumentTypes::kAny;
      if (const Json* schema = part->find("additionalProperties")) others.push_back({schema});
    }
    types.others |= types_of(solver.solve(others));
    for (const std::string_view key : solver.declared_keys(shape)) {
      unsigned& own = types.declared[std::string(key)];
      try {
        own |= types_of(solver.solve(solver.member(shape, key)));
      } catch (const Error&) {  // an invalid property must not hide the others' types
        own = ArgumentTypes::kAny;
      }
    }
  }
  return types;
}

}  // namespace

CompiledSchema add_schema(Builder& builder, std::string_view source, const SchemaOptions& options) {
  return Compiler(builder, source, options).run();
}

bool allows_arguments(std::string_view source, std::string_view arguments) {
  try {
    Builder builder;
    const Notation json;
    const NodeId rule = add_schema(builder, source, {.arguments = &json}).rule;
    Recognizer recognizer(builder.finish());
    Recognizer::State state = recognizer.start(rule);
    for (const char byte : arguments) {
      recognizer.begin_token(state);
      state = recognizer.next(state, static_cast<uint8_t>(byte));
    }
    return recognizer.accepts(state);
  } catch (const Error&) {
    return false;
  }
}

ArgumentTypes argument_types(std::string_view source, StepBudget& steps) {
  try {
    SchemaDocument document(source, steps);
    ShapeSolver solver(document);
    return find_argument_types(solver, document.root());
  } catch (const Error&) {
    return {};
  }
}

}  // namespace onebit::grammar
