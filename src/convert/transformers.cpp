// Gives the tensors of a transformers checkpoint their GGUF names.

#include <algorithm>
#include <cmath>

#include "base/fail.h"
#include "base/log.h"
#include "convert/config.h"
#include "convert/source.h"
#include "quant/decode.h"

namespace onebit {
namespace {

using Shape = std::vector<int64_t>;  // outermost first

std::string describe(const Shape& shape) {
  std::string text;
  for (const int64_t extent : shape) text += fmt::format("{}{}", text.empty() ? "" : ", ", extent);
  return "[" + printable(text) + "]";
}

float mean_magnitude(const Matrix& matrix) {
  std::vector<float> values(matrix.columns);
  double total = 0;
  for (int64_t row = 0; row < matrix.rows; ++row) {
    decode_row(matrix, row, values.data());
    for (const float value : values) total += std::abs(value);
  }
  return static_cast<float>(total / static_cast<double>(matrix.rows * matrix.columns));
}

// Takes tensors out of the checkpoint one by one, so that whatever is left at the end is known to be unused.
class Importer {
 public:
  Importer(const std::string& folder, const Config& config, std::map<std::string, Safetensor> tensors)
      : folder_(folder), config_(config), unused_(std::move(tensors)) {}

  std::vector<SourceTensor> import_all() {
    const Shape table{config_.vocabulary, config_.hidden};
    const bool own_head = has_own_head();
    add("model.embed_tokens.weight", "token_embd.weight", table);
    for (int64_t layer = 0; layer < config_.layers; ++layer) {
      add_layer(fmt::format("model.layers.{}.", layer), fmt::format("blk.{}.", layer));
    }
    add("model.norm.weight", "output_norm.weight", {config_.hidden});
    if (own_head) add("lm_head.weight", "output.weight", table);

    for (const auto& [name, tensor] : unused_) {
      if (name.ends_with("rotary_emb.inv_freq") || name == "lm_head.weight") continue;
      fail(ErrorCode::kUnsupported, "{}: tensor {} is no part of the {} that config.json describes", folder_,
           printable(name), config_.family->class_name);
    }
    return std::move(imported_);
  }

 private:
  // A checkpoint may store a tied head a second time. transformers unties the two if they differ.
  bool has_own_head() const {
    const auto head = unused_.find("lm_head.weight");
    if (head == unused_.end()) return !config_.tied.value_or(true);
    const auto embedding = unused_.find("model.embed_tokens.weight");
    return !config_.tied.value_or(false) || embedding == unused_.end() ||
           !std::ranges::equal(head->second.bytes, embedding->second.bytes);
  }

  void add_layer(const std::string& from, const std::string& to) {
    const Family& family = *config_.family;
    const int64_t hidden = config_.hidden;
    const int64_t queries = config_.heads * config_.head_width;
    const int64_t keys = config_.kv_heads * config_.head_width;
    const int64_t interleave = family.adjacent_rope ? config_.head_width : 0;
    const bool qkv_bias = family.qkv_bias || config_.attention_bias;
    const auto norm = [&](std::string_view module, std::string_view name, int64_t width) {
      add(fmt::format("{}{}.weight", from, module), fmt::format("{}{}.weight", to, name), {width});
    };

    norm("input_layernorm", "attn_norm", hidden);
    add_linear(from + "self_attn.q_proj", to + "attn_q", {queries, hidden}, qkv_bias, interleave);
    add_linear(from + "self_attn.k_proj", to + "attn_k", {keys, hidden}, qkv_bias, interleave);
    add_linear(from + "self_attn.v_proj", to + "attn_v", {keys, hidden}, qkv_bias);
    if (family.qk_norm) {
      norm("self_attn.q_norm", "attn_q_norm", config_.head_width);
      norm("self_attn.k_norm", "attn_k_norm", config_.head_width);
    }
    if (!family.attention_sub_norm.empty()) norm(family.attention_sub_norm, "attn_sub_norm", queries);
    add_linear(from + "self_attn.o_proj", to + "attn_output", {hidden, queries}, config_.attention_bias);

    norm("post_attention_layernorm", "ffn_norm", hidden);
    add_linear(from + "mlp.gate_proj", to + "ffn_gate", {config_.ffn, hidden}, config_.ffn_bias);
    add_linear(from + "mlp.up_proj", to + "ffn_up", {config_.ffn, hidden}, config_.ffn_bias);
    if (!family.ffn_sub_norm.empty()) norm(family.ffn_sub_norm, "ffn_sub_norm", config_.ffn);
    add_linear(from + "mlp.down_proj", to + "ffn_down", {hidden, config_.ffn}, config_.ffn_bias);
  }

