#include "formats/q4nx/layout.h"

#include <algorithm>

#include "base/fail.h"

namespace onebit::q4nx {
namespace {

constexpr int64_t kMaxWidth = 1 << 22;
constexpr int64_t kMaxCount = 1024;

// GGUF's Llama has interleaved RoPE pairs. Q4NX, like the checkpoint, has NeoX's.
Order neox_order(int64_t head_size) {
  return [head_size](int64_t i) {
    const int64_t element = i % head_size;
    const int64_t pairs = head_size / 2;
    return i - element + element % pairs * 2 + element / pairs;
  };
}

// Returns the order that, from index `first` on, transposes an [outer, inner] table of runs of
// `size` elements: GGUF stores it as [inner, outer].
Order transposed_runs(int64_t first, int64_t outer, int64_t inner, int64_t size) {
  return [=](int64_t i) {
    if (i < first) return i;
    const int64_t run = (i - first) / size;
    const int64_t gguf_run = run % inner * outer + run / inner;
    return first + gguf_run * size + (i - first) % size;
  };
}

class Lister {
 public:
  explicit Lister(const Metadata& metadata)
      : metadata_(metadata),
        architecture_(metadata.string("general.architecture").value_or("")),
        hybrid_(is_hybrid(architecture_)),
        hidden_(count("embedding_length", kMaxWidth)),
        heads_(count("attention.head_count", kMaxCount)),
        matrices_(hybrid_ ? Form::kEightBit : Form::kFourBit) {}

  std::vector<TensorLayout> list() {
    const int64_t vocabulary = count("vocab_size", kMaxWidth);
    add("token_embd", "model.embed_tokens", {hidden_, vocabulary}, Form::kBF16);
    add("output_norm", "model.norm", {hidden_});
    add("output", "lm_head", {hidden_, vocabulary});
    if (architecture_ == "llama")
      add("rope_freqs", "rope_freqs", {head_size() / 2}).optional = true;
    for (int64_t layer = 0; layer < count("block_count", kMaxCount); ++layer) {
      gguf_prefix_ = fmt::format("blk.{}.", layer);
      prefix_ = fmt::format("model.{}.{}.", hybrid_ ? "layer" : "layers", layer);
      add("attn_norm", "input_layernorm", {hidden_});
      add(hybrid_ ? "post_attention_norm" : "ffn_norm", "post_attention_layernorm", {hidden_});
      if (architecture_ == "deepseek2") {
        latent_attention();
      } else if (hybrid_ && (layer + 1) % count("full_attention_interval", kMaxCount) != 0) {
        delta_net();
      } else {
        attention();
      }
      const bool routed = given("expert_count") != 0 && layer >= given("leading_dense_block_count");
      routed ? experts() : feed_forward();
    }
    return std::move(layouts_);
  }

 private:
  int64_t given(const char* key) const {
    return metadata_.integer(architecture_ + "." + key).value_or(0);
  }

  int64_t count(const char* key, int64_t max) const {
    const int64_t value = given(key);
    if (value < 1 || value > max)
      fail(ErrorCode::kBadInput, "the model's {} must be from 1 to {}", key, max);
    return value;
  }

  int64_t head_size() const {
    const int64_t size = count("attention.key_length", kMaxCount);
    if (size % 2 != 0) fail(ErrorCode::kBadInput, "the model's heads have an odd size");
    return size;
  }

  // Adds a tensor of the current layer. Names get ".weight", except those of biases and ssm_a.
  TensorLayout& add(const std::string& gguf_name, const std::string& name,
                    std::vector<int64_t> shape, std::optional<Form> form = {}) {
    const std::string suffix =
        gguf_name.ends_with(".bias") || gguf_name == "ssm_a" ? "" : ".weight";
    form = form.value_or(shape.size() == 1 ? Form::kBF16 : matrices_);
    return layouts_.emplace_back(TensorLayout{gguf_prefix_ + gguf_name + suffix,
                                              prefix_ + name + suffix, std::move(shape), *form});
  }

