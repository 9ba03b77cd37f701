#pragma once

// Regular languages over code points.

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

// The steps that one compilation may take, so that a hard input is refused quickly.
class Work {
 public:
  static constexpr int64_t kLimit = 30'000'000;

  void spend(size_t steps);
  bool is_spent() const { return spent_ > kLimit; }

 private:
  int64_t spent_ = 0;
};

struct Range {
  uint32_t first = 0;
  uint32_t last = 0;

  bool operator==(const Range&) const = default;
  bool operator<(const Range& other) const {
    return first != other.first ? first < other.first : last < other.last;
  }
};

// Sorted, with no two ranges touching.
using RangeSet = std::vector<Range>;

RangeSet merged(RangeSet ranges);
RangeSet inverse(const RangeSet& set, uint32_t last = kLastCode);
RangeSet common(const RangeSet& a, const RangeSet& b);
bool contains(const RangeSet& set, uint32_t code);
RangeSet set_of(std::string_view ascii);
const RangeSet& all_characters();  // surrogates are none

// Bad bytes become U+FFFD.
std::u32string decode_utf8(std::string_view text);
std::string encode_utf8(uint32_t code);

// Deterministic. State 0 is the start; once trimmed, every state leads to an accepting one, so an
// empty language has no states.
struct Automaton {
  struct Edge {
    Range codes;
    uint32_t to = 0;
  };
  struct State {
    std::vector<Edge> edges;  // sorted and disjoint
    bool accepts = false;

    void add(Range codes, uint32_t to);  // in rising order
  };

  std::vector<State> states;

  bool matches(std::string_view text) const;
  void trim();
};

// Numbers the states of an automaton under construction, each known by a key.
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

void check_state_count(size_t states);

Automaton any_text();
Automaton run_of(const RangeSet& set, bool may_be_empty = true);
Automaton one_of(std::span<const std::string_view> texts);
Automaton containing(
    std::span<const std::string_view> texts);  // any text in which one of them occurs
Automaton of_length(uint32_t least, uint32_t most);
Automaton intersection(const Automaton& a, const Automaton& b, Work& work);
Automaton difference(const Automaton& a, const Automaton& b, Work& work);

// For each state, the fewest and the most characters to the end. The most may be kUnbounded.
std::vector<Range> remaining_lengths(const Automaton& automaton);

}  // namespace onebit::grammar
