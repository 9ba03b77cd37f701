#include "grammar/schema.h"

#include <algorithm>
#include <bit>

#include "base/fail.h"
#include "base/log.h"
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

// Keys that the schema does not list, with the conditions on their values.
struct KeyClass {
  Automaton names;
  Conditions conditions;
};

ArgumentTypes find_argument_types(ShapeSolver& solver, const Json& root);

class Compiler {
 public:
  Compiler(Builder& builder, std::string_view source, const SchemaOptions& options)
      : builder_(builder),
        options_(options),
        notation_(options.arguments != nullptr ? *options.arguments : json_),
        spelling_(builder, notation_),
        document_(source, builder.work()),
        solver_(document_) {}

  CompiledSchema run() {
    NodeId entry = compile();
    // Counting towards minProperties takes knowing which keys can have a value, which may show only
    // now.
    while (counts_members_ && note_hopeless()) {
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
    while (!pending_.empty()) {  // a list, so that a long chain of references needs no deep stack
      const auto [key, node] = *pending_.back();
      pending_.pop_back();
      for (const Shape& shape : solver_.solve(key.first)) {
        if (key.second || shape.type != Json::kString) builder_.add_branch(node, value(shape));
      }
    }
    builder_.analyse();
    return entry;
  }

  // Says whether it found any that were not known.
  bool note_hopeless() {
    const size_t before = hopeless_.size();
    for (const auto& [key, node] : rules_) {
      if (key.second && !builder_.grammar().nodes[node].can_end) hopeless_.insert(key.first);
    }
    return hopeless_.size() > before;
  }

  bool is_hopeless(const Conditions& conditions) {
    return hopeless_.contains(conditions) || solver_.solve(conditions).empty();
  }

  // Blames the innermost schema that is wanted and has no value.
  [[noreturn]] void reject_as_empty() {
    const Json* culprit = &document_.root();
    for (const auto& [key, node] : rules_) {
      if (builder_.grammar().nodes[node].can_end || key.first.empty() || !key.second) continue;
      const Json* schema = key.first[0].schema;
      if (schema->type == Json::kObject && schema->serial < culprit->serial) culprit = schema;
    }
    std::string keywords;
    for (const char* keyword : {"oneOf", "not", "if", "contains", "pattern", "format"}) {
      if (culprit->find(keyword) != nullptr)
        keywords += fmt::format("{}'{}'", keywords.empty() ? " (see " : ", ", keyword);
    }
    document_.reject(
        *culprit, "",
        fmt::format(
            "no {} was found that satisfies it{}",
            options_.arguments != nullptr && culprit == &document_.root() ? "object" : "value",
            keywords.empty() ? "" : keywords + ")"));
  }

  void report(const Gap& gap, bool fatal) {
    if (!reported_.insert({gap.schema, gap.keyword}).second ||
        (!fatal && warnings_.size() > kMaxWarnings))
      return;
    std::string message = fmt::format("{} cannot be enforced: {}",
                                      document_.place(*gap.schema, gap.keyword), gap.why);
    if (fatal) fail(ErrorCode::kUnsupported, "{}", message);
    if (warnings_.size() == kMaxWarnings) message = "further keywords cannot be enforced";
    warnings_.push_back(std::move(message));
  }
  void report(const Gap& gap) { report(gap, options_.strict); }

  NodeId rule(const Conditions& conditions, bool with_strings = true) {
    const auto [found, is_new] = rules_.try_emplace({conditions, with_strings}, kNever);
    if (is_new) {
      found->second = builder_.choice();
      pending_.push_back(found);
    }
    return found->second;
  }

  NodeId arguments(const Conditions& root) {
    if (spelling_.has_tags(true)) types_ = find_argument_types(solver_, document_.root());
    std::vector<NodeId> branches;
    for (const Shape& shape : solver_.solve(root)) {
      if (shape.type != Json::kObject) continue;
      for (const Gap& gap : shape.gaps) report(gap);
      if (shape.values && notation_.kind != Notation::kJson) {
        fail(ErrorCode::kUnsupported,
             "'enum' and 'const' cannot be enforced on the arguments as a whole");
      }
      branches.push_back(shape.values ? value(shape) : object(shape, true));
    }
    return builder_.choice(std::move(branches));
  }

  NodeId value(const Shape& shape) {
    for (const Gap& gap : shape.gaps) report(gap);
    if (shape.values) {
      std::vector<NodeId> branches;
      for (const Json* constant : *shape.values)
        branches.push_back(spelling_.constant(*constant, kEnd));
      return builder_.choice(std::move(branches));
    }
    if (shape.type == Json::kArray) return array(shape);
    if (shape.type == Json::kObject) return object(shape, false);
    // Most numbers and strings of a schema are alike, and share a rule.
    const auto [found, is_new] = scalars_.try_emplace(describe(shape), kNever);
    if (!is_new) return found->second;
    return found->second = shape.type == Json::kNumber
                               ? builder_.text_in(shape.numbers.spellings(builder_.work()), kEnd)
                               : spelling_.string(language(shape), shape.size, kEnd);
  }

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
    for (const std::string_view other : shape.not_texts) text += "n\"" + escape_json(other) + '"';
    builder_.work().spend(text.size() / 4);
    return text;
  }

