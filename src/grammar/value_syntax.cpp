#include "grammar/value_syntax.h"

#include <fmt/core.h>

#include "base/fail.h"
#include "base/log.h"
#include "grammar/numbers.h"
#include "grammar/regex.h"

namespace onebit::grammar {
namespace {

constexpr uint32_t kDeepestIndent = 40;
constexpr size_t kLongestPlainNumber = 30;

}  // namespace

const RangeSet& word_characters() {
  static const RangeSet set = {{'$', '$'}, {'+', '+'},     {'-', '.'},
                               {'0', '9'}, {'@', 'Z'},     {'_', '_'},
                               {'a', 'z'}, {0x80, 0xD7FF}, {0xE000, kLastCode}};
  return set;
}

ValueSyntax::ValueSyntax(Builder& builder, const Notation& notation)
    : builder_(builder), notation_(notation) {
  const Phrase& end = notation.kind == Notation::kBare ? notation.quote : notation.value_close;
  // Only a terminator that is plain text can occur inside a string.
  if (end.size() == 1 && end[0].kind == PhrasePart::kText) {
    const std::string_view text = end[0].text;
    terminated_ = containing({&text, 1});
  }
}

// Optional white space between JSON tokens. It is bounded, so that a model cannot emit it forever.
NodeId ValueSyntax::gap(NodeId next) {
  if (notation_.kind == Notation::kBare) return next;
  if (gap_ == kNever) {
    const NodeId indent = builder_.text_in(run_of(set_of(" \t")), kEnd, {0, kDeepestIndent});
    gap_ = builder_.choice({kEnd, builder_.text(" ", kEnd), builder_.text("\n", indent)});
  }
  return builder_.call(gap_, next);
}

NodeId ValueSyntax::open(Json::Type container, bool top, NodeId next) {
  if (has_tags(top)) return next;
  const bool call = top && notation_.kind == Notation::kPython;
  return builder_.text(call ? "(" : container == Json::kArray ? "[" : "{", gap(next));
}

NodeId ValueSyntax::close(Json::Type container, bool top, NodeId next) {
  if (has_tags(top)) return next;
  const bool call = top && notation_.kind == Notation::kPython;
  return gap(builder_.text(call ? ")" : container == Json::kArray ? "]" : "}", next));
}

NodeId ValueSyntax::separator(bool top, NodeId next) {
  return has_tags(top) ? next : builder_.text(",", gap(next));
}

// Returns a rule for the escape sequences of the characters in `set` that need one, or kNever.
// Arbitrary \uXXXX escapes are allowed only if `set` holds every character.
NodeId ValueSyntax::escapes(const RangeSet& set, char quote) {
  const bool any = set == all_characters();
  const RangeSet special =
      any ? set : common(set, merged({{0, 0x1F}, {'"', '"'}, {'\'', '\''}, {'\\', '\\'}}));
  const auto [found, is_new] = escapes_.try_emplace({special, quote}, kNever);
  if (!is_new) return found->second;
  std::string letters = any ? "/" : "";
  const std::string meant = std::string("\b\f\n\r\t\\") + quote;
  for (size_t i = 0; i < meant.size(); ++i) {
    if (contains(special, meant[i])) letters += i < 5 ? "bfnrt"[i] : meant[i];
  }
  std::vector<NodeId> branches;
  if (!letters.empty()) branches.push_back(builder_.character(set_of(letters), kEnd));
  if (any) {
    constexpr std::string_view kUnit =
        R"(^u([\da-cA-CefEF][\da-fA-F]{3}|[dD][0-7][\da-fA-F]{2})"
        R"(|[dD][89abAB][\da-fA-F]{2}\\u[dD][c-fC-F][\da-fA-F]{2})$)";
    branches.push_back(
        builder_.text_in(compile_regex(kUnit, RegexDialect::kBoth, builder_.steps()), kEnd));
  }
  for (uint32_t high = 0; !any && high < 2; ++high) {
    std::string digits;
    for (uint32_t low = 0; low < 16; ++low) {
      if (contains(special, high * 16 + low)) digits += "0123456789abcdef"[low];
    }
    if (digits.empty()) continue;
    branches.push_back(
        builder_.text(fmt::format("u00{}", high), builder_.character(set_of(digits), kEnd)));
  }
  if (!branches.empty()) found->second = builder_.text("\\", builder_.choice(std::move(branches)));
  return found->second;
}

NodeId ValueSyntax::escaped_character(const RangeSet& set, char quote, NodeId next) {
  const uint32_t code = static_cast<uint8_t>(quote);
  const NodeId plain =
      builder_.character(common(set, inverse({{0, 0x1F}, {code, code}, {'\\', '\\'}})), next);
  const NodeId rule = escapes(set, quote);
  return rule == kNever ? plain : builder_.choice({plain, builder_.call(rule, next)});
}

NodeId ValueSyntax::raw_string(const Automaton& language, Range length, NodeId next) {
  return builder_.text_in(difference(language, terminated_, builder_.steps()), next, length);
}

NodeId ValueSyntax::string(const Automaton& language, Range length, NodeId next) {
  if (notation_.kind == Notation::kBare) {
    return builder_.phrase(notation_.quote,
                           raw_string(language, length, builder_.phrase(notation_.quote, next)));
  }
  const Automaton allowed = difference(language, terminated_, builder_.steps());
  std::vector<NodeId> branches;
  for (const char quote : std::string_view(notation_.kind == Notation::kPython ? "\"'" : "\"")) {
    const auto writer = [&](const RangeSet& set, NodeId to) {
      return escaped_character(set, quote, to);
    };
    const NodeId body = builder_.text_in(allowed, builder_.text({&quote, 1}, next), length, writer);
    branches.push_back(builder_.text({&quote, 1}, body));
  }
  return builder_.choice(std::move(branches));
}

NodeId ValueSyntax::quoted(std::string_view text, NodeId next) {
  if (notation_.kind != Notation::kJson) return string(one_of({&text, 1}), {0, kUnbounded}, next);
  return builder_.text('"' + escape_json(text) + '"', next);
}

NodeId ValueSyntax::constant(const Json& value, NodeId next) {
  if (value.type == Json::kString) return quoted(value.text, next);
  if (value.type == Json::kNumber) {
    const std::string plain = Decimal::parse(value.text).text();
    return builder_.text(plain.size() <= kLongestPlainNumber ? plain : value.text, next);
  }
  if (value.type < Json::kNumber) {
    const NodeId json = builder_.text(dump(value), next);
    if (notation_.kind != Notation::kPython && notation_.kind != Notation::kTagged) return json;
    // Jinja templates print None, True and False, so models have learned to write them.
    return builder_.choice({json, builder_.text(value.type == Json::kNull ? "None"
                                                : value.truth             ? "True"
                                                                          : "False",
                                                next)});
  }
  next = close(value.type, false, next);
  for (size_t i = value.items.size(); i-- > 0;) {
    next = constant(value.items[i], next);
    if (value.type == Json::kObject) next = key(value.keys[i], false, next);
    if (i > 0) next = separator(false, next);
  }
  return open(value.type, false, next);
}

bool ValueSyntax::has_bare_keys(bool top) const {
  return notation_.kind == Notation::kBare || (top && notation_.kind == Notation::kPython);
}

NodeId ValueSyntax::after_key(bool top, NodeId json, NodeId text) {
  if (!has_tags(top))
    return builder_.text(top && notation_.kind == Notation::kPython ? "=" : ":", gap(json));
  const std::string_view pad = notation_.padded ? "\n" : "";
  if (notation_.json_key_close.empty()) {
    return builder_.phrase(notation_.key_close, builder_.text(pad, builder_.choice({json, text})));
  }
  return builder_.choice({builder_.phrase(notation_.json_key_close, json),
                          builder_.phrase(notation_.key_close, text)});
}

NodeId ValueSyntax::close_tag(NodeId next) {
  return builder_.text(notation_.padded ? "\n" : "",
                       builder_.phrase(notation_.value_close, builder_.spaces(next)));
}

NodeId ValueSyntax::key(std::string_view name, bool top, NodeId json, NodeId text) {
  const NodeId next = after_key(top, json, text);
  if (has_tags(top)) {
    if (name.empty() || name.find_first_of("<>\"\n") != std::string_view::npos) {
      fail(ErrorCode::kUnsupported, "this model's tool calls cannot spell the property '{}'",
           printable(name));
    }
    return builder_.phrase(notation_.key_open, builder_.text(name, next));
  }
  if (has_bare_keys(top) && run_of(word_characters(), false).matches(name))
    return builder_.text(name, next);
  return quoted(name, next);
}

NodeId ValueSyntax::key(const Automaton& names, bool top, NodeId json, NodeId text) {
  const NodeId next = after_key(top, json, text);
  if (!has_tags(top) && !has_bare_keys(top)) return string(names, {0, kUnbounded}, next);
  const NodeId bare = builder_.text_in(
      intersection(names, run_of(word_characters(), false), builder_.steps()), next);
  if (has_tags(top)) return builder_.phrase(notation_.key_open, bare);
  return builder_.choice({bare, string(names, {0, kUnbounded}, next)});
}

}  // namespace onebit::grammar
