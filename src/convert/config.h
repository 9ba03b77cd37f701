#pragma once

// A transformers config.json, reduced to what the conversion needs.

#include <string>
#include <string_view>
#include <vector>

#include "formats/metadata.h"

namespace onebit {

// What sets a transformers class apart from the others.
struct Family {
  std::string_view class_name;
  std::string_view model_type;
  std::string_view architecture;  // in GGUF
  std::string_view activation = "silu";
  bool adjacent_rope = false;  // the GGUF architecture rotates adjacent pairs; transformers always pairs halves
  bool qkv_bias = false;       // whatever the config says
  bool qk_norm = false;
  bool always_ternary = false;          // whatever the config says
  std::string_view attention_sub_norm;  // module names, if the family has sub-norms
  std::string_view ffn_sub_norm;

  // The class's defaults.
  double rope_base = 1e4;
  double epsilon = 1e-6;
  int64_t context = 2048;
  int64_t head_width = 0;  // 0: hidden size / heads
};

// How a BitNet's linear layers are stored.
enum class Ternary {
  kNone,
  kDivided,     // y = W x / weight_scale + bias
  kMultiplied,  // y = (W x + bias) * weight_scale
  kOnline,      // master weights, rounded as the model runs
};

struct Config {
  const Family* family = nullptr;
  int64_t layers = 0;
  int64_t hidden = 0;
  int64_t ffn = 0;
  int64_t heads = 0;
  int64_t kv_heads = 0;
  int64_t head_width = 0;
  int64_t vocabulary = 0;
  bool attention_bias = false;
  bool ffn_bias = false;
  std::optional<bool> tied;
  Ternary ternary = Ternary::kNone;
  std::vector<float> rope_factors;  // Llama 3's divisor of each frequency, or empty
  Metadata metadata;                // general.architecture and the architecture's own keys
};

// Refuses by name whatever changes the arithmetic and is not implemented.
Config read_config(const std::string& path);

}  // namespace onebit
