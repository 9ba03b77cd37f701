#include "grammar/automaton.h"

#include <algorithm>

#include "base/fail.h"
#include "tokenizer/utf8.h"

namespace onebit::grammar {
namespace {

constexpr uint32_t kNowhere = UINT32_MAX;

std::vector<std::vector<uint32_t>> predecessors(const Automaton& automaton) {
  std::vector<std::vector<uint32_t>> before(automaton.states.size());
  for (uint32_t from = 0; from < automaton.states.size(); ++from) {
    for (const Automaton::Edge& edge : automaton.states[from].edges)
      before[edge.to].push_back(from);
  }
  return before;
}

// The shortest distance from each state to an accepting one, or kUnbounded if there is none.
std::vector<uint32_t> distances_to_end(const Automaton& automaton) {
  const auto before = predecessors(automaton);
  std::vector<uint32_t> distance(automaton.states.size(), kUnbounded);
  std::vector<uint32_t> queue;
  for (uint32_t state = 0; state < distance.size(); ++state) {
    if (!automaton.states[state].accepts) continue;
    distance[state] = 0;
    queue.push_back(state);
  }
  for (size_t i = 0; i < queue.size(); ++i) {
    for (const uint32_t from : before[queue[i]]) {
      if (distance[from] != kUnbounded) continue;
      distance[from] = distance[queue[i]] + 1;
      queue.push_back(from);
    }
  }
  return distance;
}

// Returns the target of `state` on `code` (kNowhere if it has no such edge), and the last code
// point of the run from `code` that has the same target.
std::pair<uint32_t, uint32_t> follow(const Automaton::State& state, uint32_t code) {
  const auto edge =
      std::partition_point(state.edges.begin(), state.edges.end(),
                           [&](const Automaton::Edge& each) { return each.codes.last < code; });
  if (edge == state.edges.end()) return {kNowhere, kLastCode};
  if (edge->codes.first > code) return {kNowhere, edge->codes.first - 1};
  return {edge->to, edge->codes.last};
}

// The product construction: the intersection of `a` and `b` if `in_b`, and otherwise `a` minus `b`.
Automaton product(const Automaton& a, const Automaton& b, bool in_b, StepBudget& steps) {
  if (a.states.empty() || b.states.empty()) return in_b ? Automaton() : a;
  const Automaton::State nowhere;
  Automaton result;
  StateNumbers<std::pair<uint32_t, uint32_t>> pairs;
  pairs.of({0, 0});
  for (size_t i = 0; i < pairs.size(); ++i) {
    check_state_count(i);
    const Automaton::State& left = a.states[pairs[i].first];
    const Automaton::State& right =
        pairs[i].second == kNowhere ? nowhere : b.states[pairs[i].second];
    Automaton::State state{.accepts = left.accepts && right.accepts == in_b};
    for (const Automaton::Edge& edge : left.edges) {
      for (uint32_t code = edge.codes.first; code <= edge.codes.last;) {
        steps.spend(3);
        const auto [to, last] = follow(right, code);
        if (to != kNowhere || !in_b)
          state.add({code, std::min(last, edge.codes.last)}, pairs.of({edge.to, to}));
        code = last + 1;
      }
    }
    result.states.push_back(std::move(state));
  }
  result.trim();
  return result;
}

}  // namespace

void StepBudget::spend(size_t steps) {
  spent_ += static_cast<int64_t>(steps);
  if (is_spent())
    fail(ErrorCode::kUnsupported, "compiling it takes more than the limit of {} steps", kLimit);
}

RangeSet merged(RangeSet ranges) {
  std::sort(ranges.begin(), ranges.end());
  RangeSet set;
  for (const Range& range : ranges) {
    if (set.empty() || range.first > set.back().last + 1) set.push_back(range);
    set.back().last = std::max(set.back().last, range.last);
  }
  return set;
}

RangeSet inverse(const RangeSet& set, uint32_t last) {
  RangeSet result;
  uint32_t from = 0;
  for (const Range& range : set) {
    if (range.first > from) result.push_back({from, range.first - 1});
    from = range.last + 1;
  }
  if (from <= last) result.push_back({from, last});
  return result;
}

RangeSet common(const RangeSet& a, const RangeSet& b) {
  RangeSet result;
  for (size_t i = 0, j = 0; i < a.size() && j < b.size(); ++(a[i].last < b[j].last ? i : j)) {
    const Range both{std::max(a[i].first, b[j].first), std::min(a[i].last, b[j].last)};
    if (both.first <= both.last) result.push_back(both);
  }
  return result;
}

bool contains(const RangeSet& set, uint32_t code) {
  const auto at = std::partition_point(set.begin(), set.end(),
                                       [&](const Range& range) { return range.last < code; });
  return at != set.end() && at->first <= code;
}

RangeSet set_of(std::string_view ascii) {
  RangeSet ranges;
  for (const uint8_t code : ascii) ranges.push_back({code, code});
  return merged(std::move(ranges));
}

const RangeSet& all_characters() {
  static const RangeSet set = {{0, 0xD7FF}, {0xE000, kLastCode}};
  return set;
}

std::u32string decode_utf8(std::string_view text) {
  std::u32string codes;
  while (!text.empty()) {
    const Utf8Char next = first_char(text);
    codes += static_cast<char32_t>(next.code < 0 ? 0xFFFD : next.code);
    text.remove_prefix(next.size);
  }
  return codes;
}

void Automaton::State::add(Range codes, uint32_t to) {
  if (!edges.empty() && edges.back().to == to && edges.back().codes.last + 1 == codes.first) {
    edges.back().codes.last = codes.last;
  } else {
    edges.push_back({codes, to});
  }
}

bool Automaton::matches(std::string_view text) const {
  uint32_t state = states.empty() ? kNowhere : 0;
  for (const char32_t code : decode_utf8(text)) {
    if (state != kNowhere) state = follow(states[state], code).first;
  }
  return state != kNowhere && states[state].accepts;
}

void Automaton::trim() {
  const std::vector<uint32_t> distance = distances_to_end(*this);
  if (states.empty() || distance[0] == kUnbounded) return states.clear();
  std::vector<uint32_t> number(states.size());
  std::vector<State> kept;
  for (size_t i = 0; i < states.size(); ++i) {
    number[i] = kept.size();
    if (distance[i] != kUnbounded) kept.push_back(std::move(states[i]));
  }
  for (State& state : kept) {
    std::erase_if(state.edges, [&](const Edge& edge) { return distance[edge.to] == kUnbounded; });
    for (Edge& edge : state.edges) edge.to = number[edge.to];
  }
  states = std::move(kept);
}

void check_state_count(size_t states) {
  if (states <= kMaxAutomatonStates) return;
  fail(ErrorCode::kUnsupported, "it needs an automaton of more than {} states, the limit",
       kMaxAutomatonStates);
}

Automaton any_text() { return run_of(all_characters()); }

Automaton run_of(const RangeSet& set, bool may_be_empty) {
  Automaton::State loop{.accepts = true};
  for (const Range& range : set) loop.add(range, may_be_empty ? 0 : 1);
  if (may_be_empty) return {{loop}};
  return {{{.edges = loop.edges}, loop}};
}

Automaton one_of(std::span<const std::string_view> texts) {
  std::vector<std::string_view> sorted(texts.begin(), texts.end());
  std::sort(sorted.begin(), sorted.end());  // UTF-8 byte order is code point order
  Automaton trie{{{}}};
  for (const std::string_view text : sorted) {
    uint32_t at = 0;
    for (const char32_t code : decode_utf8(text)) {
      if (trie.states[at].edges.empty() || trie.states[at].edges.back().codes.last != code) {
        trie.states[at].edges.push_back({{code, code}, static_cast<uint32_t>(trie.states.size())});
        trie.states.emplace_back();
        check_state_count(trie.states.size());
      }
      at = trie.states[at].edges.back().to;
    }
    trie.states[at].accepts = true;
  }
  trie.trim();
  return trie;
}

// The Aho-Corasick construction: each trie state inherits the edges of its longest proper suffix
// that is also in the trie.
Automaton containing(std::span<const std::string_view> texts) {
  const Automaton trie = one_of(texts);
  Automaton result = trie;
  std::vector<std::pair<uint32_t, uint32_t>> queue;  // a state and its suffix link
  if (!trie.states.empty()) queue.emplace_back(0, kNowhere);
  for (size_t i = 0; i < queue.size(); ++i) {
    const auto [at, suffix] = queue[i];
    Automaton::State state{.accepts = trie.states[at].accepts ||
                                      (at > 0 && result.states[suffix].accepts)};
    for (const Range& range : all_characters()) {
      for (uint32_t code = range.first; code <= range.last;) {
        const auto [own, own_last] = follow(trie.states[at], code);
        const auto [other, other_last] =
            at > 0 ? follow(result.states[suffix], code) : std::pair(0U, kLastCode);
        if (own != kNowhere) queue.emplace_back(own, other);
        const uint32_t last = std::min({own_last, other_last, range.last});
        state.add({code, last}, state.accepts ? at : own != kNowhere ? own : other);
        code = last + 1;
      }
    }
    result.states[at] = std::move(state);
  }
  return result;
}

Automaton of_length(uint32_t min, uint32_t max) {
  const uint32_t last = max == kUnbounded ? min : max;
  check_state_count(last);
  Automaton result;
  for (uint32_t length = 0; length <= last; ++length) {
    Automaton::State& state =
        result.states.emplace_back(Automaton::State{.accepts = length >= min});
    if (length == max) break;
    for (const Range& range : all_characters()) state.add(range, std::min(length + 1, last));
  }
  result.trim();
  return result;
}

Automaton intersection(const Automaton& a, const Automaton& b, StepBudget& steps) {
  return product(a, b, true, steps);
}

Automaton difference(const Automaton& a, const Automaton& b, StepBudget& steps) {
  return product(a, b, false, steps);
}

std::vector<Range> remaining_lengths(const Automaton& automaton) {
  const std::vector<uint32_t> fewest = distances_to_end(automaton);
  const auto before = predecessors(automaton);
  std::vector<Range> lengths(fewest.size());
  std::vector<size_t> open_edges(fewest.size());
  std::vector<uint32_t> settled;  // reverse topological order; omits states that reach a cycle
  for (uint32_t state = 0; state < fewest.size(); ++state) {
    open_edges[state] = automaton.states[state].edges.size();
    if (open_edges[state] == 0) settled.push_back(state);
  }
  for (size_t i = 0; i < settled.size(); ++i) {
    for (const uint32_t from : before[settled[i]]) {
      lengths[from].last = std::max(lengths[from].last, lengths[settled[i]].last + 1);
      if (--open_edges[from] == 0) settled.push_back(from);
    }
  }
  for (size_t state = 0; state < fewest.size(); ++state) {
    lengths[state] = {fewest[state], open_edges[state] == 0 ? lengths[state].last : kUnbounded};
  }
  return lengths;
}

}  // namespace onebit::grammar
