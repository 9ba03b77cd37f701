#pragma once

// Chooses between devices by a short measurement, which it remembers.

#include <filesystem>
#include <memory>
#include <vector>

#include "graph/backend.h"

namespace onebit {

// Returns the device that takes the least time for a typical request to a 1-bit model. The choice
// is recorded in the folder `cache`, unless that is empty. A device that fails is passed over with
// a warning; if all do, the first is returned.
std::unique_ptr<Backend> fastest_device(std::vector<std::unique_ptr<Backend>> devices,
                                        const std::filesystem::path& cache);

}  // namespace onebit
