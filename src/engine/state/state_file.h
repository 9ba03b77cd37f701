#pragma once

// State files: the KV cache and recurrent state of some tokens, in a form that any device can read.
// Saved slots, the prompt cache on disk and prefill hand-off all use them. docs/reference/state.md
// has the format.

#include <climits>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "cache/scheduler.h"
#include "engine/core/weight_guard.h"
#include "engine/state/identity.h"

namespace onebit {

// A sequence of tokens, and how much of it has state that can be saved or restored.
struct SavedSequence {
  CacheScope scope;
  std::vector<Token> tokens;
  int computed = 0;  // the state covers this many of the first tokens
  // The request's Request::lora, from which `scope.adapters` follows. A file has only the latter.
  std::optional<std::vector<float>> lora = {};
};

struct StateHeader : SavedSequence {
  uint32_t version = 0;
  ModelIdentity model{};
  uint64_t checksum = 0;
  size_t bytes = 0;  // of the header itself
};

// Reads a state file's header, of any released version. Throws, naming the cause, unless `file`
// begins with a sound one.
StateHeader read_state_header(std::span<const uint8_t> file);

// As read_state_header(), but returns nothing for a file that is absent, unreadable or damaged.
std::optional<StateHeader> try_read_state_header(const std::string& path);

// Moves state between an engine's prefix cache and state files. Use it only between steps.
class StatePort {
 public:
  // Gets the file piece by piece, and returns false to abandon it.
  using Sink = std::function<bool(std::span<const uint8_t>)>;

  // Hashes the model's files, unless their hashes are remembered.
  StatePort(const Model& model, Executor& executor, Scheduler& scheduler, WeightGuard& guard,
            const Limits& limits);

  const ModelIdentity& identity() const { return identity_; }
  KvCacheTypes cache_types() const { return limits_.cache_types; }
  // Whether any prefix of a file's tokens can be restored. For a recurrent or sliding-window model,
  // only all of them can.
  bool restores_prefixes() const { return !scheduler_.needs_checkpoints(); }

  // The length of the longest prefix of `tokens` that the cache can resume from, in whole pages.
  int cached(std::span<const Token> tokens, const CacheScope& scope = {});
  // The size, at most, of a file with the state of this many tokens.
  size_t file_bytes(int tokens) const;

  // Writes a state file for the longest cached prefix of `tokens` to `sink`. Returns that prefix's
  // length, or 0 if no whole file was written.
  int save(std::span<const Token> tokens, const Sink& sink, const CacheScope& scope = {});
  // As save(), but for all of a finished request's tokens. A request leaves no partly filled page
  // in the prefix cache, so its last page is recomputed. If pages have been evicted, only the
  // tokens before them are saved.
  int save_all(const SavedSequence& sequence, const Sink& sink);

  // Puts a file's state into the cache under `scope`, and returns the number of tokens that it
  // covers. If restores_prefixes(), that is at most `max_tokens`. Throws, leaving the cache sound,
  // if the file is truncated, damaged, of another model or of other LoRA adapters than
  // `scope.adapters`, or too long.
  int restore(std::span<const uint8_t> file, const CacheScope& scope = {},
              int max_tokens = INT_MAX);

 private:
  struct Block;

  std::vector<Block> blocks(int tokens) const;
  size_t blocks_bytes(int tokens) const;
  void compute_partial_page(Sequence& sequence, std::span<const float> lora);
  bool write(const Sequence& held, std::span<const Token> tokens, const Sink& sink);

  const Model& model_;
  const Program& program_;
  const ModelIdentity identity_;
  Executor& executor_;
  Scheduler& scheduler_;
  WeightGuard& guard_;
  const Limits limits_;
};

}  // namespace onebit
