#include "grammar/regex.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <utility>

#include "base/fail.h"
#include "tokenizer/utf8.h"

namespace onebit::grammar {
namespace {

constexpr int kMaxGroupDepth = 100;
constexpr size_t kMaxNfaStates = 200'000;

// The characters whose general category begins with `name`, such as L or Nd.
RangeSet category(std::string_view name) {
  static const std::map<std::string, RangeSet> by_name = [] {
    std::array<RangeSet, 32> sets;
    for (uint32_t code = 0; code <= kLastCode; ++code) {
      RangeSet& set = sets[utf8proc_category(static_cast<int32_t>(code))];
      if (set.empty() || set.back().last + 1 != code) set.push_back({code, code});
      set.back().last = code;
    }
    std::map<std::string, RangeSet> result;
    for (const RangeSet& set : sets) {
      if (!set.empty()) result[utf8proc_category_string(static_cast<int32_t>(set[0].first))] = set;
    }
    return result;
  }();
  RangeSet ranges;
  for (const auto& [each, set] : by_name) {
    if (each.starts_with(name)) ranges.insert(ranges.end(), set.begin(), set.end());
  }
  return merged(std::move(ranges));
}

RangeSet joined(RangeSet a, const RangeSet& b) {
  a.insert(a.end(), b.begin(), b.end());
  return merged(std::move(a));
}

// The class \d, \w or \s: the characters that are in it in both ECMAScript and Python, or, if
// `wide`, in either.
RangeSet named_class(char32_t letter, bool wide) {
  if (letter == 'd') return wide ? category("Nd") : RangeSet{{'0', '9'}};
  if (letter == 'w') {
    const RangeSet ascii = {{'0', '9'}, {'A', 'Z'}, {'_', '_'}, {'a', 'z'}};
    return wide ? joined(joined(category("L"), category("N")), ascii) : ascii;
  }
  const RangeSet spaces = {{'\t', '\r'},     {' ', ' '},       {0xA0, 0xA0},
                           {0x1680, 0x1680}, {0x2000, 0x200A}, {0x2028, 0x2029},
                           {0x202F, 0x202F}, {0x205F, 0x205F}, {0x3000, 0x3000}};
  return wide ? joined(spaces, {{0x1C, 0x1F}, {0x85, 0x85}, {0xFEFF, 0xFEFF}}) : spaces;
}

struct Term {
  enum Kind { kSet, kSequence, kChoice, kRepeat, kStart, kEnd, kAhead, kNotAhead };

  Kind kind = kSequence;
  RangeSet set;
  std::vector<Term> parts;
  Range times;
};

class Parser {
 public:
  Parser(std::string_view pattern, bool wide, StepBudget& steps)
      : text_(decode_utf8(pattern)), wide_(wide), steps_(steps) {}

  Term parse() {
    Term term = choice(0);
    if (at_ < text_.size()) malformed("')' closes nothing");
    return term;
  }

 private:
  [[noreturn]] static void malformed(std::string_view what) {
    fail(ErrorCode::kBadInput, "{}", what);
  }
  [[noreturn]] static void unsupported(std::string_view what) {
    fail(ErrorCode::kUnsupported, "it uses {}", what);
  }

  char32_t peek(size_t ahead = 0) const {
    return at_ + ahead < text_.size() ? text_[at_ + ahead] : kLastCode + 1;
  }
  bool take(std::u32string_view word) {
    if (!std::u32string_view(text_).substr(at_).starts_with(word)) return false;
    at_ += word.size();
    return true;
  }

  Term choice(int depth) {
    if (depth > kMaxGroupDepth)
      unsupported(fmt::format("groups nested deeper than {}", kMaxGroupDepth));
    Term term{.kind = Term::kChoice};
    do {
      Term sequence;
      while (at_ < text_.size() && peek() != '|' && peek() != ')')
        sequence.parts.push_back(repeated(atom(depth)));
      term.parts.push_back(std::move(sequence));
    } while (take(U"|"));
    return term;
  }

  bool number(uint32_t& value) {
    const size_t begin = at_;
    for (value = 0; peek() >= '0' && peek() <= '9'; ++at_)
      value = std::min(value * 10 + (peek() - '0'), 100'000'000U);
    return at_ > begin;
  }

