#pragma once

// What the families' importers share. Each read_* function turns settings of config.json into
// metadata; each import_* and take_* function handles tensors of the importer's current layer.

#include "models/family.h"
#include "models/import/config.h"
#include "models/import/importer.h"

namespace onebit::models {

// The config.json keys of a transformers class's basic settings, with their defaults.
struct ShapeKeys {
  const char* layers = "num_hidden_layers";
  const char* hidden = "hidden_size";
  const char* context = "max_position_embeddings";
  const char* epsilon = "rms_norm_eps";
  int64_t default_context = 2048;
  double default_epsilon = 1e-6;
  bool layer_norms = false;  // the model has layer norms instead of RMS norms
};
void read_shape(const Section& top, Config& config, const ShapeKeys& keys = {});
void require_silu(const Section& top);

struct AttentionConfig {
  int64_t heads = 0;
  int64_t kv_heads = 0;
  int64_t head_dim = 0;
  bool qkv_bias = false;
  bool output_bias = false;
  // The GGUF architecture has interleaved RoPE pairs, where transformers has NeoX's.
  bool interleaved_rope = false;
  bool head_norms = false;
  int64_t per_query = 1;  // 2 if each query has a gate
};
AttentionConfig read_attention(const Section& top, Config& config);

// Returns 1 for each layer whose type in the list `key` is `yes`, and 0 for `no`. Without the key,
// all layers get 1 but the last of each `period`.
MetaValue::Integers read_layer_types(const Section& top, const Config& config, std::string_view yes,
                                     std::string_view no, int64_t period,
                                     const std::string& key = "layer_types");
// Returns `name` if the config has it, and else `other`: for a setting with two spellings.
const char* either_key(const Section& top, const char* name, const char* other);
// Reads a sliding window that applies to every layer, if there is one.
void read_window(const Section& top, Config& config);
void refuse_window(const Section& top, const Config& config);

// Returns RoPE's settings: rope_scaling, or else rope_parameters or its part for `layer_type`.
Section rope_section(const Section& top, const std::string& layer_type = "");
// Reads plain, linear, dynamic, Llama 3, YaRN or LongRoPE scaling over `rotary_dim` elements. It
// refuses keys of `rope` that neither it nor the caller has read.
void read_rope(const Section& top, const Section& rope, Config& config, int64_t rotary_dim);
// Reads how many of RoPE's pairs turn with an image's time, row and column; `sections` is the
// default. Text has one position on all three. Call it before read_rope().
void read_mrope(const Section& rope, Config& config, MetaValue::Integers sections,
                bool interleaved);
// Reads the unscaled RoPE of sliding-window layers.
void read_window_rope(const Section& rope, Config& config, double default_base);
// Returns how many elements of a head RoPE rotates, by partial_rotary_factor.
int64_t read_rotary_dim(const Section& top, const Section& rope, int64_t head_dim);
// Returns YaRN's mscale_all_dim, or 0 without it, for a family whose graph applies it. It refuses
// an mscale that differs from it.
double read_yarn_mscale(const Section& rope);

struct ExpertConfig {
  int64_t count = 0;
  int64_t width = 0;
};
ExpertConfig read_experts(const Section& top, Config& config, const char* count_key,
                          const char* width_key, const char* used_key = "num_experts_per_tok");

// Records that the router scores by sigmoid, with norm_topk_prob and routed_scaling_factor.
void set_sigmoid_routing(const Section& top, Config& config);

// A decoder whose layers have attention and one gated feed-forward block.
struct DecoderConfig {
  AttentionConfig attention;
  int64_t ffn = 0;
  bool ffn_bias = false;
};
// Reads a decoder's sizes, and leaves the activation, the sliding window and RoPE to the caller.
DecoderConfig read_decoder(const Section& top, Config& config,
                           const char* ffn_key = "intermediate_size");
// Like read_decoder, but also requires SiLU and reads RoPE over whole heads.
DecoderConfig read_silu_decoder(const Section& top, Config& config,
                                const char* ffn_key = "intermediate_size");

// The next three return the import of a whole pre-norm decoder with Llama's tensor names.
TensorImport pre_norm_decoder(const AttentionConfig& attention, const TensorImport& feed_forward);
TensorImport pre_norm_decoder(const DecoderConfig& decoder);
TensorImport llama_decoder(const Section& top, DecoderConfig decoder);  // interleaves RoPE's pairs

// Reorders each head from NeoX's RoPE pairs (i, i + head_dim / 2) to interleaved ones (2i, 2i + 1).
IndexMap interleave_rope(int64_t head_dim);
void import_attention(Importer& in, const AttentionConfig& attention,
                      const std::string& output = "o_proj",
                      const std::string& module = "self_attn.");
void import_feed_forward(Importer& in, const std::string& module, int64_t width, bool bias = false,
                         const std::string& suffix = "");
void import_router(Importer& in, const std::string& module, int64_t experts);
// Imports a layer's experts, which the checkpoint may store as one tensor or one for each expert.
// `fused` keeps the gate and up matrices in one tensor.
void import_experts(Importer& in, const std::string& module, const ExpertConfig& experts,
                    bool fused = false);
// Imports experts from two tensors: one with each expert's gate and then its up rows, and `down`.
void import_joined_experts(Importer& in, const std::string& gate_up, const std::string& down,
                           const ExpertConfig& experts, bool fused = false);
// Stacks the matrices `module`.N`matrix` of the experts N, as `shape`: [experts, rows, columns].
SourceTensor stack_experts(Importer& in, const std::string& module, const char* matrix,
                           const Shape& shape);
// Takes a depthwise convolution's weights, as F32 [channels, kernel].
SourceTensor take_conv(Importer& in, const std::string& module, int64_t channels, int64_t kernel);
// Takes a state-space layer's A_log, and returns A = -exp(A_log) as F32.
SourceTensor take_decay(Importer& in, const std::string& module, const Shape& shape);

}  // namespace onebit::models
