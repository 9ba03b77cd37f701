#include "grammar/builder.h"

#include <algorithm>

#include "base/fail.h"
#include "tokenizer/utf8.h"

namespace onebit::grammar {
namespace {

constexpr uint32_t kMaxSpaces = 8;
constexpr uint32_t kLongestWord = 40;
constexpr size_t kShortestMarkupToken = 3;  // bytes; shorter added tokens are words, not markup

// Appends `literal` as text, with a kToken part wherever it spells a special token.
void append_literal(Phrase& phrase, std::string_view literal, const Tokenizer* tokenizer) {
  size_t plain = 0;
  for (size_t at = 0; tokenizer != nullptr && at < literal.size(); ++at) {
    for (size_t size = literal.size() - at; size >= kShortestMarkupToken; --size) {
      const std::optional<Token> token = tokenizer->find_special(literal.substr(at, size));
      if (!token) continue;
      if (at > plain) phrase.push_back({.text = std::string(literal.substr(plain, at - plain))});
      phrase.push_back({PhrasePart::kToken, std::string(literal.substr(at, size)), *token});
      plain = at + size;
      at = plain - 1;
      break;
    }
  }
  if (plain < literal.size()) phrase.push_back({.text = std::string(literal.substr(plain))});
}

}  // namespace

Phrase parse_phrase(std::string_view pattern, const Tokenizer* tokenizer) {
  Phrase phrase;
  size_t group = 0;
  while (!pattern.empty()) {
    const size_t literal = std::min(pattern.find_first_of(" \n~#()"), pattern.size());
    if (literal > 0) {
      append_literal(phrase, pattern.substr(0, literal), tokenizer);
    } else if (pattern[0] == '#') {
      phrase.push_back({.kind = PhrasePart::kWord});
    } else if (pattern[0] == '(') {
      group = phrase.size();
      phrase.push_back({.kind = PhrasePart::kOptional});
    } else if (pattern[0] == ')') {
      phrase[group].parts = phrase.size() - group - 1;
    } else {
      phrase.push_back({PhrasePart::kSpace, pattern[0] == '~' ? "" : std::string(1, pattern[0])});
    }
    pattern.remove_prefix(std::max<size_t>(literal, 1));
  }
  return phrase;
}

Phrase literal_phrase(std::string_view text, const Tokenizer* tokenizer) {
  Phrase phrase;
  append_literal(phrase, text, tokenizer);
  return phrase;
}

Builder::Builder() {
  add({.kind = Node::kRuleEnd});
  choice();
}

NodeId Builder::add(Node node) {
  steps_.spend(4);
  if (grammar_.nodes.size() == kMaxNodes) {
    fail(ErrorCode::kUnsupported, "it needs more than the limit of {} nodes", kMaxNodes);
  }
  grammar_.nodes.push_back(node);
  return grammar_.nodes.size() - 1;
}

NodeId Builder::choice(std::vector<NodeId> branches) {
  if (branches.size() == 1) return branches[0];
  steps_.spend(branches.size());
  grammar_.choices.push_back(std::move(branches));
  return add({.operand = static_cast<uint32_t>(grammar_.choices.size() - 1)});
}

void Builder::add_branch(NodeId choice, NodeId branch) {
  steps_.spend(1);
  grammar_.choices[grammar_.nodes[choice].operand].push_back(branch);
}

NodeId Builder::bytes(Range range, NodeId next) {
  return add({.kind = Node::kBytes, .next = next, .range = range});
}

NodeId Builder::text(std::string_view literal, NodeId next) {
  for (size_t i = literal.size(); i-- > 0;) {
    const auto byte = static_cast<uint8_t>(literal[i]);
    next = bytes({byte, byte}, next);
  }
  return next;
}

// Adds to `branches` the UTF-8 encodings of `codes`. The range is split until each part is a
// sequence of independent byte ranges. `shared` merges their common suffixes.
void Builder::encode_range(Range codes, std::vector<NodeId>& branches, NodeId next,
                           std::map<uint64_t, NodeId>& shared) {
  const auto split_after = [&](uint32_t code) {
    encode_range({codes.first, code}, branches, next, shared);
    encode_range({code + 1, codes.last}, branches, next, shared);
  };
  for (const uint32_t last : {0x7FF, 0xFFFF}) {
    if (codes.first <= last && codes.last > last) return split_after(last);
  }
  for (const uint32_t low : {0x3F, 0xFFF, 0x3FFFF}) {
    if ((codes.first & ~low) == (codes.last & ~low)) break;
    if ((codes.first & low) != 0) return split_after(codes.first | low);
    if ((codes.last & low) != low) return split_after((codes.last & ~low) - 1);
  }
  const std::string first = encode_utf8(codes.first);
  const std::string last = encode_utf8(codes.last);
  NodeId at = next;
  for (size_t i = first.size(); i-- > 0;) {
    const Range range{static_cast<uint8_t>(first[i]), static_cast<uint8_t>(last[i])};
    const auto [found, is_new] =
        shared.try_emplace(uint64_t{at} << 16 | range.first << 8 | range.last);
    if (is_new) found->second = bytes(range, at);
    at = found->second;
  }
  branches.push_back(at);
}

NodeId Builder::character(const RangeSet& set, NodeId next) {
  steps_.spend(set.size());
  std::vector<NodeId> branches;
  for (const Range& range : common(set, {{0, 0x7F}})) branches.push_back(bytes(range, next));
  const RangeSet rest = common(set, {{0x80, 0xD7FF}, {0xE000, kLastCode}});
  if (rest.size() == 1 && rest[0].first == rest[0].last) {
    branches.push_back(text(encode_utf8(rest[0].first), next));
  } else if (!rest.empty()) {
    const auto [rule, is_new] = character_rules_.try_emplace(rest, kNever);
    if (is_new) {
      std::vector<NodeId> sequences;
      std::map<uint64_t, NodeId> shared;
      for (const Range& range : rest) encode_range(range, sequences, kEnd, shared);
      rule->second = choice(std::move(sequences));
    }
    branches.push_back(call(rule->second, next));
  }
  return choice(std::move(branches));
}

NodeId Builder::tokens(RangeSet set, NodeId next) {
  if (set.empty()) return kNever;
  grammar_.token_sets.push_back(std::move(set));
  return add({.kind = Node::kTokens,
              .next = next,
              .operand = static_cast<uint32_t>(grammar_.token_sets.size() - 1)});
}

void Builder::name_tokens(const RangeSet& set) {
  grammar_.named_tokens.insert(grammar_.named_tokens.end(), set.begin(), set.end());
}

NodeId Builder::phrase(const Phrase& phrase, NodeId next) {
  std::vector<NodeId> from(phrase.size() + 1, next);
  for (size_t i = phrase.size(); i-- > 0;) {
    const PhrasePart& part = phrase[i];
    const RangeSet token = {{static_cast<uint32_t>(part.token), static_cast<uint32_t>(part.token)}};
    switch (part.kind) {
      case PhrasePart::kText: from[i] = text(part.text, from[i + 1]); break;
      case PhrasePart::kSpace: from[i] = spaces(from[i + 1]); break;
      case PhrasePart::kOptional: from[i] = choice({from[i + 1], from[i + 1 + part.parts]}); break;
      case PhrasePart::kWord:
        from[i] =
            text_in(run_of({{'0', '9'}, {'A', 'Z'}, {'a', 'z'}}), from[i + 1], {1, kLongestWord});
        break;
      case PhrasePart::kToken:
        name_tokens(token);
        from[i] = tokens(token, from[i + 1]);
        break;
    }
  }
  return from[0];
}

NodeId Builder::call(NodeId rule, NodeId next) {
  return add({.kind = Node::kCall, .next = next, .operand = rule});
}

NodeId Builder::repeat(NodeId rule, Range times, NodeId next) {
  if (times.first > times.last) return kNever;
  return add({.kind = Node::kRepeat, .next = next, .operand = rule, .range = times});
}

NodeId Builder::count(Range allowed, uint32_t ceiling, NodeId next) {
  return add({.kind = Node::kCount, .next = next, .operand = ceiling, .range = allowed});
}

NodeId Builder::check(Range allowed, NodeId next) {
  return add({.kind = Node::kCheck, .next = next, .range = allowed});
}

NodeId Builder::reset(uint32_t min, NodeId next) {
  return add({.kind = Node::kReset, .next = next, .range = {min, kUnbounded}});
}

NodeId Builder::track(uint32_t mask, uint32_t expected, uint32_t increment, NodeId next) {
  return add({.kind = Node::kTrack, .next = next, .operand = increment, .range = {mask, expected}});
}

NodeId Builder::guard(NodeId rule, NodeId next) {
  return add({.kind = Node::kGuard, .next = next, .operand = rule});
}

NodeId Builder::spaces(NodeId next) {
  if (spaces_ == kNever) spaces_ = text_in(run_of(set_of(" \t\n")), kEnd, {0, kMaxSpaces});
  return call(spaces_, next);
}

NodeId Builder::text_in(const Automaton& language, NodeId next, Range length,
                        const Writer& writer) {
  if (language.states.empty() || length.first > length.last) return kNever;
  const std::vector<Range> remaining = remaining_lengths(language);
  if (remaining[0].first > length.last || remaining[0].last < length.first) return kNever;
  const bool counted = remaining[0].first < length.first || remaining[0].last > length.last;
  // Two consecutive lengths that a DFA accepts differ by at most its number of states. A narrower
  // length window could fall between them and lead the counter into a dead end, so such a window is
  // built into the DFA instead.
  if (counted && length.first > remaining[0].first &&
      length.last - length.first < language.states.size() - 1) {
    return text_in(intersection(language, of_length(length.first, length.last), steps_), next,
                   {0, kUnbounded}, writer);
  }
  std::vector<NodeId> states(language.states.size());
  for (NodeId& state : states) state = choice();
  const auto step_to = [&](uint32_t to, const RangeSet& set) {
    const NodeId step = writer ? writer(set, states[to]) : character(set, states[to]);
    if (!counted) return step;
    // The characters counted after this step, plus those that can still follow from state `to`,
    // must be able to total a length within `length`.
    const bool has_max = length.last != kUnbounded;
    const uint32_t min_count = length.first - std::min(length.first, remaining[to].last);
    const uint32_t max_count =
        has_max ? length.last - std::min(length.last, remaining[to].first) : kUnbounded;
    return count({min_count, max_count}, has_max ? length.last : length.first, step);
  };
  const NodeId exit = counted ? reset(length.first, next) : next;
  for (size_t i = 0; i < states.size(); ++i) {
    std::map<uint32_t, RangeSet> by_target;
    for (const Automaton::Edge& edge : language.states[i].edges)
      by_target[edge.to].push_back(edge.codes);
    for (const auto& [to, set] : by_target) add_branch(states[i], step_to(to, set));
    if (language.states[i].accepts) add_branch(states[i], exit);
  }
  return states[0];
}

// Sets `flag` on every node from which the rule's end is reachable, by propagating it backwards
// from kEnd. Unless `may_read`, only paths that consume no input count.
void Builder::mark(bool Node::* flag, bool may_read) {
  std::vector<Node>& nodes = grammar_.nodes;
  std::vector<std::pair<NodeId, NodeId>> users;  // (node, a node that depends on it)
  std::vector<uint8_t> missing(nodes.size(), 1);
  for (NodeId id = kNever; id < nodes.size(); ++id) {
    const Node& node = nodes[id];
    const bool reads = node.kind == Node::kBytes || node.kind == Node::kTokens ||
                       node.kind == Node::kCount ||
                       (node.kind == Node::kReset && node.range.first > 0) ||
                       (node.kind == Node::kTrack && node.range.last > 0);
    if (node.kind == Node::kChoice) {
      for (const NodeId branch : grammar_.choices[node.operand]) users.emplace_back(branch, id);
    } else if (may_read || !reads) {
      users.emplace_back(node.next, id);
    }
    if (node.kind == Node::kCall || node.kind == Node::kGuard ||
        (node.kind == Node::kRepeat && node.range.first > 0)) {
      users.emplace_back(node.operand, id);
      missing[id] = 2;
    }
  }
  // A counting sort, after which the users of node n are sorted[first[n]..first[n + 1]).
  std::vector<uint32_t> first(nodes.size() + 1);
  for (const auto& pair : users) ++first[pair.first];
  for (size_t i = 1; i < first.size(); ++i) first[i] += first[i - 1];
  std::vector<NodeId> sorted(users.size());
  for (const auto& [node, user] : users) sorted[--first[node]] = user;
  for (std::vector<NodeId> stack = {kEnd}; !stack.empty();) {
    const NodeId id = stack.back();
    stack.pop_back();
    nodes[id].*flag = true;
    for (uint32_t i = first[id]; i < first[id + 1]; ++i) {
      if (missing[sorted[i]] == 0) continue;
      if (--missing[sorted[i]] == 0) stack.push_back(sorted[i]);
    }
  }
}

void Builder::analyze() {
  steps_.spend(grammar_.nodes.size() / 4);
  mark(&Node::can_end, true);
}

std::shared_ptr<const Grammar> Builder::finish() {
  mark(&Node::can_end, true);
  mark(&Node::can_be_empty, false);
  grammar_.named_tokens = merged(std::move(grammar_.named_tokens));
  return std::make_shared<const Grammar>(std::move(grammar_));
}

}  // namespace onebit::grammar