  bool quantifier(Range& times) {
    const size_t begin = at_;
    times = {peek() == '+' ? 1U : 0U, peek() == '?' ? 1 : kUnbounded};
    if (take(U"*") || take(U"+") || take(U"?")) return true;
    if (take(U"{,")) unsupported("'{,', which validators read differently");
    if (take(U"{") && number(times.first)) {
      times.last = times.first;
      if (take(U",") && !number(times.last)) times.last = kUnbounded;
      if (take(U"}")) return true;
    }
    at_ = begin;
    return false;
  }

  Term repeated(Term term) {
    Term repeat{.kind = Term::kRepeat};
    if (!quantifier(repeat.times)) return term;
    if (repeat.times.first > repeat.times.last) malformed("a repetition's bounds are out of order");
    if (peek() == '+') unsupported("a possessive quantifier");
    take(U"?");
    repeat.parts.push_back(std::move(term));
    return repeat;
  }

  Term atom(int depth) {
    steps_.spend(20);
    if (Range times; quantifier(times)) malformed("a quantifier has nothing to repeat");
    if (take(U"^") || take(U"\\A")) return {.kind = Term::kStart};
    if (take(U"$") || take(U"\\Z") || take(U"\\z")) return {.kind = Term::kEnd};
    if (take(U"(")) return group(depth);
    RangeSet set;
    if (take(U".")) {
      set = inverse(wide_ ? set_of("\n") : RangeSet{{'\n', '\n'}, {'\r', '\r'}, {0x2028, 0x2029}});
    } else {
      set = take(U"[") ? bracket() : member(wide_, false);
    }
    return {.kind = Term::kSet, .set = common(set, all_characters())};
  }

  Term group(int depth) {
    Term term;
    if (take(U"?<=") || take(U"?<!")) unsupported("a look-behind");
    if (take(U"?=")) {
      term.kind = Term::kAhead;
    } else if (take(U"?!")) {
      term.kind = Term::kNotAhead;
    } else if (take(U"?<") || take(U"?P<")) {
      while (at_ < text_.size() && !take(U">")) ++at_;
    } else if (!take(U"?:") && peek() == '?') {
      unsupported("a flag or a special group");
    }
    wide_ = wide_ != (term.kind == Term::kNotAhead);
    term.parts.push_back(choice(depth + 1));
    wide_ = wide_ != (term.kind == Term::kNotAhead);
    if (!take(U")")) malformed("'(' is not closed");
    return term;
  }

  RangeSet bracket() {
    const bool negated = take(U"^");
    if (peek() == ']')
      unsupported("a class that begins with ']', which validators read differently");
    if (take(U"\\s\\S]") || take(U"\\S\\s]") || take(U"\\w\\W]") || take(U"\\d\\D]")) {
      return negated ? RangeSet() : all_characters();
    }
    const auto is_single = [](const RangeSet& set) {
      return set.size() == 1 && set[0].first == set[0].last;
    };
    RangeSet ranges;
    while (!take(U"]")) {
      if (at_ == text_.size()) malformed("'[' is not closed");
      RangeSet set = member(wide_ != negated, true);
      if (is_single(set) && peek() == '-' && peek(1) != ']' && at_ + 1 < text_.size()) {
        ++at_;
        const RangeSet end = member(wide_ != negated, true);
        if (is_single(end) && end[0].first < set[0].first)
          malformed("a range's ends are out of order");
        set = is_single(end) ? RangeSet{{set[0].first, end[0].first}}
                             : joined(joined(set, end), set_of("-"));
      }
      ranges.insert(ranges.end(), set.begin(), set.end());
    }
    return negated ? inverse(merged(ranges)) : merged(ranges);
  }

  uint32_t hex(int digits) {
    uint32_t value = 0;
    for (int i = 0; i < digits; ++i, ++at_) {
      const size_t digit = std::u32string_view(U"0123456789abcdefABCDEF").find(peek());
      if (digit == std::u32string_view::npos) malformed("an escape lacks its hexadecimal digits");
      value = value * 16 + (digit < 16 ? digit : digit - 6);
    }
    return value;
  }

  RangeSet property() {
    std::string name;
    if (!take(U"{")) unsupported("\\p without braces");
    while (at_ < text_.size() && !take(U"}")) append_utf8(text_[at_++], name);
    RangeSet set = name.empty() ? RangeSet() : category(name == "Letter" ? "L" : name);
    if (set.empty()) unsupported("a Unicode property that is no general category");
    return set;
  }

