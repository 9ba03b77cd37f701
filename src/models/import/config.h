#pragma once

// The one reader of a transformers config.json: it finds the model's class, and has that class turn
// the settings into GGUF metadata.

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "formats/metadata.h"
#include "models/import/section.h"

namespace onebit::models {

class Importer;
struct Config;

// Gives a checkpoint's tensors their GGUF names and layouts.
using TensorImport = std::function<void(Importer&)>;

// A transformers class that can be imported.
struct ModelClass {
  std::string_view name;
  std::string_view model_type;
  std::string_view architecture;  // the value of general.architecture
  // Reads the text model's settings into the metadata, and returns what imports its tensors.
  TensorImport (*read)(const Section& top, Config& config);
  // The class's default settings, as JSON, where they differ from Llama's.
  std::string_view defaults = "{}";
  // The prefix of the base model's tensors. A checkpoint of the base model alone lacks it.
  std::string_view root = "model.";
  // An encoder is matched by model_type alone, whatever head it was saved with.
  bool encoder = false;
};

// How a BitNet's linear layers are stored.
enum class Ternary {
  kNone,
  kDivided,     // y = W x / weight_scale + bias
  kMultiplied,  // y = (W x + bias) * weight_scale
  kOnline,      // master weights, rounded as the model runs
};

struct Config {
  ModelClass model_class;
  // Whether the settings come from a Q4NX folder. Those may have been written from a GGUF, and so
  // may hold a few that the transformers class lacks.
  bool repacked = false;
  int64_t layers = 0;
  int64_t hidden = 0;
  int64_t vocabulary = 0;
  int64_t context = 0;
  int64_t deepstack_layers = 0;  // how many first layers add outputs of a vision tower
  std::optional<bool> tied;
  Ternary ternary = Ternary::kNone;
  Metadata metadata;  // general.architecture and the architecture's keys
  // Tensors that are computed from the settings, by GGUF name: RoPE's frequency divisors.
  std::map<std::string, std::vector<float>> vectors;
  TensorImport import_tensors;

  // For a class whose settings choose among several architectures. Call it before any setter.
  void set_architecture(std::string_view name);

  // Setters for `metadata`. They take keys without the architecture's prefix.
  void set(std::string_view key, MetaValue value);
  int64_t set_count(std::string_view key, int64_t value);  // returns the value
  void set_real(std::string_view key, double value);
  void set_list(std::string_view key, MetaValue::Integers values, MetaType type = MetaType::kI32);
};

// Reads a config.json. Throws an error that names any setting that changes the arithmetic and is
// not implemented. `repacked` says that it is a Q4NX folder's.
Config read_config(const Section& top, bool repacked = false);
Config read_config(const std::string& path);

// Whether the config.json at `path` names an encoder. False too if it cannot be read.
bool is_encoder_config(const std::string& path);

}  // namespace onebit::models
