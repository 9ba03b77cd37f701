// Imports GPT-2 from transformers.

#include "models/import/blocks.h"

namespace onebit::models::gpt2 {
namespace {

// GPT-2's Conv1D modules store their matrices transposed, as [inputs, outputs].
TensorImport read_gpt2(const Section& top, Config& config) {
  read_shape(top, config,
             {"n_layer", "n_embd", "n_positions", "layer_norm_epsilon", 1024, 1e-5, true});
  if (config.hidden % config.set_count("attention.head_count", top.size("n_head")) != 0) {
    top.invalid("n_head", "a divisor of n_embd");
  }
  const int64_t ffn =
      config.set_count("feed_forward_length", top.size("n_inner", 4 * config.hidden));
  if (!top.holds("activation_function", R"("gelu_pytorch_tanh")"))
    top.only("activation_function", R"("gelu_new")");
  top.only("scale_attn_weights", "true");
  top.only("scale_attn_by_inverse_layer_idx", "false");
  return [ffn, positions = config.context](Importer& in) {
    const auto linear = [&](const std::string& module, const std::string& name, int64_t rows,
                            int64_t columns) {
      const auto transposed = [=](int64_t i) { return i % columns * rows + i / columns; };
      in.put(name + ".weight", pick_elements(in.take(module + ".weight", {columns, rows}),
                                             {rows, columns}, transposed));
      in.copy(module + ".bias", name + ".bias", {rows});
    };
    const auto layer = [&](int64_t) {
      // Older checkpoints store the causal mask.
      in.drop("attn.bias");
      in.drop("attn.masked_bias");
      in.norm("ln_1", "attn_norm");
      linear("attn.c_attn", "attn_qkv", 3 * in.hidden, in.hidden);
      linear("attn.c_proj", "attn_output", in.hidden, in.hidden);
      in.norm("ln_2", "ffn_norm");
      linear("mlp.c_fc", "ffn_up", ffn, in.hidden);
      linear("mlp.c_proj", "ffn_down", in.hidden, ffn);
    };
    in.decoder(layer, {"wte", "h.", "ln_f"});
    const Shape table{positions, in.hidden};
    in.put("position_embd.weight", as_f32(in.take(in.root() + "wpe.weight", table), table));
  };
}

}  // namespace

std::vector<ModelClass> classes() {
  return {{"GPT2LMHeadModel", "gpt2", "gpt2", read_gpt2, "{}", "transformer."}};
}

}  // namespace onebit::models::gpt2
