#pragma once

// The NPU's part of `doctor`.

#include "cli/flags/options.h"

namespace onebit::cli {

void show_npu(const ModelOptions& options);
void run_npu_gate(const ModelOptions& options);

}  // namespace onebit::cli