  void attention() {
    const int64_t size = head_size();
    const int64_t queries = heads_ * size;
    const int64_t keys = count("attention.head_count_kv", kMaxCount) * size;
    const Order rope_order =
        architecture_ == "llama" || architecture_ == "minicpm" ? neox_order(size) : nullptr;
    // In Qwen3.5 (`hybrid_`), each head has a query and a gate. Q4NX stores all the queries first.
    add("attn_q", "self_attn.q_proj", {hidden_, hybrid_ ? 2 * queries : queries}).row_order =
        hybrid_ ? transposed_runs(0, 2, heads_, size) : rope_order;
    add("attn_k", "self_attn.k_proj", {hidden_, keys}).row_order = rope_order;
    add("attn_v", "self_attn.v_proj", {hidden_, keys});
    add("attn_output", "self_attn.o_proj", {queries, hidden_});
    if (architecture_ == "qwen2") {
      add("attn_q.bias", "self_attn.q_proj.bias", {queries});
      add("attn_k.bias", "self_attn.k_proj.bias", {keys});
      add("attn_v.bias", "self_attn.v_proj.bias", {keys});
    } else if (architecture_.starts_with("qwen3")) {
      add("attn_q_norm", "self_attn.q_norm", {size});
      add("attn_k_norm", "self_attn.k_norm", {size});
    }
  }

  void latent_attention() {
    const int64_t latent = count("attention.kv_lora_rank", kMaxCount);
    const int64_t rope_dim = count("rope.dimension_count", kMaxCount);
    const int64_t query = count("attention.key_length_mla", kMaxCount);
    const int64_t value = count("attention.value_length_mla", kMaxCount);
    if (query <= rope_dim)
      fail(ErrorCode::kBadInput, "the model's heads have no part that RoPE leaves alone");
    if (given("attention.q_lora_rank") == 0) {
      add("attn_q", "self_attn.q_proj", {hidden_, heads_ * query});
    } else {
      const int64_t rank = count("attention.q_lora_rank", kMaxWidth);
      add("attn_q_a", "self_attn.q_a_proj", {hidden_, rank});
      add("attn_q_a_norm", "self_attn.q_a_layernorm", {rank});
      add("attn_q_b", "self_attn.q_b_proj", {rank, heads_ * query});
    }
    add("attn_kv_a_mqa", "self_attn.kv_a_proj_with_mqa", {hidden_, latent + rope_dim});
    add("attn_kv_a_norm", "self_attn.kv_a_layernorm", {latent});
    // A file has either attn_kv_b, or attn_k_b and attn_v_b.
    add("attn_kv_b", "self_attn.kv_b_proj", {latent, heads_ * (query - rope_dim + value)})
        .optional = true;
    add("attn_k_b", "self_attn.k_b_proj", {query - rope_dim, latent, heads_}).optional = true;
    add("attn_v_b", "self_attn.v_b_proj", {latent, value, heads_}).optional = true;
    add("attn_output", "self_attn.o_proj", {heads_ * value, hidden_});
  }

