#pragma once

// Deterministic finite automata (DFAs) over Unicode code points, with set operations. String
// patterns, formats and number ranges are compiled to these before they join a grammar.

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace onebit::grammar {

constexpr uint32_t kLastCode = 0x10FFFF;
constexpr uint32_t kUnbounded = UINT32_MAX;
constexpr size_t kMaxAutomatonStates = 50'000;

// Counts the work of one grammar compilation. spend() throws kUnsupported past the limit, so that
// an expensive input is refused quickly.
class StepBudget {
 public:
  static constexpr int64_t kLimit = 30'000'000;

  void spend(size_t steps);
  bool is_spent() const { return spent_ > kLimit; }

 private:
  int64_t spent_ = 0;
};

// An inclusive range of code points, bytes, token ids or counts.
struct Range {
  uint32_t first = 0;
  uint32_t last = 0;

  bool operator==(const Range&) const = default;
  bool operator<(const Range& other) const {
    return first != other.first ? first < other.first : last < other.last;
  }
};

// A set of integers, as sorted ranges that neither overlap nor touch.
using RangeSet = std::vector<Range>;

// Sorts any list of ranges into a RangeSet.
RangeSet merged(RangeSet ranges);
RangeSet inverse(const RangeSet& set, uint32_t last = kLastCode);
RangeSet common(const RangeSet& a, const RangeSet& b);
bool contains(const RangeSet& set, uint32_t code);
RangeSet set_of(std::string_view ascii);
const RangeSet& all_characters();  // every code point except the surrogates

// Decodes UTF-8 to code points. Invalid bytes become U+FFFD.
std::u32string decode_utf8(std::string_view text);

// A DFA whose start is state 0. After trim(), every state can reach an accepting one, so the empty
// language has no states.
struct Automaton {
  struct Edge {
    Range codes;
    uint32_t to = 0;
  };
  struct State {
    std::vector<Edge> edges;  // sorted and disjoint
    bool accepts = false;

    void add(Range codes, uint32_t to);  // edges must be added in ascending order
  };

  std::vector<State> states;

  bool matches(std::string_view text) const;
  void trim();
};

// Assigns consecutive state numbers to keys, such as sets of NFA states, while a DFA is built.
template <class Key>
class StateNumbers {
 public:
  uint32_t of(const Key& key) {
    const auto [at, is_new] = numbers_.try_emplace(key, keys_.size());
    if (is_new) keys_.push_back(&at->first);
    return at->second;
  }
  size_t size() const { return keys_.size(); }
  const Key& operator[](size_t number) const { return *keys_[number]; }

 private:
  std::map<Key, uint32_t> numbers_;
  std::vector<const Key*> keys_;
};

// Throws kUnsupported if `states` exceeds kMaxAutomatonStates.
void check_state_count(size_t states);

Automaton any_text();
// Accepts any text that consists only of characters in `set`.
Automaton run_of(const RangeSet& set, bool may_be_empty = true);
Automaton one_of(std::span<const std::string_view> texts);
// Accepts any text that has one of `texts` as a substring.
Automaton containing(std::span<const std::string_view> texts);
Automaton of_length(uint32_t min, uint32_t max);
Automaton intersection(const Automaton& a, const Automaton& b, StepBudget& steps);
Automaton difference(const Automaton& a, const Automaton& b, StepBudget& steps);

// For each state, the minimum and maximum number of characters to an accepting state. The maximum
// is kUnbounded if a cycle is reachable.
std::vector<Range> remaining_lengths(const Automaton& automaton);

}  // namespace onebit::grammar