  // Parses one character, or a class escape such as \d.
  RangeSet member(bool wide, bool in_bracket) {
    uint32_t code = text_[at_++];
    if (code != '\\') return {{code, code}};
    if (at_ == text_.size()) malformed("it ends with a backslash");
    code = text_[at_++];
    if (std::u32string_view(U"dwsDWSpP").find(code) != std::u32string_view::npos) {
      const bool negated = code < 'a';
      const RangeSet set =
          (code | 32) == 'p' ? property() : named_class(code | 32, wide != negated);
      steps_.spend(4 * set.size());
      return negated ? inverse(set) : set;
    }
    if (const size_t at = std::u32string_view(U"tnvfr").find(code);
        at != std::u32string_view::npos) {
      code = '\t' + at;
    } else if (code == 'x' || code == 'u') {
      if (peek() == '{') unsupported("an escape with braces");
      code = hex(code == 'x' ? 2 : 4);
    } else if (code == 'b' && in_bracket) {
      code = '\b';
    } else if (code == '0' && (peek() < '0' || peek() > '9')) {
      code = 0;
    } else if (code < 128 && std::isalnum(static_cast<int>(code)) != 0) {
      unsupported(fmt::format("\\{}", static_cast<char>(code)));
    }
    return {{code, code}};
  }

  std::u32string text_;
  size_t at_ = 0;
  bool wide_;
  StepBudget& steps_;
};

// Builds an NFA back to front by Thompson's construction, then a DFA by the subset construction.
class DfaBuilder {
 public:
  DfaBuilder(bool wide, StepBudget& steps) : wide_(wide), steps_(steps) {}

  Automaton run(const Term& term) {
    const uint32_t start = add({.kind = Term::kChoice});
    const uint32_t skip = add({Term::kSet, &all_characters(), {start}});
    const uint32_t body = lower(term, kFound);
    nfa_[start].next = {body, skip};
    visited_.resize(2 * nfa_.size());
    StateNumbers<std::vector<uint32_t>> sets;
    sets.of(closure({start}, true));
    Automaton result;
    for (size_t i = 0; i < sets.size(); ++i) {
      check_state_count(i);
      result.states.push_back(expand(sets[i], sets));
    }
    result.trim();
    return result;
  }

 private:
  struct NfaState {
    Term::Kind kind = Term::kChoice;
    const RangeSet* set = nullptr;
    std::vector<uint32_t> next;
  };
  // The first three NFA states are fixed. They mean that the pattern has matched, that it matches
  // if the text ends here, and that it matches if one final newline follows.
  enum : uint32_t { kFound, kFoundAtEnd, kFoundBeforeNewline };

  uint32_t add(NfaState node) {
    steps_.spend(5);
    if (nfa_.size() > kMaxNfaStates)
      fail(ErrorCode::kUnsupported, "its repetitions need more than the limit of {} NFA states",
           kMaxNfaStates);
    nfa_.push_back(std::move(node));
    return nfa_.size() - 1;
  }

  uint32_t lower(const Term& term, uint32_t next) {
    steps_.spend(1);
    std::vector<uint32_t> branches;
    switch (term.kind) {
      case Term::kSequence:
        for (size_t i = term.parts.size(); i-- > 0;) next = lower(term.parts[i], next);
        return next;
      case Term::kChoice:
        branches.reserve(term.parts.size());
        for (const Term& part : term.parts) branches.push_back(lower(part, next));
        return add({.next = std::move(branches)});
      case Term::kRepeat: return lower_repeat(term, next);
      case Term::kAhead:
      case Term::kNotAhead:
        fail(ErrorCode::kUnsupported, "it uses a look-ahead other than straight after '^'");
      default: return add({term.kind, &term.set, {next}});
    }
  }

  uint32_t lower_repeat(const Term& term, uint32_t next) {
    uint32_t at = next;
    if (term.times.last == kUnbounded) {
      at = add({});
      const uint32_t body = lower(term.parts[0], at);
      nfa_[at].next = {body, next};
    } else {
      for (uint32_t i = term.times.first; i < term.times.last; ++i)
        at = add({.next = {lower(term.parts[0], at), next}});
    }
    for (uint32_t i = 0; i < term.times.first; ++i) at = lower(term.parts[0], at);
    return at;
  }