  // Of a string, but for its size.
  Automaton language(const Shape& shape) {
    Work& work = builder_.work();
    if (shape.values) {
      std::vector<std::string_view> texts;
      for (const Json* constant : *shape.values) texts.emplace_back(constant->text);
      return one_of(texts);
    }
    Automaton result = difference(any_text(), one_of(shape.not_texts), work);
    for (const auto& [schema, negated] : shape.patterns) {
      const auto& pattern = document_.pattern(*schema, "pattern", schema->find("pattern")->text,
                                              negated ? Reading::kWide : Reading::kNarrow);
      if (!pattern.unsupported.empty()) report({schema, "pattern", pattern.unsupported});
      result = negated ? difference(result, pattern.language, work)
                       : intersection(result, pattern.language, work);
    }
    for (const Json* schema : shape.formats) {
      const std::string& name = schema->find("format")->text;
      if (const Automaton* format = SchemaDocument::format(name)) {
        result = intersection(result, *format, work);
      } else {  // which the standard allows, and validators let pass
        report({schema, "format", fmt::format("the format '{}' is not known", printable(name))},
               false);
      }
    }
    return result;
  }

  // --- Arrays

  // Each set of values taken so far is a node.
  std::optional<NodeId> unique_array(const Shape& shape) {
    if (ShapeSolver::distinct_items(shape) > 0) return std::nullopt;
    std::map<std::string, const Json*> distinct;
    for (const Shape& item : solver_.solve(solver_.item(shape, 0))) {
      if (!item.values || item.values->size() > kMaxUniqueValues) return std::nullopt;
      for (const Gap& gap : item.gaps) report(gap);
      for (const Json* constant : *item.values) distinct[canonical(*constant)] = constant;
    }
    if (distinct.size() > kMaxUniqueValues) return std::nullopt;
    std::vector<NodeId> items;
    items.reserve(distinct.size());
    for (const auto& pair : distinct) items.push_back(spelling_.constant(*pair.second, kEnd));
    const NodeId close = spelling_.close(Json::kArray, false, kEnd);
    std::vector<NodeId> after(size_t{1} << items.size());
    for (size_t taken = after.size(); taken-- > 0;) {
      const auto size = static_cast<uint32_t>(std::popcount(taken));
      const NodeId more = builder_.choice();
      for (size_t i = 0; i < items.size() && size < shape.size.last; ++i) {
        if ((taken >> i & 1) == 0)
          builder_.add_branch(more, builder_.call(items[i], after[taken | size_t{1} << i]));
      }
      after[taken] = builder_.choice({taken == 0 ? more : spelling_.separator(false, more),
                                      size >= shape.size.first ? close : kNever});
    }
    return spelling_.open(Json::kArray, false, after[0]);
  }

