#pragma once

// Earley's recognizer, made a deterministic automaton as it goes. An item refers to the set of
// items that wait for its rule, not to a position, so equal situations at different positions are
// one state and share their transitions. Any context-free grammar works, ambiguous or
// left-recursive.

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
  static constexpr State kDead = 0;  // any other state can be continued to a sentence
  // What the work between two calls of begin_token may reach. Past either, the call throws
  // kUnsupported.
  static constexpr size_t kMaxStates = 60'000;
  static constexpr int64_t kMaxSteps = 20'000'000;

  explicit Recognizer(std::shared_ptr<const Grammar> grammar);

  State start(NodeId rule);
  State next(State state, uint8_t byte) {
    const State known = transitions_[state][byte];
    return known != kUnknown ? known : work_out(state, byte);
  }
  State next(State state, std::string_view bytes);
  // By the grammar's tokens, joined with `by_bytes`, which is where the token's bytes lead.
  State next_token(State state, Token token, State by_bytes);

  bool accepts(State state) const;
  std::vector<const RangeSet*> token_sets(State state) const;  // those that may come next

  // Renews the allowance of steps. If many states have gathered, it forgets all but `state`,
  // renumbers that, and returns true.
  bool begin_token(State& state);

 private:
  static constexpr State kUnknown = UINT16_MAX;
  static constexpr uint32_t kHere = UINT32_MAX;  // the context of the position at hand
  static constexpr NodeId kTop = UINT32_MAX;     // the rule that nothing waits for

  struct Item {
    NodeId awaited = 0;  // in a context: the rule after which this item goes on
    NodeId node = 0;
    uint32_t count = 0;
    NodeId rule = kTop;        // which `node` ends
    uint32_t context = kHere;  // where that rule was called

    auto operator<=>(const Item&) const = default;
  };
  using Items = std::vector<Item>;

  // Gives equal sets one number.
  class SetTable {
   public:
    uint32_t number(Items& items);  // sorts them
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
    uint32_t last = 0;  // in agenda_
  };

  State work_out(State state, uint8_t byte);
  void add(NodeId node, uint32_t count, NodeId rule, uint32_t context);
  void call(NodeId rule, Item resumed);
  void expand(Item item);
  State close();
  State number(Items& items);
  void begin_round();
  void spend(size_t steps);

  std::shared_ptr<const Grammar> grammar_;
  SetTable states_;  // items that read, and the one that has ended the top rule
  SetTable contexts_;
  std::vector<std::array<State, 256>> transitions_;
  int64_t steps_ = 0;
  size_t kept_items_ = 0;  // what the last clearing could not drop

  // The set under construction.
  Items agenda_;
  std::vector<uint32_t>
      same_node_;  // for each of agenda_, the one before it that has its node, or its own index
  std::vector<Visit> visits_;  // by node
  uint32_t round_ = 0;
  Items reading_;
  Items waiting_;
};

}  // namespace onebit::grammar
