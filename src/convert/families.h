#pragma once

// What the importers of the families share, and the importers.

#include "convert/config.h"
#include "convert/importer.h"

namespace onebit::importers {

// Settings. Each reads keys of the config and writes the metadata that they give.

struct ShapeKeys {
  const char* layers = "num_hidden_layers";
  const char* hidden = "hidden_size";
  const char* context = "max_position_embeddings";
  const char* epsilon = "rms_norm_eps";
  int64_t default_context = 2048;
  double default_epsilon = 1e-6;
};
void read_shape(const Section& top, Config& config, const ShapeKeys& keys = {});
void require_silu(const Section& top);

struct Attention {
  int64_t heads = 0;
  int64_t kv_heads = 0;
  int64_t head_width = 0;
  bool qkv_bias = false;
  bool output_bias = false;
  bool adjacent_rope =
      false;  // the GGUF architecture turns adjacent pairs; transformers pairs halves
  bool head_norms = false;
  int64_t per_query = 1;  // 2 if each query has a gate
};
Attention read_attention(const Section& top, Config& config);

// For each layer, whether `key` gives it the type `yes` or `no`. Without the key, all but the last
// of each `period`.
MetaValue::Integers read_layer_types(const Section& top, const Config& config, std::string_view yes,
                                     std::string_view no, int64_t period,
                                     const std::string& key = "layer_types");
void require_few_layers(const Section& top,
                        const Config& config);         // before anything is listed for each
void read_window(const Section& top, Config& config);  // of every layer, if there is one
void refuse_window(const Section& top, const Config& config);

// rope_parameters or rope_scaling, or their part for one type of layer.
Section rope_section(const Section& top, const std::string& layer_type = "");
// Plain, linear, Llama 3 or YaRN over `dimensions`. It refuses keys of `rope` that neither it nor
// the caller has read.
void read_rope(const Section& top, const Section& rope, Config& config, int64_t dimensions);
void read_long_rope(const Section& top, Config& config,
                    int64_t dimensions);  // also takes the others
int64_t turned_dimensions(const Section& top, const Section& rope, int64_t head_width);
void read_window_rope(const Section& rope, Config& config, double default_base);
double read_yarn_damping(
    const Section& rope);  // mscale_all_dim, which mscale must equal; 0 without both

struct Experts {
  int64_t count = 0;
  int64_t width = 0;
};
Experts read_experts(const Section& top, Config& config, const char* count_key,
                     const char* width_key, const char* used_key = "num_experts_per_tok");

// Tensors, of the current layer.

IndexMap adjacent_pairs(int64_t run);  // interleaves the two halves of each run
void import_attention(Importer& in, const Attention& attention,
                      const std::string& output = "o_proj");
void import_feed_forward(Importer& in, const std::string& module, int64_t width, bool bias = false,
                         const std::string& suffix = "");
void import_router(Importer& in, const std::string& module, int64_t experts);
// From one tensor for all experts or one for each. `joined` keeps gate and up in one.
void import_experts(Importer& in, const std::string& module, const Experts& experts,
                    bool joined = false);
SourceTensor take_taps(Importer& in, const std::string& module, int64_t channels, int64_t taps);
SourceTensor take_decay(Importer& in, const std::string& module,
                        const Shape& shape);  // -exp(A_log)

TensorImport llama(const Section& top, Config& config);
TensorImport mistral(const Section& top, Config& config);
TensorImport mixtral(const Section& top, Config& config);
TensorImport qwen2(const Section& top, Config& config);
TensorImport qwen3(const Section& top, Config& config);
TensorImport qwen3moe(const Section& top, Config& config);
TensorImport bitnet(const Section& top, Config& config);
TensorImport bitnet_b158(const Section& top, Config& config);
TensorImport minicpm(const Section& top, Config& config);
TensorImport granite(const Section& top, Config& config);
TensorImport granite4(const Section& top, Config& config);
TensorImport phi3(const Section& top, Config& config);
TensorImport gpt2(const Section& top, Config& config);
TensorImport deepseek2(const Section& top, Config& config);
TensorImport gemma2(const Section& top, Config& config);
TensorImport gemma3(const Section& top, Config& config);
TensorImport gemma4(const Section& top, Config& config);
TensorImport qwen35(const Section& top, Config& config);
TensorImport qwen35moe(const Section& top, Config& config);
TensorImport lfm2(const Section& top, Config& config);
TensorImport zaya1(const Section& top, Config& config);
TensorImport mamba(const Section& top, Config& config);
TensorImport mamba2(const Section& top, Config& config);
TensorImport zamba2(const Section& top, Config& config);

}  // namespace onebit::importers