  // What the array must contain comes first in it.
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
      const uint32_t first = ShapeSolver::distinct_items(shape);
      const bool has_room =
          first + times <= shape.size.last && !solver_.solve(solver_.item(shape, first)).empty();
      for (uint32_t i = 0; i < times; ++i)
        shape.item_conditions.emplace_back((has_room ? first : 0) + i, Condition{wanted});
      shape.size.first = std::max(shape.size.first, (has_room && times > 0 ? first : 0) + times);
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
        std::min(std::max(ShapeSolver::distinct_items(shape), 1U), shape.size.last);
    const NodeId close = spelling_.close(Json::kArray, false, kEnd);
    NodeId next = close;
    if (shape.size.last > listed) {
      const NodeId further =
          spelling_.separator(false, builder_.call(rule(solver_.item(shape, listed)), kEnd));
      next = builder_.repeat(
          further, {minus(shape.size.first, listed), minus(shape.size.last, listed)}, close);
    }
    for (uint32_t index = listed; index-- > 0;) {
      next = builder_.call(rule(solver_.item(shape, index)), next);
      if (index > 0) next = spelling_.separator(false, next);
      if (index >= shape.size.first) next = builder_.choice({next, close});
    }
    return spelling_.open(Json::kArray, false, next);
  }

  // --- Objects

  // Between tags, what could be read as one of `types` is no string.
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
    return compile_regex(R"(^[ \t\r\n]*()" + pattern + R"()[ \t\r\n]*$)", Reading::kNarrow,
                         builder_.work());
  }

  template <class Key>
  NodeId member(const Key& key, unsigned types, const Conditions& conditions, bool top,
                NodeId next) {
    if (!spelling_.has_tags(top))
      return spelling_.key(key, top, builder_.call(rule(conditions), next));
    const NodeId close = spelling_.close_tag(next);
    const NodeId text = builder_.choice();
    for (const Shape& shape : solver_.solve(conditions)) {
      if (shape.type != Json::kString) continue;
      for (const Gap& gap : shape.gaps) report(gap);
      const Automaton allowed = difference(language(shape), other_types(types), builder_.work());
      builder_.add_branch(text,
                          builder_.call(spelling_.raw_string(allowed, shape.size, kEnd), close));
    }
    return spelling_.key(key, top, builder_.call(rule(conditions, false), close), text);
  }

  Automaton unlisted_names(const Shape& shape, std::vector<std::string_view> listed) {
    Work& work = builder_.work();
    listed.insert(listed.end(), shape.forbidden.begin(), shape.forbidden.end());
    Automaton names = difference(any_text(), one_of(listed), work);
    for (const Json* part : shape.parts) {
      const Json* schema = part->find("propertyNames");
      if (schema == nullptr) continue;
      Automaton refused = any_text();
      for (const Shape& name : solver_.solve({{schema}})) {
        if (name.type != Json::kString) continue;
        for (const Gap& gap : name.gaps) report(gap);
        const Range size{name.size.first, name.size.last == kUnbounded
                                              ? kUnbounded
                                              : std::min(name.size.last, name.size.first + 255)};
        refused = difference(
            refused, intersection(language(name), of_length(size.first, size.last), work), work);
      }
      names = difference(names, refused, work);
    }
    return names;
  }

  // A key that matches no pattern is left out where the schema lists keys and is silent on others.
  // So is a key that matches two.
  std::vector<KeyClass> key_classes(const Shape& shape,
                                    const std::vector<std::string_view>& listed) {
    std::map<std::string_view, const Json*> patterns;
    bool lists = false;
    bool invites = shape.size.first > listed.size();
    for (const Json* part : shape.parts) {
      const Json* table = part->find("patternProperties");
      for (size_t i = 0; table != nullptr && i < table->keys.size(); ++i)
        patterns[table->keys[i]] = part;
      lists = lists || table != nullptr || part->find("properties") != nullptr;
      invites = invites || part->find("additionalProperties") != nullptr;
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
      if (is_hopeless(conditions)) return;
      if (!names) names = unlisted_names(shape, listed);
      Automaton keys = *names;
      for (const auto& [text, part] : patterns) {
        const bool is_own = &text == own;
        const Automaton& matching = document_
                                        .pattern(*part, "patternProperties", text,
                                                 is_own ? Reading::kNarrow : Reading::kWide)
                                        .language;
        keys = is_own ? intersection(keys, matching, builder_.work())
                      : difference(keys, matching, builder_.work());
      }
      if (!keys.states.empty()) classes.push_back({std::move(keys), std::move(conditions)});
    };
    for (const auto& pair : patterns) add(&pair.first);
    if (invites || !lists) add(nullptr);
    return classes;
  }

  // The keys that can have a value, in the order in which they are written. False if a required one
  // cannot.
  bool usable_keys(const Shape& shape, std::vector<std::string_view>& keys) {
    std::erase_if(keys, [&](std::string_view key) {
      return !solver_.allows_key(shape, key) ||
             (!shape.required.contains(key) && is_hopeless(solver_.member(shape, key)));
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
    const uint32_t least = shape.size.first > shape.required.size() ? shape.size.first : 0;
    if (least > shape.required.size() + 1 &&
        !classes.empty()) {  // unlisted keys could repeat, and then count once
      if (keys.size() >= least) {
        classes.clear();
      } else {
        const auto asks = [](const Json* part) { return part->find("minProperties") != nullptr; };
        const auto part = std::find_if(shape.parts.begin(), shape.parts.end(), asks);
        report({part == shape.parts.end() ? &document_.root() : *part, "minProperties",
                "too few keys are listed"});
      }
    }
    if (classes.empty() && keys.size() < least) return kNever;
    const uint32_t most =
        classes.empty() && keys.size() <= shape.size.last ? kUnbounded : shape.size.last;
    counts_members_ = counts_members_ || least > 0;
    const bool counted = least > 0 || most != kUnbounded;
    uint32_t required = 0;  // among the keys after the one at hand
    const auto tally = [&](size_t keys_left, NodeId next) {
      if (!counted) return next;
      const Range allowed{classes.empty() ? minus(least, keys_left) : 0, minus(most, required)};
      return builder_.count(allowed, most == kUnbounded ? least : most, next);
    };

    NodeId close = spelling_.close(Json::kObject, top, kEnd);
    if (counted) close = builder_.reset(least, close);
    NodeId members = builder_.choice();  // one of the members from here on
    const auto after_member = [&] {
      NodeId more = spelling_.separator(top, members);
      if (most != kUnbounded) more = builder_.check({0, minus(most, 1)}, more);
      return builder_.choice({more, required == 0 ? close : kNever});
    };
    // A counted member is a rule of its own, since its key may have a count too.
    for (const KeyClass& each : classes) {
      const NodeId body = member(each.names, types_.others, each.conditions, top, kEnd);
      builder_.add_branch(members, tally(0, builder_.call(body, after_member())));
    }
    for (size_t i = keys.size(); i-- > 0;) {
      const Conditions conditions = solver_.member(shape, keys[i]);
      const NodeId next = after_member();
      const NodeId body =
          member(keys[i], types_.of(keys[i]), conditions, top, counted ? kEnd : next);
      const NodeId own = counted ? tally(keys.size() - 1 - i, builder_.call(body, next)) : body;
      const bool is_required = shape.required.contains(keys[i]);
      members = is_required ? own : builder_.choice({own, members});
      required += is_required ? 1 : 0;
    }
    return spelling_.open(Json::kObject, top,
                          builder_.choice({members, required == 0 ? close : kNever}));
  }

  Builder& builder_;
  const SchemaOptions& options_;
  const Notation json_;
  const Notation& notation_;
  Spelling spelling_;
  SchemaDocument document_;
  ShapeSolver solver_;
  ArgumentTypes types_;
  Rules rules_;
  std::set<Conditions> hopeless_;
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
      } catch (const Error&) {  // a fault in one property does not hide the types of the others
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

ArgumentTypes argument_types(std::string_view source, Work& work) {
  try {
    SchemaDocument document(source, work);
    ShapeSolver solver(document);
    return find_argument_types(solver, document.root());
  } catch (const Error&) {
    return {};
  }
}

}  // namespace onebit::grammar
