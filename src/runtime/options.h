#pragma once

// The inputs of a Runtime: which model to run and how, and what the host program adds.

#include <filesystem>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "engine/core/device.h"
#include "engine/core/engine.h"
#include "engine/core/plan.h"

namespace onebit::runtime {

struct VisionOptions {
  bool wanted = false;  // the caller may give images, so the model's tower is looked for
  bool allowed = true;  // false for --no-mmproj
  std::string mmproj;   // empty for the one that lies with the model
  int min_tokens = 0;   // for one image; 0 or less for the model's own
  int max_tokens = 0;
};

struct ModelOptions {
  std::string model;      // a path, or any name that Platform::resolve takes
  std::string tokenizer;  // a tokenizer.json to use in place of the model's own, or empty
  DeviceOptions device;
  PlanOptions plan;
  // --spec-type and --model-draft as given. If either is set, it overrides plan.speculation.kind.
  std::string spec_type;
  std::string draft_model;
  bool spec_is_optional = false;  // speculation that is unavailable is a warning, not an error
  bool hidden_states = false;     // the model outputs hidden states for embeddings, not logits
  std::vector<LoraOption> adapters = {};
  VisionOptions vision = {};
};

// A device that a model can be planned for and loaded on: a Backend (the CPU or a GPU), or the NPU.
class Device {
 public:
  virtual ~Device() = default;

  virtual DeviceInfo info() const = 0;
  // Sizes the context and the memory, without reading any weight. The result may exceed the free
  // memory.
  virtual Plan plan(const ModelProgram& graph, const PlanOptions& options) const = 0;
  virtual std::unique_ptr<Engine> load(const Model& model, const PlanOptions& options) = 0;
  // Null for the NPU, whose vendor's runtime takes whole models and not compute graphs.
  virtual Backend* backend() { return nullptr; }
};

// The parts of loading that need the Hub client or the NPU, which the C API and the browser build
// do not link. The defaults suit those builds; cli/platform.cpp fills in the hooks of the `onebit`
// program.
struct Platform {
  // Turns a model's name into a local path, downloading and converting if need be.
  std::function<std::string(const std::string& name)> resolve = [](const std::string& path) {
    return path;
  };
  // For the device "npu", these replace open_device() and open_model_file().
  std::function<std::unique_ptr<Device>()> open_npu;
  std::function<ModelFile(const std::string& path, const std::string& tokenizer)> open_file_for_npu;
  // The folder that records that an untested kind of device has passed its first-use check against
  // the CPU reference. With an empty path, the check runs at every load.
  std::function<std::filesystem::path()> gate_cache = [] { return std::filesystem::path(); };
  bool logs_plan = false;  // each load logs its device, context and memory
};

}  // namespace onebit::runtime