  void add_linear(const std::string& from, const std::string& to, const Shape& shape, bool has_bias,
                  int64_t interleave = 0) {
    const bool scaled = config_.ternary == Ternary::kDivided || config_.ternary == Ternary::kMultiplied;
    const auto stored = unused_.find(from + ".weight");
    const bool packed = scaled && stored != unused_.end() && stored->second.dtype == "U8" && shape[0] % 4 == 0;
    SourceTensor weight = packed ? take_packed(from + ".weight", shape) : take_floats(from + ".weight", shape);
    weight.tensor.name = to + ".weight";
    weight.interleave = interleave;
    if (packed || (scaled && unused_.contains(from + ".weight_scale"))) weight.scale = take_scale(from);
    if (config_.ternary == Ternary::kOnline) {
      weight.coding = Coding::kMaster;
      weight.scale = std::max(mean_magnitude(weight.tensor.matrix), 1e-5F);
      weight.release();
    }
    if (!std::isfinite(weight.scale)) {
      fail(ErrorCode::kBadInput, "{}: the scale of {}.weight is not a finite number", folder_, from);
    }
    imported_.push_back(weight);

    if (!has_bias) return;
    add(from + ".bias", to + ".bias", {shape[0]});
    imported_.back().interleave = interleave;
    if (config_.ternary == Ternary::kMultiplied) imported_.back().scale = weight.scale;
  }

  void add(const std::string& from, const std::string& to, const Shape& shape) {
    imported_.push_back(take_floats(from, shape));
    imported_.back().tensor.name = to;
  }

  float take_scale(const std::string& module) {
    const std::string name = module + ".weight_scale";
    if (const auto found = unused_.find(name); found != unused_.end() && found->second.shape.empty()) {
      found->second.shape = {1};
    }
    float scale = 0;
    take_floats(name, {1}).read_row(0, &scale);
    return config_.ternary == Ternary::kDivided ? 1 / scale : scale;
  }

  SourceTensor take_floats(const std::string& name, const Shape& shape) {
    const Safetensor stored = take(name, shape);
    const std::optional<Type> type = type_from_name(stored.dtype);
    if (!type) {
      fail(ErrorCode::kUnsupported, "{}: tensor {} has dtype {}; only F32, F16 and BF16 are supported", folder_, name,
           printable(stored.dtype));
    }
    const Matrix matrix{*type, shape.size() == 1 ? 1 : shape[0], shape.back(), stored.bytes.data()};
    return {{"", Shape(shape.rbegin(), shape.rend()), matrix, stored.file}};
  }

  SourceTensor take_packed(const std::string& name, const Shape& shape) {
    const Safetensor stored = take(name, {shape[0] / 4, shape[1]});
    const Matrix matrix{Type::kF32, shape[0], shape[1], stored.bytes.data()};
    return {{"", {shape[1], shape[0]}, matrix, stored.file}, Coding::kPacked};
  }

  Safetensor take(const std::string& name, const Shape& shape) {
    auto node = unused_.extract(name);
    if (node.empty()) fail(ErrorCode::kBadInput, "{}: tensor {} is missing", folder_, name);
    if (node.mapped().shape != shape) {
      fail(ErrorCode::kBadInput, "{}: tensor {} has shape {}, but config.json implies {}", folder_, name,
           describe(node.mapped().shape), describe(shape));
    }
    return std::move(node.mapped());
  }

  const std::string& folder_;
  const Config& config_;
  std::map<std::string, Safetensor> unused_;
  std::vector<SourceTensor> imported_;
};

}  // namespace

Source open_transformers_folder(const std::string& folder) {
  Config config = read_config(folder + "/config.json");
  Safetensors checkpoint = open_safetensors(folder);
  std::vector<SourceTensor> tensors = Importer(folder, config, std::move(checkpoint.tensors)).import_all();
  Source source{std::move(config.metadata), std::move(tensors), std::move(checkpoint.files),
                std::move(config.rope_factors)};
  if (const int64_t count = std::ssize(source.rope_factors); count != 0) {
    const auto* bytes = reinterpret_cast<const uint8_t*>(source.rope_factors.data());
    source.tensors.push_back({{"rope_freqs.weight", {count}, {Type::kF32, 1, count, bytes}}});
  }
  return source;
}

}  // namespace onebit