  // The epsilon closure of `from`, reduced to the states that consume a character and the three
  // kFound states, which record a match.
  std::vector<uint32_t> closure(const std::vector<uint32_t>& from, bool at_start) {
    std::vector<uint32_t> set;
    // An NFA state, and whether its path has passed '$'.
    std::vector<std::pair<uint32_t, bool>> stack;
    stack.reserve(from.size());
    for (const uint32_t node : from) stack.emplace_back(node, false);
    for (++round_; !stack.empty();) {
      steps_.spend(1);
      const auto [at, ended] = stack.back();
      stack.pop_back();
      if (std::exchange(visited_[2 * at + (ended ? 1 : 0)], round_) == round_) continue;
      const NfaState& node = nfa_[at];
      if (at == kFound && !ended) return {kFound};
      if (at == kFound) {
        set.push_back(kFoundAtEnd);
        if (wide_) set.push_back(kFoundBeforeNewline);
      } else if (at == kFoundAtEnd || node.kind == Term::kSet) {
        if (!ended) set.push_back(at);
      } else if (node.kind != Term::kStart || at_start) {
        for (const uint32_t next : node.next)
          stack.emplace_back(next, ended || node.kind == Term::kEnd);
      }
    }
    std::sort(set.begin(), set.end());
    set.erase(std::unique(set.begin(), set.end()), set.end());
    return set;
  }

  Automaton::State expand(const std::vector<uint32_t>& set,
                          StateNumbers<std::vector<uint32_t>>& sets) {
    std::vector<uint32_t> borders;
    for (const uint32_t at : set) {
      for (const Range& range : *nfa_[at].set)
        borders.insert(borders.end(), {range.first, range.last + 1});
      steps_.spend(nfa_[at].set->size());
    }
    std::sort(borders.begin(), borders.end());
    borders.erase(std::unique(borders.begin(), borders.end()), borders.end());
    Automaton::State state{.accepts = !set.empty() && set[0] <= kFoundAtEnd};
    std::map<std::vector<uint32_t>, uint32_t> known;
    for (size_t i = 0; i + 1 < borders.size(); ++i) {
      steps_.spend(2 + set.size());
      std::vector<uint32_t> targets;
      for (const uint32_t at : set) {
        if (contains(*nfa_[at].set, borders[i])) targets.push_back(nfa_[at].next[0]);
      }
      if (targets.empty()) continue;
      const auto [found, is_new] = known.try_emplace(targets);
      if (is_new) found->second = sets.of(closure(targets, false));
      state.add({borders[i], borders[i + 1] - 1}, found->second);
    }
    return state;
  }

  bool wide_;
  StepBudget& steps_;
  const RangeSet none_;
  const RangeSet newline_ = set_of("\n");
  std::vector<NfaState> nfa_ = {{Term::kSet, &all_characters(), {kFound}},
                                {Term::kSet, &none_, {kFound}},
                                {Term::kSet, &newline_, {kFoundAtEnd}}};
  std::vector<uint32_t> visited_;
  uint32_t round_ = 0;
};

}  // namespace

Automaton compile_regex(std::string_view pattern, RegexDialect dialect, StepBudget& steps) {
  const bool wide = dialect == RegexDialect::kEither;
  Term term = Parser(pattern, wide, steps).parse();
  // Look-aheads straight after '^' become separate DFAs, which are intersected or subtracted.
  std::vector<Term> conditions;
  std::vector<Term>& parts = term.parts[0].parts;
  if (term.parts.size() == 1 && !parts.empty() && parts[0].kind == Term::kStart) {
    for (size_t i = 1; i < parts.size() && parts[i].kind >= Term::kAhead; ++i) {
      conditions.push_back(std::exchange(parts[i], {}));
    }
  }
  Automaton result = DfaBuilder(wide, steps).run(term);
  for (Term& condition : conditions) {
    const bool must = std::exchange(condition.kind, Term::kSequence) == Term::kAhead;
    condition.parts.insert(condition.parts.begin(), {.kind = Term::kStart});
    const Automaton other = DfaBuilder(wide == must, steps).run(condition);
    result = must ? intersection(result, other, steps) : difference(result, other, steps);
  }
  return result;
}

}  // namespace onebit::grammar