  // Adds a gated delta net's tensors. Q4NX stores the value heads of one key head together, as the
  // transformers checkpoint does and GGUF does not.
  void delta_net() {
    const int64_t key_heads = count("ssm.group_count", kMaxCount);
    const int64_t heads = count("ssm.time_step_rank", kMaxCount);
    const int64_t inner = count("ssm.inner_size", kMaxWidth);
    if (heads % key_heads != 0 || inner % heads != 0)
      fail(ErrorCode::kBadInput, "the model's value heads are uneven");
    const int64_t size = inner / heads;
    const int64_t keys = 2 * key_heads * count("ssm.state_size", kMaxCount);
    const auto grouped = [&](int64_t first, int64_t run) {
      return transposed_runs(first, key_heads, heads / key_heads, run);
    };
    add("attn_qkv", "linear_attn.qkv_proj", {hidden_, keys + inner}).row_order =
        grouped(keys, size);
    add("attn_gate", "self_attn.gate_proj", {hidden_, inner}).row_order = grouped(0, size);
    add("ssm_alpha", "linear_attn.ssm_alpha_proj", {hidden_, heads}, Form::kBF16Transposed)
        .row_order = grouped(0, 1);
    add("ssm_beta", "linear_attn.ssm_beta_proj", {hidden_, heads}, Form::kBF16Transposed)
        .row_order = grouped(0, 1);
    add("ssm_conv1d", "linear_attn.ssm_conv1d", {count("ssm.conv_kernel", kMaxCount), keys + inner},
        Form::kBF16Transposed)
        .row_order = grouped(keys, size);
    add("ssm_a", "linear_attn.ssm_a", {heads}, Form::kF32).row_order = grouped(0, 1);
    add("ssm_dt.bias", "linear_attn.ssm_dt.bias", {heads}, Form::kF32).row_order = grouped(0, 1);
    add("ssm_norm", "linear_attn.ssm_norm", {size});
    TensorLayout& out = add("ssm_out", "linear_attn.ssm_out_proj", {inner, hidden_});
    out.column_order = grouped(0, size);
    out.column_run = size;
  }

  void feed_forward() {
    const int64_t width = count("feed_forward_length", kMaxWidth);
    const int64_t rows = std::max<int64_t>(ffn_multiple(architecture_), kTileRows);
    const int64_t columns = std::max<int64_t>(ffn_multiple(architecture_), kTileColumns);
    add("ffn_gate", "mlp.gate_proj", {hidden_, width}).row_multiple = rows;
    add("ffn_up", "mlp.up_proj", {hidden_, width}).row_multiple = rows;
    add("ffn_down", "mlp.down_proj", {width, hidden_}).column_multiple = columns;
  }

  void experts() {
    const int64_t number = count("expert_count", kMaxCount);
    const int64_t width = count("expert_feed_forward_length", kMaxWidth);
    add("ffn_gate_inp", "moe_router", {hidden_, number}, Form::kBF16Transposed);
    add("ffn_gate_exps", "mlp.gate_exps_proj", {hidden_, width, number}, Form::kFourBit);
    add("ffn_up_exps", "mlp.up_exps_proj", {hidden_, width, number}, Form::kFourBit);
    add("ffn_down_exps", "mlp.down_exps_proj", {width, hidden_, number}, Form::kFourBit);
    if (architecture_ == "deepseek2")
      add("exp_probs_b.bias", "moe_router.bias", {number}, Form::kF32).optional = true;
    if (!hybrid_ && given("expert_shared_count") == 0) return;
    const int64_t shared = hybrid_ ? count("expert_shared_feed_forward_length", kMaxWidth)
                                   : width * count("expert_shared_count", 64);
    add("ffn_gate_shexp", "mlp.share_gate_exps_proj", {hidden_, shared});
    add("ffn_up_shexp", "mlp.share_up_exps_proj", {hidden_, shared});
    add("ffn_down_shexp", "mlp.share_down_exps_proj", {shared, hidden_});
    if (hybrid_) add("ffn_gate_inp_shexp", "shared_expert_gate", {hidden_});
  }

  const Metadata& metadata_;
  const std::string architecture_;
  const bool hybrid_;
  const int64_t hidden_;
  const int64_t heads_;
  const Form matrices_;
  std::string gguf_prefix_;
  std::string prefix_;
  std::vector<TensorLayout> layouts_;
};

}  // namespace

std::vector<int64_t> TensorLayout::stored_shape() const {
  if (tiled()) return {tiles_down(), tiles_across()};
  if (shape.size() == 1) return shape;
  return form == Form::kBF16Transposed ? std::vector{columns(), rows()}
                                       : std::vector{rows(), columns()};
}

bool is_hybrid(std::string_view architecture) { return architecture == "qwen35moe"; }

int64_t ffn_multiple(std::string_view architecture) { return architecture == "qwen2" ? 512 : 1; }

std::vector<TensorLayout> list_layouts(const Metadata& metadata) { return Lister(metadata).list(); }

}  // namespace onebit::q4nx
