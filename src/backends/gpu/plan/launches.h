#pragma once

// Turns stages into kernel launches for one bucket of step sizes.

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

// A program in a device's memory.
struct Loaded {
  const Program* program = nullptr;
  Limits limits;
  Card card;
  std::vector<Stage> stages;  // those of the drafting head come last
  size_t plain_stages = 0;
  Placement placement;
  std::vector<float> tensor_scales;  // by weight
  uint8_t* weights = nullptr;
  uint8_t* caches = nullptr;
  uint8_t* scratch = nullptr;
  int32_t* argmax = nullptr;         // in the host's memory, where the device can write
  TokenLogit* candidates = nullptr;  // likewise

  Floats floats(ValueId value) const;
  ValueId logits(bool drafting) const { return drafting ? program->draft_logits : program->logits; }
};

// All but the addresses and the tensors' scales.
Loaded plan_program(const Program& program, const Limits& limits, const Card& card, bool fuse);

// Where the launches of some experts begin. Their routes are known by then.
struct Cut {
  size_t launch;
  Experts op;
};

std::vector<Launch> plan_launches(const Loaded& loaded, const Bucket& bucket,
                                  std::vector<Cut>* cuts = nullptr);

}  // namespace onebit::gpu
