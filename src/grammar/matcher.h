#pragma once

#include <memory>
#include <vector>

#include "grammar/recognizer.h"
#include "sampling/constraint.h"

namespace onebit::grammar {

// A vocabulary arranged for masks. Immutable; making it takes some tens of milliseconds.
class TokenIndex {
 public:
  explicit TokenIndex(const Tokenizer& tokenizer);

 private:
  friend class Matcher;
  using Mask = std::vector<uint64_t>;

  // Tokens by their bytes, in depth-first order.
  struct TrieNode {
    uint8_t byte = 0;
    uint16_t depth = 0;  // the bytes before this one
    uint32_t end = 0;    // the first node that is not below this one
    Token token = 0;     // which ends here; where none does, the spare bit past the vocabulary
  };
  using Trie = std::vector<TrieNode>;

  Trie make_trie(const std::vector<std::pair<std::string_view, Token>>& sorted) const;
  bool is_text(Token token) const;

  Tokenizer tokenizer_;
  size_t longest_ = 0;  // in bytes
  Trie all_;
  // Most tokens are plain: a few whole characters that mean nothing to JSON or to markup. Inside a
  // string they pass or fail by their length alone, so only the others need to be tried.
  std::vector<Mask> plain_up_to_;  // by length in characters
  Trie not_plain_;
};

// Holds a sequence to a grammar, token by token. A token may end inside a character, or span
// several rules.
class Matcher final : public Constraint {
 public:
  // `written` is the start of the sentence, if that is already there.
  Matcher(std::shared_ptr<const Grammar> grammar, std::shared_ptr<const TokenIndex> index,
          NodeId rule, std::string_view written = {});

  // Throws kUnsupported if the vocabulary cannot spell what must come next, or past the
  // recognizer's limits.
  std::span<const uint64_t> allowed() override;
  void accept(Token token) override;

  void restart(NodeId rule);

 private:
  using State = Recognizer::State;
  using Mask = TokenIndex::Mask;
  struct Known {
    Mask mask;
    int after_plain =
        -1;  // the state after any one plain character, kMixed, or -1 if not worked out
  };

  Mask make_mask();
  void walk(const TokenIndex::Trie& trie, Mask& mask);
  int after_plain(State state);
  bool leads_to(State state, std::span<const Range> bytes, State target);
  Known& known(State state);

  std::shared_ptr<const Grammar> grammar_;
  std::shared_ptr<const TokenIndex> index_;
  Recognizer recognizer_;
  State state_;
  std::vector<Known> known_;  // by state
  size_t masks_ = 0;
  std::vector<State> path_;  // by depth in a trie
};

}  // namespace onebit::grammar
