#pragma once

// The hardware gate: checks of a device against the float reference on the CPU.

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

enum class Form { kShort, kFull };

// Needs no model. Both throw if the device faults.
void check_ops(Backend& device, Form form, const Report& report);
void check_model(Backend& device, const Model& model, const Report& report);

// The checks of the full form of check_ops, and one of them by its place in that list.
std::vector<std::string> op_check_names();
Result check_op(Backend& device, size_t index);

// Runs the short form, unless `cache` records that this device has passed it with this version.
// Throws if it fails. With an empty path there is no record.
void check_once(Backend& device, const std::filesystem::path& cache, const std::string& version);

}  // namespace onebit::gate
