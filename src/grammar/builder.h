#pragma once

// A grammar is a graph over bytes and whole tokens in which a node may call another as a rule. It
// is built from the end backwards: each function takes what comes next and gives the node that
// leads there.

#include <functional>
#include <memory>
#include <string_view>
#include <vector>

#include "grammar/automaton.h"
#include "tokenizer/tokenizer.h"

namespace onebit::grammar {

constexpr size_t kMaxSourceBytes = size_t{4} << 20;  // of a schema or of GBNF
constexpr size_t kMaxNodes = 2'000'000;

using NodeId = uint32_t;
constexpr NodeId kEnd = 0;    // ends the rule under way
constexpr NodeId kNever = 1;  // matches nothing

// A path through one rule carries a count, which is 0 outside a kRepeat and from kReset to the
// first kCount. What is counted comes after its kCount, so that nothing is begun in vain.
struct Node {
  enum Kind : uint8_t {
    kRuleEnd,
    kChoice,  // any of choices[operand]
    kBytes,   // one byte in `range`
    kTokens,  // one token in token_sets[operand]
    kCall,    // the rule that begins at node `operand`
    kRepeat,  // that rule, `range` times
    kCount,   // adds 1 to the count, up to `operand`; the sum must be in `range`
    kCheck,   // the count must be in `range`
    kReset,   // the count must be at least range.first, and becomes 0
  };

  Kind kind = kChoice;
  bool can_end = false;       // some text leads from here to the rule's end
  bool can_be_empty = false;  // the empty text does
  NodeId next = kEnd;
  uint32_t operand = 0;
  Range range;
};

struct Grammar {
  std::vector<Node> nodes;
  std::vector<std::vector<NodeId>> choices;
  std::vector<RangeSet> token_sets;
  RangeSet named_tokens;  // these match only as tokens, never by their bytes
};

// Fixed markup with some give, such as the head of a tool call. See parse_phrase.
struct PhrasePart {
  enum Kind { kText, kToken, kSpace, kWord, kOptional };

  Kind kind = kText;
  std::string text;  // as it is usually written
  Token token = 0;
  size_t parts = 0;  // for kOptional: how many of the following may be left out together
};
using Phrase = std::vector<PhrasePart>;

// In `pattern`, white space and '~' stand for any white space or none, '#' for letters and digits,
// and (...) for what may be left out. What the vocabulary has a special token for is that token and
// never its spelling.
Phrase parse_phrase(std::string_view pattern, const Tokenizer* tokenizer);

class Builder {
 public:
  // How one character of a set is written.
  using Writer = std::function<NodeId(const RangeSet& set, NodeId next)>;

  Builder();

  Work& work() { return work_; }
  const Grammar& grammar() const { return grammar_; }

  NodeId choice(std::vector<NodeId> branches = {});
  void add_branch(NodeId choice, NodeId branch);
  NodeId bytes(Range range, NodeId next);
  NodeId text(std::string_view literal, NodeId next);
  NodeId character(const RangeSet& set, NodeId next);  // in UTF-8
  NodeId tokens(RangeSet set, NodeId next);
  void name_tokens(const RangeSet& set);
  NodeId phrase(const Phrase& phrase, NodeId next);
  NodeId call(NodeId rule, NodeId next);
  NodeId repeat(NodeId rule, Range times, NodeId next);
  NodeId count(Range allowed, uint32_t ceiling, NodeId next);
  NodeId check(Range allowed, NodeId next);
  NodeId reset(uint32_t least, NodeId next);
  NodeId spaces(NodeId next);  // up to eight characters of white space
  // A text of `language` whose length in characters lies in `length`. Without a writer it is plain
  // UTF-8.
  NodeId text_in(const Automaton& language, NodeId next, Range length = {0, kUnbounded},
                 const Writer& writer = {});

  // Sets can_end for the nodes so far.
  void analyse();
  std::shared_ptr<const Grammar> finish();

 private:
  NodeId add(Node node);
  void encode_range(Range codes, std::vector<NodeId>& branches, NodeId next,
                    std::map<uint64_t, NodeId>& shared);
  void mark(bool Node::* flag, bool may_read);

  Grammar grammar_;
  Work work_;
  std::map<RangeSet, NodeId> character_rules_;
  NodeId spaces_ = kNever;
};

}  // namespace onebit::grammar
