#pragma once

// Checks a Matcher's masks against brute force, along a random path through a grammar.

#include <random>

#include "grammar/matcher.h"
#include "small_vocabulary.h"

namespace onebit::grammar {

struct Walk {
  std::string text;
  bool ended = false;
  bool masks_agree = true;  // every mask equalled the result of trying each token alone
};

// Draws tokens at random from the masks of a grammar that names no tokens.
inline Walk walk(const std::shared_ptr<const Grammar>& grammar, NodeId rule, uint32_t seed,
                 int max_tokens) {
  const Tokenizer& tokenizer = awkward_vocabulary();
  static const auto index = std::make_shared<const TokenIndex>(tokenizer);
  Matcher matcher(grammar, index, rule);
  Recognizer plain(grammar);
  Recognizer::State state = plain.start(rule);
  std::mt19937 random(seed);
  Walk result;
  for (int step = 0; step < max_tokens && !result.ended; ++step) {
    const std::span<const uint64_t> mask = matcher.allowed();
    plain.begin_token(state);
    std::vector<Token> choices;
    for (Token token = 0; token < tokenizer.size(); ++token) {
      const bool fits = tokenizer.is_control(token)
                            ? tokenizer.is_end(token) && plain.accepts(state)
                            : plain.next(state, tokenizer.piece(token)) != Recognizer::kDead;
      result.masks_agree = result.masks_agree && fits == has_bit(mask, token);
      if (has_bit(mask, token))
        choices.insert(choices.end(), token == '"' || token >= 256 ? 8 : 1, token);
    }
    const Token token = choices[random() % choices.size()];
    result.ended = tokenizer.is_end(token);
    if (result.ended) break;
    matcher.accept(token);
    state = plain.next(state, tokenizer.piece(token));
    result.text += tokenizer.piece(token);
  }
  return result;
}

}  // namespace onebit::grammar
