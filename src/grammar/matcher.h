#pragma once

// Constrained decoding: turns a grammar into a mask of the tokens that may come next.

#include <memory>
#include <vector>

#include "grammar/recognizer.h"
#include "sampling/constraint.h"

namespace onebit::grammar {

// A model's vocabulary as byte tries, for computing token masks. Immutable. Building one takes tens
// of milliseconds, so all requests share it.
class TokenIndex {
 public:
  explicit TokenIndex(const Tokenizer& tokenizer);

 private:
  friend class Matcher;
  using Mask = std::vector<uint64_t>;

  // A node of a trie over the tokens' bytes. Nodes are stored in depth-first order.
  struct TrieNode {
    uint8_t byte = 0;
    uint16_t depth = 0;  // the number of bytes before this one
    uint32_t end = 0;    // the index just past this node's subtree
    Token token = 0;     // the token that ends here, or else the vocabulary's size (a spare bit)
  };
  using Trie = std::vector<TrieNode>;

  Trie make_trie(const std::vector<std::pair<std::string_view, Token>>& sorted) const;
  bool is_text(Token token) const;

  Tokenizer tokenizer_;
  size_t longest_ = 0;  // in bytes
  Trie all_;
  // Most tokens are "plain": a few whole characters, none of them a control character, '"', '\' or
  // '<'. Inside a JSON string only their length matters, so they come from precomputed masks and
  // only the other tokens are walked.
  std::vector<Mask> plain_up_to_;  // [n]: the mask of plain tokens of at most n characters
  Trie not_plain_;
};

// Constrains one sequence to a grammar, token by token. A token may end inside a character, or span
// several rules.
class Matcher final : public Constraint {
 public:
  // Starts matching at `rule`. `written` is text of the rule that the prompt already holds.
  Matcher(std::shared_ptr<const Grammar> grammar, std::shared_ptr<const TokenIndex> index,
          NodeId rule, std::string_view written = {});

  // Returns one bit for each token. Throws kUnsupported if the vocabulary has no token that may
  // come next, or past the recognizer's limits.
  std::span<const uint64_t> allowed() override;
  void accept(Token token) override;

  // Discards the progress so far, and starts matching at `rule`.
  void restart(NodeId rule);

 private:
  using State = Recognizer::State;
  using Mask = TokenIndex::Mask;
  struct CachedState {
    Mask mask;
    // The state that every plain character (all but controls, '"', '\' and '<') leads to, kMixed if
    // they differ, or -1 if not computed.
    int after_plain = -1;
  };

  Mask make_mask();
  void walk(const TokenIndex::Trie& trie, Mask& mask);
  int after_plain(State state);
  bool leads_to(State state, std::span<const Range> bytes, State target);
  CachedState& cached(State state);

  std::shared_ptr<const Grammar> grammar_;
  std::shared_ptr<const TokenIndex> index_;
  Recognizer recognizer_;
  State state_;
  std::vector<CachedState> cache_;  // indexed by recognizer state
  size_t masks_ = 0;
  std::vector<State> path_;  // the state at each depth of the trie walk
};

}  // namespace onebit::grammar
