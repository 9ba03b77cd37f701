#include "grammar/gbnf.h"

#include <algorithm>

#include "base/fail.h"
#include "base/log.h"
#include "tokenizer/utf8.h"

namespace onebit::grammar {
namespace {

constexpr int kMaxDepth = 200;
constexpr uint32_t kLargestNumber = 1'000'000'000;

// The syntax tree of a rule's right-hand side.
struct Term {
  enum Kind { kText, kCharacter, kTokens, kRule, kSequence, kChoice, kRepeat };

  Kind kind = kSequence;
  std::string text;
  RangeSet set;
  NodeId rule = kNever;
  Range times;
  std::vector<Term> parts;
};

class Reader {
 public:
  Reader(Builder& builder, std::string_view source, const Tokenizer* tokenizer)
      : builder_(builder), source_(source), tokenizer_(tokenizer) {}

  NodeId read() {
    if (at_ = valid_prefix(source_); at_ < source_.size()) reject("it is not UTF-8");
    at_ = 0;
    for (skip(true); at_ < source_.size(); skip(true)) definition();
    for (const auto& [name, rule] : rules_) {
      at_ = rule.first_use;
      if (!rule.defined) reject(fmt::format("the rule '{}' is not defined", printable(name)));
    }
    if (!rules_.contains("root")) fail(ErrorCode::kBadInput, "it has no rule named 'root'");
    return rules_["root"].node;
  }

 private:
  struct Rule {
    NodeId node = kNever;
    size_t first_use = 0;
    bool defined = false;
  };

  [[noreturn]] void reject(std::string_view what) const {
    fail(ErrorCode::kBadInput, "line {}: {}",
         1 + std::count(source_.begin(), source_.begin() + at_, '\n'), what);
  }
  [[noreturn]] void expected(std::string_view what) const {
    const std::string_view rest = source_.substr(at_, source_.find('\n', at_) - at_);
    reject(fmt::format("expected {} {}", what,
                       rest.empty() ? "at its end" : "before '" + printable(rest, 20) + "'"));
  }

  char peek() const { return at_ < source_.size() ? source_[at_] : '\0'; }
  bool take(std::string_view word) {
    if (!source_.substr(at_).starts_with(word)) return false;
    at_ += word.size();
    return true;
  }

  void skip(bool newlines) {
    while (peek() == ' ' || peek() == '\t' || peek() == '\r' || peek() == '#' ||
           (newlines && peek() == '\n')) {
      at_ = peek() == '#' ? std::min(source_.find('\n', at_), source_.size()) : at_ + 1;
    }
  }

  std::string_view name() {
    const size_t begin = at_;
    while (std::isalnum(static_cast<uint8_t>(peek())) != 0 || peek() == '-' || peek() == '_') ++at_;
    return source_.substr(begin, at_ - begin);
  }

  Rule& rule(std::string_view word) {
    const auto [found, is_new] = rules_.try_emplace(word);
    if (is_new) found->second = {builder_.choice(), at_};
    return found->second;
  }

  uint32_t number() {
    if (peek() < '0' || peek() > '9') expected("a number");
    uint64_t value = 0;
    for (; peek() >= '0' && peek() <= '9'; ++at_) {
      value = value * 10 + (peek() - '0');
      if (value > kLargestNumber)
        reject(fmt::format("a number is past the limit of {}", kLargestNumber));
    }
    return value;
  }

  void definition() {
    const std::string_view word = name();
    if (word.empty()) expected("the name of a rule");
    skip(false);
    if (!take("::=")) expected("'::='");
    Rule& defined = rule(word);
    if (defined.defined) reject(fmt::format("the rule '{}' is defined twice", printable(word)));
    defined.defined = true;
    builder_.add_branch(defined.node, lower(choice(0), kEnd));
    if (at_ < source_.size() && peek() != '\n') expected("the end of the rule");
  }

  // Consumes a '|' if one comes next, on this line or a later one.
  bool take_bar() {
    const size_t begin = at_;
    skip(true);
    if (take("|")) return true;
    at_ = begin;
    return false;
  }

  Term choice(int depth) {
    Term term{.kind = Term::kChoice};
    do {
      Term& sequence = term.parts.emplace_back();
      // "a ::= b |" may be followed by the next rule: its last alternative is then empty.
      const size_t begin = at_;
      skip(true);
      const size_t first = at_;
      name();
      skip(false);
      at_ = take("::=") ? begin : first;
      for (skip(depth > 0); std::string_view("|)\n\0", 4).find(peek()) == std::string_view::npos;
           skip(depth > 0)) {
        sequence.parts.push_back(repeated(depth));
      }
    } while (take_bar());
    return term;
  }

  Term repeated(int depth) {
    Term term = atom(depth);
    for (int wraps = 0;; ++wraps) {
      if (wraps > 3) reject("too many repetitions follow one another");
      skip(depth > 0);
      Term repeat{.kind = Term::kRepeat,
                  .times = {peek() == '+' ? 1U : 0U, peek() == '?' ? 1 : kUnbounded}};
      if (take("{")) {
        repeat.times = bounds();
      } else if (!take("*") && !take("+") && !take("?")) {
        return term;
      }
      repeat.parts.push_back(std::move(term));
      term = std::move(repeat);
    }
  }

  Range bounds() {
    skip(true);
    Range times;
    times.first = times.last = peek() == ',' ? 0 : number();
    skip(true);
    if (take(",")) {
      skip(true);
      times.last = peek() == '}' ? kUnbounded : number();
      skip(true);
    }
    if (!take("}")) expected("'}'");
    if (times.first > times.last) reject("a repetition's bounds are out of order");
    return times;
  }

