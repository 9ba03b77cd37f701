#include "grammar/recognizer.h"

#include <algorithm>
#include <utility>

#include "base/fail.h"

namespace onebit::grammar {
namespace {

// begin_token evicts the cache once it holds this many states or items.
constexpr size_t kKeptStates = 8192;
constexpr size_t kKeptItems = 1 << 19;
constexpr size_t kMaxItems = 1 << 22;

[[noreturn]] void too_ambiguous(size_t limit, std::string_view unit) {
  fail(ErrorCode::kUnsupported,
       "the grammar is too ambiguous: one token takes more than the limit of {} {}", limit, unit);
}

}  // namespace

size_t Recognizer::SetTable::Hash::operator()(const Items& items) const {
  return std::hash<std::string_view>()(
      {reinterpret_cast<const char*>(items.data()), items.size() * sizeof(Item)});
}

uint32_t Recognizer::SetTable::number(Items& items) {
  std::sort(items.begin(), items.end());
  items.erase(std::unique(items.begin(), items.end()), items.end());
  const auto [at, is_new] = numbers_.try_emplace(items, sets_.size());
  if (is_new) {
    sets_.push_back(&at->first);
    items_ += items.size();
    if (items_ > kMaxItems) too_ambiguous(kMaxItems, "items");
  }
  return at->second;
}

Recognizer::Recognizer(std::shared_ptr<const Grammar> grammar)
    : grammar_(std::move(grammar)), visits_(grammar_->nodes.size()) {
  number(reading_);  // the empty set becomes state 0, kDead
}

void Recognizer::spend(size_t steps) {
  steps_ += static_cast<int64_t>(steps);
  if (steps_ > kMaxSteps) too_ambiguous(kMaxSteps, "steps");
}

Recognizer::State Recognizer::number(Items& items) {
  const uint32_t state = states_.number(items);
  if (state >= kMaxStates) too_ambiguous(kMaxStates, "states");
  if (state == transitions_.size()) transitions_.emplace_back().fill(kUnknown);
  return state;
}

void Recognizer::begin_round() {
  ++round_;
  agenda_.clear();
  same_node_.clear();
  reading_.clear();
  waiting_.clear();
}

void Recognizer::add(NodeId node, uint32_t count, NodeId rule, uint32_t context) {
  spend(1);
  if (!grammar_->nodes[node].can_end) return;
  const Item item{0, node, count, rule, context};
  Visit& visit = visits_[node];
  const auto index = static_cast<uint32_t>(agenda_.size());
  if (visit.round == round_) {
    for (uint32_t at = visit.last;; at = same_node_[at]) {
      spend(1);
      if (agenda_[at] == item) return;
      if (same_node_[at] == at) break;
    }
  }
  same_node_.push_back(visit.round == round_ ? visit.last : index);
  visit = {round_, index};
  agenda_.push_back(item);
}

void Recognizer::call(NodeId rule, Item resumed) {
  resumed.awaited = rule;
  waiting_.push_back(resumed);
  add(rule, 0, rule, kCurrent);
}

// Earley's prediction and completion for one item. A rule that matches the empty text resumes no
// caller, since the caller has already advanced because of Node::can_be_empty.
void Recognizer::expand(Item item) {
  const Node& node = grammar_->nodes[item.node];
  const auto go = [&](NodeId to, uint32_t count) { add(to, count, item.rule, item.context); };
  switch (node.kind) {
    case Node::kBytes:
    case Node::kTokens: return reading_.push_back(item);
    case Node::kChoice:
      for (const NodeId branch : grammar_->choices[node.operand]) go(branch, item.count);
      return;
    case Node::kCall:
      if (node.next == kEnd)
        return go(node.operand, 0);  // a tail call, so right recursion stacks no callers
      if (grammar_->nodes[node.operand].can_be_empty) go(node.next, item.count);
      return call(node.operand, {0, node.next, item.count, item.rule, item.context});
    case Node::kRepeat: {
      if (item.count >= node.range.first || grammar_->nodes[node.operand].can_be_empty)
        go(node.next, 0);
      const uint32_t count = node.range.last == kUnbounded
                                 ? std::min(item.count + 1, node.range.first)
                                 : item.count + 1;
      if (item.count < node.range.last)
        call(node.operand, {0, item.node, count, item.rule, item.context});
      return;
    }
    case Node::kCount:
      if (item.count + 1 >= node.range.first && item.count < node.range.last) {
        go(node.next, std::min(item.count + 1, node.operand));
      }
      return;
    case Node::kCheck:
      if (item.count >= node.range.first && item.count <= node.range.last)
        go(node.next, item.count);
      return;
    case Node::kReset:
      if (item.count >= node.range.first) go(node.next, 0);
      return;
    case Node::kTrack:
      if ((item.count & node.range.first) == node.range.last)
        go(node.next, item.count + node.operand);
      return;
    case Node::kGuard: return go(node.next, item.count);
    case Node::kRuleEnd: break;
  }
  if (item.rule == kTop) return reading_.push_back(item);
  if (item.context == kCurrent) return;
  const Items& waiting = contexts_[item.context];
  auto each = std::partition_point(waiting.begin(), waiting.end(),
                                   [&](const Item& w) { return w.awaited < item.rule; });
  for (; each != waiting.end() && each->awaited == item.rule; ++each) {
    add(each->node, each->count, each->rule,
        each->context == kCurrent ? item.context : each->context);
  }
}

Recognizer::State Recognizer::close() {
  if (agenda_.empty()) return kDead;
  for (size_t i = 0; i < agenda_.size(); ++i)
    expand(agenda_[i]);  // NOLINT(modernize-loop-convert): it grows
  spend(4 * agenda_.size());
  if (!waiting_.empty()) {
    const uint32_t context = contexts_.number(waiting_);
    for (Item& item : reading_) {
      if (item.context == kCurrent) item.context = context;
    }
  }
  return number(reading_);
}

Recognizer::State Recognizer::start(NodeId rule) {
  begin_round();
  add(rule, 0, kTop, 0);
  return close();
}

Recognizer::State Recognizer::compute_transition(State state, uint8_t byte) {
  begin_round();
  Range alike{0, 255};  // the bytes that match the same items, and so share the result
  spend(states_[state].size() / 4);
  for (const Item& item : states_[state]) {
    const Node& node = grammar_->nodes[item.node];
    if (node.kind != Node::kBytes) continue;
    if (byte < node.range.first) {
      alike.last = std::min(alike.last, node.range.first - 1);
    } else if (byte > node.range.last) {
      alike.first = std::max(alike.first, node.range.last + 1);
    } else {
      alike = {std::max(alike.first, node.range.first), std::min(alike.last, node.range.last)};
      add(node.next, item.count, item.rule, item.context);
    }
  }
  const State result = close();
  std::fill_n(transitions_[state].begin() + alike.first, alike.last - alike.first + 1, result);
  return result;
}

Recognizer::State Recognizer::next(State state, std::string_view bytes) {
  for (const char byte : bytes) state = next(state, static_cast<uint8_t>(byte));
  return state;
}

Recognizer::State Recognizer::next_token(State state, Token token, State by_bytes) {
  if (grammar_->token_sets.empty()) return by_bytes;
  begin_round();
  for (const Item& item : states_[state]) {
    const Node& node = grammar_->nodes[item.node];
    if (node.kind == Node::kTokens && contains(grammar_->token_sets[node.operand], token)) {
      add(node.next, item.count, item.rule, item.context);
    }
  }
  if (agenda_.empty()) return by_bytes;
  reading_ = states_[by_bytes];
  return close();
}

bool Recognizer::accepts(State state) const {
  return state != kDead && states_[state][0].node == kEnd;
}

std::vector<const RangeSet*> Recognizer::token_sets(State state) const {
  std::vector<const RangeSet*> sets;
  for (const Item& item : states_[state]) {
    const Node& node = grammar_->nodes[item.node];
    if (node.kind == Node::kTokens) sets.push_back(&grammar_->token_sets[node.operand]);
  }
  return sets;
}

bool Recognizer::begin_token(State& state) {
  steps_ = 0;
  if (states_.size() < kKeptStates &&
      states_.items() + contexts_.items() < kKeptItems + kept_items_)
    return false;
  const SetTable old_contexts = std::exchange(contexts_, {});
  Items items = states_[state];
  states_ = {};
  transitions_.clear();

  // Keep only the contexts (sets of items that wait for a rule to end) that `state` can reach. A
  // context refers only to older ones, so one backward pass marks them all.
  constexpr uint32_t kUnused = UINT32_MAX;
  const auto refers = [](const Item& item) {
    return item.rule != kTop && item.context != kCurrent;
  };
  std::vector<uint32_t> numbers(old_contexts.size(), kUnused);
  const auto mark = [&](const Items& set) {
    for (const Item& item : set) {
      if (refers(item)) numbers[item.context] = 0;
    }
  };
  const auto renumber = [&](Items& set) {
    for (Item& item : set) {
      if (refers(item)) item.context = numbers[item.context];
    }
  };
  mark(items);
  for (size_t i = numbers.size(); i-- > 0;) {
    if (numbers[i] != kUnused) mark(old_contexts[i]);
  }
  for (size_t i = 0; i < numbers.size(); ++i) {
    if (numbers[i] == kUnused) continue;
    Items set = old_contexts[i];
    renumber(set);
    numbers[i] = contexts_.number(set);
  }
  renumber(items);
  Items none;
  number(none);
  state = number(items);
  kept_items_ = contexts_.items();
  return true;
}

}  // namespace onebit::grammar
