#pragma once

// An Earley recognizer that caches its item sets as the states of a lazily built DFA. An item's
// origin is not a position but a "context": the set of items that wait for its rule to end. Equal
// situations at different positions are therefore one state, and share their transitions. It
// handles any context-free grammar, including ambiguous and left-recursive ones.

#include <array>
#include <memory>
#include <span>
#include <unordered_map>
#include <vector>

#include "grammar/builder.h"

namespace onebit::grammar {

class Recognizer {
 public:
  using State = uint16_t;
  static constexpr State kDead = 0;  // no match is possible; every other state can reach one
  // Limits on the cached states, and on the steps between two calls of begin_token. The method that
  // exceeds either throws kUnsupported.
  static constexpr size_t kMaxStates = 60'000;
  static constexpr int64_t kMaxSteps = 20'000'000;

  explicit Recognizer(std::shared_ptr<const Grammar> grammar);

  State start(NodeId rule);
  State next(State state, uint8_t byte) {
    const State known = transitions_[state][byte];
    return known != kUnknown ? known : compute_transition(state, byte);
  }
  State next(State state, std::string_view bytes);
  // Advances over `token` through the grammar's kTokens nodes, and merges the result with
  // `by_bytes`, the state that the token's text leads to.
  State next_token(State state, Token token, State by_bytes);

  bool accepts(State state) const;
  // The sets of token ids that the grammar's kTokens nodes allow next in `state`.
  std::vector<const RangeSet*> token_sets(State state) const;

  // Resets the step count for a new token. If the cache has grown large, it also drops every state
  // but `state`, renumbers that one, and returns true.
  bool begin_token(State& state);

 private:
  static constexpr State kUnknown = UINT16_MAX;
  static constexpr uint32_t kCurrent = UINT32_MAX;  // the context of the set being built
  static constexpr NodeId kTop = UINT32_MAX;        // the start rule, which has no caller

  struct Item {
    NodeId awaited = 0;  // for an item that waits for a rule to end: that rule
    NodeId node = 0;
    uint32_t count = 0;
    NodeId rule = kTop;           // the rule that `node` belongs to
    uint32_t context = kCurrent;  // the items to resume when that rule ends

    auto operator<=>(const Item&) const = default;
  };
  using Items = std::vector<Item>;

  // Interns sets of items, so that equal sets get the same number.
  class SetTable {
   public:
    uint32_t number(Items& items);  // also sorts and deduplicates `items`
    const Items& operator[](size_t number) const { return *sets_[number]; }
    size_t size() const { return sets_.size(); }
    size_t items() const { return items_; }

   private:
    struct Hash {
      size_t operator()(const Items& items) const;
    };
    std::unordered_map<Items, uint32_t, Hash> numbers_;
    std::vector<const Items*> sets_;
    size_t items_ = 0;
  };

  struct Visit {
    uint32_t round = 0;
    uint32_t last = 0;  // the index in agenda_ of the node's latest item
  };

  State compute_transition(State state, uint8_t byte);
  void add(NodeId node, uint32_t count, NodeId rule, uint32_t context);
  void call(NodeId rule, Item resumed);
  void expand(Item item);
  State close();
  State number(Items& items);
  void begin_round();
  void spend(size_t steps);

  std::shared_ptr<const Grammar> grammar_;
  // For each state: its Earley items that consume input, and the start rule's if it is complete.
  SetTable states_;
  SetTable contexts_;
  std::vector<std::array<State, 256>> transitions_;
  int64_t steps_ = 0;
  size_t kept_items_ = 0;  // the items in contexts_ after begin_token last shrank the cache

  // Scratch space for the item set that is being built.
  Items agenda_;
  // For each item in agenda_, the index of the previous item with the same node, or its own index.
  std::vector<uint32_t> same_node_;
  std::vector<Visit> visits_;  // indexed by node
  uint32_t round_ = 0;
  Items reading_;
  Items waiting_;
};

}  // namespace onebit::grammar