  Term atom(int depth) {
    builder_.steps().spend(30);
    if (take(".")) return {.kind = Term::kCharacter, .set = all_characters()};
    if (take("[")) return {.kind = Term::kCharacter, .set = bracket()};
    if (peek() == '<' || peek() == '!') return {.kind = Term::kTokens, .set = tokens()};
    if (take("\"")) {
      Term term{.kind = Term::kText};
      while (!take("\"")) {
        const uint32_t code = character("'\"'");
        if (!contains(all_characters(), code)) reject("a surrogate is no character");
        append_utf8(code, term.text);
      }
      return term;
    }
    if (take("(")) {
      if (depth == kMaxDepth)
        reject(fmt::format("parentheses nest deeper than the limit of {}", kMaxDepth));
      Term term = choice(depth + 1);
      if (!take(")")) expected("')'");
      return term;
    }
    const std::string_view word = name();
    if (word.empty()) expected("a text, a class, a token, a rule or '('");
    return {.kind = Term::kRule, .rule = rule(word).node};
  }

  uint32_t character(std::string_view closer) {
    if (at_ == source_.size()) expected(closer);
    if (!take("\\")) {
      const Utf8Char next = first_char(source_.substr(at_));
      at_ += next.size;
      return next.code;
    }
    const size_t simple = std::string_view("trn\\\"[]-^'/").find(peek());
    const size_t width = std::string_view("xuU").find(peek());
    if (simple == std::string_view::npos && width == std::string_view::npos)
      expected("an escape such as \\n or \\x41");
    ++at_;
    if (simple != std::string_view::npos) return static_cast<uint8_t>("\t\r\n\\\"[]-^'/"[simple]);
    uint32_t code = 0;
    for (int i = 0; i < 2 << width; ++i, ++at_) {
      const size_t digit = std::string_view("0123456789abcdefABCDEF").find(peek());
      if (digit == std::string_view::npos) expected("a hexadecimal digit");
      code = code * 16 + (digit < 16 ? digit : digit - 6);
    }
    if (code > kLastCode) reject("an escape is past the end of Unicode");
    return code;
  }

  RangeSet bracket() {
    const bool negated = take("^");
    RangeSet ranges;
    while (!take("]")) {
      Range range;
      range.first = range.last = character("']'");
      if (!source_.substr(at_).starts_with("-]") && take("-")) range.last = character("']'");
      if (range.first > range.last) reject("a range's ends are out of order");
      ranges.push_back(range);
    }
    return negated ? inverse(merged(ranges)) : merged(ranges);
  }

  RangeSet tokens() {
    const bool negated = take("!");
    if (tokenizer_ == nullptr) reject("a token needs a vocabulary");
    const uint32_t last = tokenizer_->size() - 1;
    RangeSet set;
    if (take("<[")) {
      do {
        Range range;
        range.first = range.last = number();
        if (take("-")) range.last = number();
        if (range.first > range.last || range.last > last)
          reject(fmt::format("token ids run from 0 to {}", last));
        set.push_back(range);
      } while (take(","));
      if (!take("]>")) expected("']>'");
    } else {
      const size_t end = source_.find('>', at_);
      if (peek() != '<' || end == std::string_view::npos)
        expected("a token such as <think> or <[1000]>");
      const std::string_view spelled = source_.substr(at_, end + 1 - at_);
      const std::vector<Token> ids = tokenizer_->encode(spelled, {.parse_special = true});
      if (ids.size() != 1)
        reject(fmt::format("{} is not one token of this model", printable(spelled)));
      at_ = end + 1;
      set = {{static_cast<uint32_t>(ids[0]), static_cast<uint32_t>(ids[0])}};
    }
    set = merged(std::move(set));
    builder_.name_tokens(set);
    return negated ? inverse(set, last) : set;
  }

  // Compiles `term` to grammar nodes that lead to `next`.
  NodeId lower(const Term& term, NodeId next) {
    std::vector<NodeId> branches;
    switch (term.kind) {
      case Term::kText: return builder_.text(term.text, next);
      case Term::kCharacter: return builder_.character(term.set, next);
      case Term::kTokens: return builder_.tokens(term.set, next);
      case Term::kRule: return builder_.call(term.rule, next);
      case Term::kSequence:
        for (size_t i = term.parts.size(); i-- > 0;) next = lower(term.parts[i], next);
        return next;
      case Term::kChoice:
        branches.reserve(term.parts.size());
        for (const Term& part : term.parts) branches.push_back(lower(part, next));
        return builder_.choice(std::move(branches));
      case Term::kRepeat: break;
    }
    if (term.times == Range{0, 1}) return builder_.choice({lower(term.parts[0], next), next});
    if (term.times.first > 1 || term.times.last != kUnbounded) {
      return builder_.repeat(lower(term.parts[0], kEnd), term.times, next);
    }
    const NodeId loop = builder_.choice();
    const NodeId body = lower(term.parts[0], loop);
    builder_.add_branch(loop, body);
    builder_.add_branch(loop, next);
    return term.times.first == 0 ? loop : body;
  }

  Builder& builder_;
  std::string_view source_;
  const Tokenizer* tokenizer_;
  size_t at_ = 0;
  std::map<std::string_view, Rule> rules_;
};

}  // namespace

NodeId add_gbnf(Builder& builder, std::string_view source, const Tokenizer* tokenizer) {
  if (source.size() > kMaxSourceBytes) {
    fail(ErrorCode::kBadInput, "it has {} bytes; the limit is {}", source.size(), kMaxSourceBytes);
  }
  return Reader(builder, source, tokenizer).read();
}

}  // namespace onebit::grammar
