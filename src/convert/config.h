#pragma once

// A transformers config.json, reduced to what the conversion needs.

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "convert/section.h"
#include "formats/metadata.h"

namespace onebit {

class Importer;
struct Config;

// Gives a checkpoint's tensors their GGUF names and layouts.
using TensorImport = std::function<void(Importer&)>;

// A transformers class.
struct ModelClass {
  std::string_view name;
  std::string_view model_type;
  std::string_view architecture;  // in GGUF
  // Reads the text model's settings into the metadata, and returns what imports its tensors.
  TensorImport (*read)(const Section&, Config&);
  std::string_view defaults = "{}";  // the class's, as JSON, where they are not Llama's

  bool is_multimodal() const { return name.ends_with("ForConditionalGeneration"); }
};

std::vector<ModelClass> model_classes();

// How a BitNet's linear layers are stored.
enum class Ternary {
  kNone,
  kDivided,     // y = W x / weight_scale + bias
  kMultiplied,  // y = (W x + bias) * weight_scale
  kOnline,      // master weights, rounded as the model runs
};

struct Config {
  ModelClass model_class;
  int64_t layers = 0;
  int64_t hidden = 0;
  int64_t vocabulary = 0;
  int64_t context = 0;
  std::optional<bool> tied;
  Ternary ternary = Ternary::kNone;
  std::vector<std::pair<std::string, std::vector<float>>>
      vectors;        // tensors that the settings give: RoPE's divisors
  Metadata metadata;  // general.architecture and the architecture's keys
  TensorImport import_tensors;

  // Keys are named without the architecture's prefix.
  void set(std::string_view key, MetaValue value);
  int64_t set_count(std::string_view key, int64_t value);  // returns the value
  void set_real(std::string_view key, double value);
  void set_list(std::string_view key, MetaValue::Integers values, MetaType type = MetaType::kI32);
};

// Refuses by name whatever changes the arithmetic and is not implemented.
Config read_config(const std::string& path);

}  // namespace onebit
