#pragma once

// The compiled form of a grammar, and the Builder that makes one. A grammar is a graph whose nodes
// match bytes or whole tokens, and may call other nodes as rules. It is built back to front: each
// Builder method takes the node that comes next, and returns a new node that leads to it.

#include <functional>
#include <memory>
#include <string_view>
#include <vector>

#include "grammar/automaton.h"
#include "tokenizer/tokenizer.h"

namespace onebit::grammar {

constexpr size_t kMaxSourceBytes = size_t{4} << 20;  // of a JSON schema or a GBNF grammar
constexpr size_t kMaxNodes = 2'000'000;

using NodeId = uint32_t;
constexpr NodeId kEnd = 0;    // ends the current rule
constexpr NodeId kNever = 1;  // matches nothing

// A grammar node. Each path through a rule carries one counter, `count`, so that limits such as
// maxLength need no unrolling. It is 0 when the rule begins, and again after a kRepeat or a kReset.
// A kCount precedes the item that it counts, so an item that would exceed the limit never starts.
struct Node {
  enum Kind : uint8_t {
    kRuleEnd,
    kChoice,  // any of choices[operand]
    kBytes,   // one byte in `range`
    kTokens,  // one token in token_sets[operand]
    kCall,    // the rule that begins at node `operand`
    kRepeat,  // the rule at node `operand`, `range` times
    kCount,   // adds 1 to the count, up to `operand`; the sum must be in `range`
    kCheck,   // the count must be in `range`
    kReset,   // the count must be at least range.first, and becomes 0
    kTrack,   // count & range.first must equal range.last; then `operand` is added to the count
    kGuard,   // matches the empty text, but only if some text matches the rule `operand`
  };

  Kind kind = kChoice;
  bool can_end = false;       // some text leads from this node to the rule's end
  bool can_be_empty = false;  // the empty text leads to the rule's end
  NodeId next = kEnd;
  uint32_t operand = 0;
  Range range;
};

struct Grammar {
  std::vector<Node> nodes;
  std::vector<std::vector<NodeId>> choices;
  std::vector<RangeSet> token_sets;
  RangeSet named_tokens;  // token ids that only kTokens matches, never their text
};

// One part of a Phrase, which is fixed markup with flexible white space and optional pieces, such
// as the head of a tool call.
struct PhrasePart {
  enum Kind { kText, kToken, kSpace, kWord, kOptional };

  Kind kind = kText;
  std::string text;  // the usual form, for writing the phrase into a prompt
  Token token = 0;
  size_t parts = 0;  // for kOptional: how many following parts form the optional group
};
using Phrase = std::vector<PhrasePart>;

// Parses a markup pattern. White space and '~' match any white space or none, '#' matches letters
// and digits, and (...) is optional. Text that spells a special token of `tokenizer` matches only
// that token. `tokenizer` may be null.
Phrase parse_phrase(std::string_view pattern, const Tokenizer* tokenizer);
// Like parse_phrase, but no character of `text` has a special meaning.
Phrase literal_phrase(std::string_view text, const Tokenizer* tokenizer);

class Builder {
 public:
  // Builds the nodes that match one character of `set`, for example with JSON's escapes.
  using Writer = std::function<NodeId(const RangeSet& set, NodeId next)>;

  Builder();

  StepBudget& steps() { return steps_; }
  const Grammar& grammar() const { return grammar_; }

  // The methods from here to `guard` extend the grammar; most add one node of the Node::Kind of the
  // same name. They throw kUnsupported past kMaxNodes or the step budget. add_branch extends a
  // choice later, which is how loops are made.
  NodeId choice(std::vector<NodeId> branches = {});
  void add_branch(NodeId choice, NodeId branch);
  NodeId bytes(Range range, NodeId next);
  NodeId text(std::string_view literal, NodeId next);
  NodeId character(const RangeSet& set, NodeId next);  // one character of `set`, in UTF-8
  NodeId tokens(RangeSet set, NodeId next);
  // Makes the tokens of `set` match only kTokens nodes, and never through their text.
  void name_tokens(const RangeSet& set);
  NodeId phrase(const Phrase& phrase, NodeId next);
  NodeId call(NodeId rule, NodeId next);
  NodeId repeat(NodeId rule, Range times, NodeId next);
  NodeId count(Range allowed, uint32_t ceiling, NodeId next);
  NodeId check(Range allowed, NodeId next);
  NodeId reset(uint32_t min, NodeId next);
  NodeId track(uint32_t mask, uint32_t expected, uint32_t increment, NodeId next);
  NodeId guard(NodeId rule, NodeId next);
  NodeId spaces(NodeId next);  // up to eight characters of white space
  // Matches a text of `language` whose length in characters is within `length`. Without a writer,
  // its characters are plain UTF-8.
  NodeId text_in(const Automaton& language, NodeId next, Range length = {0, kUnbounded},
                 const Writer& writer = {});

  // Computes Node::can_end for the nodes added so far.
  void analyze();
  std::shared_ptr<const Grammar> finish();

 private:
  NodeId add(Node node);
  void encode_range(Range codes, std::vector<NodeId>& branches, NodeId next,
                    std::map<uint64_t, NodeId>& shared);
  void mark(bool Node::* flag, bool may_read);

  Grammar grammar_;
  StepBudget steps_;
  std::map<RangeSet, NodeId> character_rules_;
  NodeId spaces_ = kNever;
};

}  // namespace onebit::grammar
