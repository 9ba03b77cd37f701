#pragma once

// The NPU's part of `doctor`.

#include "cli/flags/options.h"

namespace onebit::cli {

// Prints whether the NPU is usable and, if there is one or --device npu was given, each
// requirement.
void show_npu(const ModelOptions& options);
// Compares the NPU's greedy tokens with the CPU's logits for the same weights. Throws if they
// differ.
void run_npu_gate(const ModelOptions& options);

}  // namespace onebit::cli
