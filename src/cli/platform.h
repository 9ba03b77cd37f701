#pragma once

// What the program adds to src/runtime: downloads from the Hub, progress bars and the NPU.

#include "npu/diagnosis.h"
#include "runtime/runtime.h"

namespace onebit::cli {

using runtime::Runtime;

// The hooks that give a Runtime downloads from the Hub, progress bars and the NPU.
runtime::Platform platform();

// The --npu-* flags. They hold for the whole process, since a machine has one NPU.
npu::Options& npu_options();

}  // namespace onebit::cli
