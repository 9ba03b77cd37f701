#pragma once

// Turns stages (groups of fused ops) into the kernel launches for one bucket of step sizes.

#include <cstring>

#include "backends/gpu/plan/placement.h"
#include "backends/gpu/plan/step.h"

namespace onebit::gpu {

struct Launch {
  Geometry geometry;
  std::vector<uint8_t> args;

  template <class Args>
  Launch(const Geometry& its_geometry, const Args& its_args)
      : geometry(its_geometry), args(sizeof(Args)) {
    std::memcpy(args.data(), &its_args, sizeof(Args));
  }
};

// A program that has been planned and placed in device memory.
struct LoadedProgram {
  const Program* program = nullptr;
  Limits limits;
  Card card;
  std::vector<Stage> stages;  // the model's stages, then those of its draft head
  size_t main_stages = 0;
  Placement placement;
  std::vector<float> tensor_scales;  // by weight
  uint8_t* weights = nullptr;
  uint8_t* caches = nullptr;
  uint8_t* scratch = nullptr;
  int32_t* argmax = nullptr;         // in pinned host memory, which the device writes
  TokenLogit* candidates = nullptr;  // in pinned host memory, which the device writes

  Floats floats(ValueId value) const;
  ValueId logits(bool drafting) const { return drafting ? program->draft_logits : program->logits; }
};

// Fuses and places the program. The caller fills in the addresses and `tensor_scales`.
LoadedProgram plan_program(const Program& program, const Limits& limits, const Card& card,
                           bool fuse);

// The index of an expert op's first launch. Expert streaming pauses before it, when the router has
// chosen the experts.
struct ExpertFetch {
  size_t launch;
  Experts op;
};

std::vector<Launch> plan_launches(const LoadedProgram& loaded, const Bucket& bucket,
                                  std::vector<ExpertFetch>* fetches = nullptr);

}  // namespace onebit::gpu
