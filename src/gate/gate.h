#pragma once

// The hardware gate: correctness checks of a device against the CPU's FP32 reference kernels.

#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "engine/core/model.h"
#include "graph/backend.h"

namespace onebit::gate {

struct Result {
  std::string name;
  bool passed = false;
  std::string detail;
};

using Report = std::function<void(const Result&)>;  // called as each check ends

// Whether check_ops() runs a quick subset of its checks, or all of them.
enum class Form { kShort, kFull };

// check_ops() tests every op on random weights, and check_model() a real model. Both report wrong
// results through `report`, and throw if the device itself fails.
void check_ops(Backend& device, Form form, const Report& report);
void check_model(Backend& device, const Model& model, const Report& report);

// The names of the checks in the full form of check_ops(). check_op() runs one, by its index in
// that list.
std::vector<std::string> op_check_names();
Result check_op(Backend& device, size_t index);

// Runs the short form of check_ops(), unless the folder `cache` records that this device has passed
// with this version. Throws if a check fails. With an empty path, nothing is recorded.
void check_once(Backend& device, const std::filesystem::path& cache, const std::string& version);

}  // namespace onebit::gate
