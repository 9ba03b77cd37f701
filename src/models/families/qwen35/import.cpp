// Imports Qwen3.5, its mixture of experts and Qwen3-Next from transformers.

#include <algorithm>

#include "models/blocks/reader.h"
#include "models/import/blocks.h"

namespace onebit::models::qwen35 {
namespace {

struct DeltaNet {
  int64_t key_heads, value_heads, key_width, value_width, taps;

  // Maps GGUF's rows to the checkpoint's. GGUF has the r-th value head of key head k at r *
  // key_heads + k, and the checkpoint at k * (value_heads / key_heads) + r. The heads are `width`
  // rows each, and come after `first` other rows.
  IndexMap order(int64_t width, int64_t first = 0) const {
    return [*this, width, first](int64_t index) {
      if (index < first) return index;
      const int64_t head = (index - first) / width;
      const int64_t stored_head = head % key_heads * (value_heads / key_heads) + head / key_heads;
      return index + (stored_head - head) * width;
    };
  }
};

void import_delta_net(Importer& in, const DeltaNet& net) {
  const int64_t heads = net.value_heads;
  const int64_t keys = 2 * net.key_heads * net.key_width;
  const int64_t values = heads * net.value_width;
  in.linear("linear_attn.in_proj_qkv", "attn_qkv", {keys + values, in.hidden}, false,
            net.order(net.value_width, keys));
  in.linear("linear_attn.in_proj_z", "attn_gate", {values, in.hidden}, false,
            net.order(net.value_width));
  in.linear("linear_attn.in_proj_b", "ssm_beta", {heads, in.hidden}, false, net.order(1));
  in.linear("linear_attn.in_proj_a", "ssm_alpha", {heads, in.hidden}, false, net.order(1));
  const SourceTensor taps = take_conv(in, "linear_attn.conv1d", keys + values, net.taps);
  in.put("ssm_conv1d.weight",
         pick_rows(taps, {keys + values, net.taps}, net.order(net.value_width, keys)));
  in.put("ssm_a", pick_rows(take_decay(in, "linear_attn", {heads}), {heads}, net.order(1)));
  in.put("ssm_dt.bias", pick_rows(in.take("linear_attn.dt_bias", {heads}), {heads}, net.order(1)));
  in.copy("linear_attn.norm.weight", "ssm_norm.weight", {net.value_width});
  const bool rotated = in.is_rotated("linear_attn.out_proj.weight");
  const SourceTensor output = in.take_matrix("linear_attn.out_proj", {in.hidden, values});
  in.put("ssm_out.weight", rotated ? output : pick_columns(output, net.order(net.value_width)));
}

// Qwen3-Next's heads keep their order. For each key head, in_proj_qkvz holds its query, its key,
// its values and their gates; GGUF has all queries, all keys and all values, and the gates apart.
void import_grouped_delta_net(Importer& in, const DeltaNet& net) {
  const int64_t heads = net.value_heads;
  const int64_t key = net.key_width;
  const int64_t keys = net.key_heads * key;
  const int64_t values = heads * net.value_width;
  const int64_t group_values = values / net.key_heads;
  const int64_t group = 2 * key + 2 * group_values;
  // The checkpoint's row for a row of the part that has `size` rows of each group, from `first` on.
  const auto row_of = [group](int64_t row, int64_t first, int64_t size) {
    return row / size * group + first + row % size;
  };
  const SourceTensor all =
      in.take_matrix("linear_attn.in_proj_qkvz", {net.key_heads * group, in.hidden});
  in.put("attn_qkv.weight", pick_rows(all, {2 * keys + values, in.hidden}, [=](int64_t row) {
           return row < 2 * keys ? row_of(row % keys, row / keys * key, key)
                                 : row_of(row - 2 * keys, 2 * key, group_values);
         }));
  in.put("attn_gate.weight", pick_rows(all, {values, in.hidden}, [=](int64_t row) {
           return row_of(row, 2 * key + group_values, group_values);
         }));
  in.linear("linear_attn.in_proj_ba", "ssm_ba", {2 * heads, in.hidden});
  in.put("ssm_conv1d.weight", take_conv(in, "linear_attn.conv1d", 2 * keys + values, net.taps));
  in.put("ssm_a", take_decay(in, "linear_attn", {heads}));
  in.copy("linear_attn.dt_bias", "ssm_dt.bias", {heads});
  in.copy("linear_attn.norm.weight", "ssm_norm.weight", {net.value_width});
  in.linear("linear_attn.out_proj", "ssm_out", {in.hidden, values});
}

// Imports the first multi-token prediction block as one more attention layer.
void import_predictor(Importer& in, MetaValue::Integers recurrent,
                      const std::function<void(bool)>& import_layer) {
  Config& config = in.config();
  const std::string block = "blk." + std::to_string(config.layers) + ".";
  in.enter("mtp.layers.0.", block);
  import_layer(false);
  in.enter("mtp.", block + "nextn.");
  in.linear("fc", "eh_proj", {in.hidden, 2 * in.hidden});
  in.norm("pre_fc_norm_embedding", "enorm");
  in.norm("pre_fc_norm_hidden", "hnorm");
  in.norm("norm", "shared_head_norm");
  recurrent.push_back(0);
  config.set_list("attention.recurrent_layers", std::move(recurrent), MetaType::kBool);
  config.set_count("block_count", config.layers + 1);
  config.set_count("nextn_predict_layers", 1);
}

TensorImport read_hybrid(const Section& top, Config& config, const TensorImport& feed_forward) {
  const bool is_next = config.model_class.architecture == "qwen3next";
  read_shape(top, config);
  require_silu(top);
  top.only("attn_output_gate", "true");
  if (top.text("output_gate_type", "") != "swish") top.only("output_gate_type", R"("silu")");
  AttentionConfig attention = read_attention(top, config);
  attention.head_norms = true;
  attention.per_query = 2;

  const Section rope = rope_section(top);
  const int64_t rotary_dim = read_rotary_dim(top, rope, attention.head_dim);
  if (!is_next) {
    read_mrope(rope, config,
               {(rotary_dim / 2 + 2) / 3, (rotary_dim / 2 + 1) / 3, rotary_dim / 2 / 3}, true);
  }
  read_rope(top, rope, config, rotary_dim);

  const DeltaNet net{config.set_count("ssm.group_count", top.size("linear_num_key_heads")),
                     config.set_count("ssm.time_step_rank", top.size("linear_num_value_heads")),
                     config.set_count("ssm.state_size", top.size("linear_key_head_dim")),
                     top.size("linear_value_head_dim"),
                     config.set_count("ssm.conv_kernel", top.size("linear_conv_kernel_dim"))};
  if (net.value_heads % net.key_heads != 0)
    top.invalid("linear_num_key_heads", "a divisor of linear_num_value_heads");
  config.set_count("ssm.inner_size", net.value_heads * net.value_width);
  const MetaValue::Integers recurrent = read_layer_types(
      top, config, "linear_attention", "full_attention", top.size("full_attention_interval", 4));
  config.set_count("full_attention_interval",
                   std::ranges::find(recurrent, 0) - recurrent.begin() + 1);
  config.set_list("attention.recurrent_layers", recurrent, MetaType::kBool);
  return [=](Importer& in) {
    in.norm_offset = 1;
    const auto import_net = is_next ? import_grouped_delta_net : import_delta_net;
    const auto import_layer = [&](bool is_recurrent) {
      in.norm("input_layernorm", "attn_norm");
      is_recurrent ? import_net(in, net) : import_attention(in, attention);
      in.norm("post_attention_layernorm", "post_attention_norm");
      feed_forward(in);
    };
    in.decoder([&](int64_t layer) { import_layer(recurrent[layer] != 0); });
    if (in.has("mtp.fc.weight")) import_predictor(in, recurrent, import_layer);
  };
}

TensorImport read_qwen35(const Section& top, Config& config) {
  const int64_t width = config.set_count("feed_forward_length", top.size("intermediate_size"));
  return read_hybrid(top, config, [=](Importer& in) { import_feed_forward(in, "mlp", width); });
}

TensorImport read_qwen35moe(const Section& top, Config& config) {
  const ExpertConfig experts = read_experts(top, config, "num_experts", "moe_intermediate_size");
  const int64_t shared = config.set_count("expert_shared_feed_forward_length",
                                          top.size("shared_expert_intermediate_size"));
  return read_hybrid(top, config, [=](Importer& in) {
    import_router(in, "mlp.gate", experts.count);
    import_experts(in, "mlp.experts", experts);
    in.put("ffn_gate_inp_shexp.weight",
           as_f32(in.take("mlp.shared_expert_gate.weight", {1, in.hidden}), {in.hidden}));
    import_feed_forward(in, "mlp.shared_expert", shared, false, "_shexp");
  });
}

TensorImport read_qwen3next(const Section& top, Config& config) {
  top.only("decoder_sparse_step", "1");
  top.only("mlp_only_layers", "[]");
  top.only("use_sliding_window", "false");
  config.set("expert_weights_norm", MetaValue::boolean(top.flag("norm_topk_prob", true)));
  return read_qwen35moe(top, config);
}

}  // namespace

MatrixOrder matrix_order(Reader& model, std::string_view name, bool peft) {
  const int64_t heads = model.count("ssm.time_step_rank", 1024);
  DeltaNet net{model.count("ssm.group_count", 1024), heads, model.count("ssm.state_size", 1024),
               model.count("ssm.inner_size", 1 << 20) / heads, 0};
  const int64_t keys = 2 * net.key_heads * net.key_width;
  const std::string block(name.substr(0, name.rfind('.')));
  const Tensor* output = model.optional_tensor(block + ".ssm_out.weight", {0, 0});
  if (output == nullptr) return {};  // the layer is no delta net
  if (name.ends_with(".ssm_out") && model.rotation().groups_value_heads() &&
      model.rotation().rotates(*output)) {
    // This matrix has kept the checkpoint's order, so an adapter in GGUF's needs the inverse.
    net.key_heads = heads / net.key_heads;
    return {.columns = peft ? IndexMap() : net.order(net.value_width)};
  }
  if (!peft) return {};
  if (name.ends_with(".attn_qkv")) return {.rows = net.order(net.value_width, keys)};
  if (name.ends_with(".attn_gate")) return {.rows = net.order(net.value_width)};
  if (name.ends_with(".ssm_alpha") || name.ends_with(".ssm_beta")) return {.rows = net.order(1)};
  if (name.ends_with(".ssm_out")) return {.columns = net.order(net.value_width)};
  return {};
}

std::vector<ModelClass> classes() {
  constexpr std::string_view kDense = R"({"vocab_size": 248320, "hidden_size": 4096,
      "intermediate_size": 12288, "num_hidden_layers": 32, "num_attention_heads": 16,
      "num_key_value_heads": 4, "max_position_embeddings": 32768, "head_dim": 256,
      "partial_rotary_factor": 0.25, "linear_conv_kernel_dim": 4, "linear_key_head_dim": 128,
      "linear_value_head_dim": 128, "linear_num_key_heads": 16, "linear_num_value_heads": 32})";
  constexpr std::string_view kMoe = R"({"vocab_size": 248320, "hidden_size": 2048,
      "num_hidden_layers": 40, "num_attention_heads": 16, "num_key_value_heads": 2,
      "moe_intermediate_size": 512, "shared_expert_intermediate_size": 512, "num_experts": 256,
      "num_experts_per_tok": 8, "max_position_embeddings": 32768, "head_dim": 256,
      "partial_rotary_factor": 0.25, "linear_conv_kernel_dim": 4, "linear_key_head_dim": 128,
      "linear_value_head_dim": 128, "linear_num_key_heads": 16, "linear_num_value_heads": 32})";
  constexpr std::string_view kNext = R"({"max_position_embeddings": 32768, "head_dim": 256,
      "num_key_value_heads": 2, "partial_rotary_factor": 0.25})";
  return {{"Qwen3_5ForCausalLM", "qwen3_5_text", "qwen35", read_qwen35, kDense},
          {"Qwen3_5ForConditionalGeneration", "qwen3_5", "qwen35", read_qwen35, kDense},
          {"Qwen3_5MoeForCausalLM", "qwen3_5_moe_text", "qwen35moe", read_qwen35moe, kMoe},
          {"Qwen3_5MoeForConditionalGeneration", "qwen3_5_moe", "qwen35moe", read_qwen35moe, kMoe},
          {"Qwen3NextForCausalLM", "qwen3_next", "qwen3next", read_qwen3next, kNext}};
}

}  // namespace onebit::models::qwen35
