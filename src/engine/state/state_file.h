#pragma once

// What a model has computed of some tokens, as a file that any device can read. docs/state.md has
// the format.

#include <array>
#include <functional>
#include <span>
#include <string>

#include "cache/scheduler.h"
#include "engine/core/model.h"

namespace onebit {

using ModelIdentity = std::array<uint64_t, 2>;

// Of the weights, and of all that shapes the state. It reads a few pages of each tensor.
ModelIdentity identify(const Model& model);

struct StateHeader {
  ModelIdentity model{};
  std::vector<Token> tokens;  // whole pages
  uint64_t checksum = 0;
  size_t bytes = 0;
};

// Throws, naming the cause, unless these bytes begin with a sound header.
StateHeader read_state_header(std::span<const uint8_t> file);

// Moves state between an engine's cache and files, between its steps.
class StatePort {
 public:
  // Gets the file piece by piece, and returns false to give it up.
  using Sink = std::function<bool(std::span<const uint8_t>)>;

  StatePort(const Model& model, Executor& executor, Scheduler& scheduler, const Limits& limits);

  const ModelIdentity& identity() const { return identity_; }
  bool restores_parts() const {
    return !scheduler_.needs_checkpoints();
  }  // any first pages of a file are of use

  // How many of these tokens the cache could go on from.
  int cached(std::span<const Token> tokens);
  size_t file_bytes(int tokens) const;

  // Saves that many, and says how many. With 0, the file is not whole.
  int save(std::span<const Token> tokens, const Sink& sink);

  // Puts a file's state in the cache, or if restores_parts() its first `most` tokens, and says how
  // many. Throws, with the cache still sound, if the file is cut short, damaged, of another model,
  // or too long to fit.
  int restore(std::span<const uint8_t> file, int most = 1 << 30);

 private:
  struct Block;
  std::vector<Block> blocks(int tokens) const;

  const Program& program_;
  const ModelIdentity identity_;
  Executor& executor_;
  Scheduler& scheduler_;
  const int context_;
};

}  // namespace onebit
