#pragma once

// The interface through which a grammar restricts what is sampled.

#include <cstdint>
#include <span>

#include "tokenizer/tokenizer.h"

namespace onebit {

// Tracks which tokens may come next in one sequence. An onebit::Error that it throws fails only
// that request.
class Constraint {
 public:
  virtual ~Constraint() = default;

  // Returns a bit mask that is valid until the next call: bit t % 64 of word t / 64 allows token t,
  // and tokens past its end are banned. An empty mask allows every token. End-of-generation tokens
  // are allowed exactly where the text may end.
  virtual std::span<const uint64_t> allowed() = 0;

  // Advances past a generated token, which allowed() has just allowed.
  virtual void accept(Token token) = 0;
};

}  // namespace onebit
