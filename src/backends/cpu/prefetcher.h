#pragma once

// Keeps the memory busy for one thread while it decodes. It lists the strips of that thread's share
// of every stage, and knows how far along them the weights have been asked for: by the kernels as
// they multiply, or while the thread waits.

#include <vector>

#include "backends/cpu/kernels.h"

namespace onebit::cpu {

class alignas(64) Lookahead {
 public:
  // For each stage in turn, with the strips in the order in which they are multiplied.
  void add_stage() { stage_ends_.push_back(strips_.size()); }
  void add_strip(int task, const uint8_t* data, size_t bytes);

  void begin_step() { multiplied_ = 0, forget(); }
  // After work that may have filled the cache with something else.
  void forget() { asked_ = 0, asked_strip_ = multiplied_; }

  // What to ask for while multiplying the strip at `data`.
  Ahead during(int stage, int task, const uint8_t* data);

  // Asks for a little of what follows the stage. False once there is no more worth asking for.
  bool ask_after(int stage);

 private:
  struct Strip {
    int task;
    const uint8_t* data;
    uint64_t start;  // the bytes of all strips before it
    uint64_t end;
  };

  Ahead ask(size_t bytes, int pace);

  std::vector<Strip> strips_;
  std::vector<size_t> stage_ends_;  // in strips_
  size_t multiplied_ = 0;           // no strip before it is still to come
  uint64_t asked_ = 0;
  size_t asked_strip_ = 0;  // none before it ends after asked_
};

}  // namespace onebit::cpu
