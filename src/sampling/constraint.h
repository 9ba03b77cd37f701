#pragma once

#include <cstdint>
#include <span>

#include "tokenizer/tokenizer.h"

namespace onebit {

// Says which tokens may come next in one sequence. An onebit::Error from it fails that request
// alone.
class Constraint {
 public:
  virtual ~Constraint() = default;

  // Bit t % 64 of word t / 64 for token t, valid until the next call; tokens past the end are
  // banned. Empty allows all. The text ends only with an end token, so those are allowed exactly
  // where it may end.
  virtual std::span<const uint64_t> allowed() = 0;

  // Gets each generated token, which allowed() has just allowed.
  virtual void accept(Token token) = 0;
};

}  // namespace onebit
