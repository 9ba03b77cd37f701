#include "models/lora/peft.h"

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <optional>

#include "base/fail.h"
#include "base/log.h"
#include "models/import/section.h"

namespace onebit::models {
namespace {

// Settings that concern only training, or that the tensors' names and shapes repeat. Any other
// setting that is not read below must be off.
constexpr std::string_view kHarmlessSettings[] = {"astra_config",
                                                  "auto_mapping",
                                                  "base_model_name_or_path",
                                                  "corda_config",
                                                  "ensure_weight_tying",
                                                  "eva_config",
                                                  "exclude_modules",
                                                  "fan_in_fan_out",
                                                  "inference_mode",
                                                  "layers_pattern",
                                                  "layers_to_transform",
                                                  "loftq_config",
                                                  "lora_dropout",
                                                  "lora_ga_config",
                                                  "megatron_core",
                                                  "peft_version",
                                                  "qalora_group_size",
                                                  "r",
                                                  "rank_pattern",
                                                  "revision",
                                                  "runtime_config",
                                                  "target_modules",
                                                  "task_type"};

// A module's name in transformers, and its matrix's in GGUF.
using Renaming = std::pair<std::string_view, std::string_view>;

constexpr std::string_view kGateAndUp = "ffn_gate_up";  // GGUF has ffn_gate and ffn_up instead

constexpr Renaming kLayerModules[] = {
    {"self_attn.q_proj", "attn_q"},
    {"self_attn.k_proj", "attn_k"},
    {"self_attn.v_proj", "attn_v"},
    {"self_attn.o_proj", "attn_output"},
    {"mlp.gate_proj", "ffn_gate"},
    {"mlp.up_proj", "ffn_up"},
    {"mlp.down_proj", "ffn_down"},
    // Routers and shared experts
    {"mlp.gate", "ffn_gate_inp"},
    {"block_sparse_moe.gate", "ffn_gate_inp"},
    {"mlp.shared_expert_gate", "ffn_gate_inp_shexp"},
    {"mlp.shared_expert.gate_proj", "ffn_gate_shexp"},
    {"mlp.shared_expert.up_proj", "ffn_up_shexp"},
    {"mlp.shared_expert.down_proj", "ffn_down_shexp"},
    {"mlp.shared_experts.gate_proj", "ffn_gate_shexp"},
    {"mlp.shared_experts.up_proj", "ffn_up_shexp"},
    {"mlp.shared_experts.down_proj", "ffn_down_shexp"},
    // Qwen3.5
    {"linear_attn.in_proj_qkv", "attn_qkv"},
    {"linear_attn.in_proj_z", "attn_gate"},
    {"linear_attn.in_proj_a", "ssm_alpha"},
    {"linear_attn.in_proj_b", "ssm_beta"},
    {"linear_attn.out_proj", "ssm_out"},
    // Qwen3-Next
    {"linear_attn.in_proj_ba", "ssm_ba"},
    // Phi-3, Granite 4, Gemma 4 and DeepSeek
    {"self_attn.qkv_proj", "attn_qkv"},
    {"mlp.gate_up_proj", "ffn_up"},
    {"shared_mlp.input_linear", kGateAndUp},
    {"shared_mlp.output_linear", "ffn_down"},
    {"per_layer_input_gate", "inp_gate"},
    {"per_layer_projection", "proj"},
    {"self_attn.q_a_proj", "attn_q_a"},
    // LFM2
    {"self_attn.out_proj", "attn_output"},
    {"conv.in_proj", "shortconv.in_proj"},
    {"conv.out_proj", "shortconv.out_proj"},
    {"feed_forward.w1", "ffn_gate"},
    {"feed_forward.w2", "ffn_down"},
    {"feed_forward.w3", "ffn_up"},
    // Mamba
    {"mixer.in_proj", "ssm_in"},
    {"mixer.x_proj", "ssm_x"},
    {"mixer.dt_proj", "ssm_dt"},
    {"mixer.out_proj", "ssm_out"},
    // Nemotron-H
    {"mixer.q_proj", "attn_q"},
    {"mixer.k_proj", "attn_k"},
    {"mixer.v_proj", "attn_v"},
    {"mixer.o_proj", "attn_output"},
    {"mixer.up_proj", "ffn_up"},
    {"mixer.down_proj", "ffn_down"},
    // GPT-2
    {"attn.c_attn", "attn_qkv"},
    {"attn.c_proj", "attn_output"},
    {"mlp.c_fc", "ffn_up"},
    {"mlp.c_proj", "ffn_down"},
    // BERT
    {"attention.self.query", "attn_q"},
    {"attention.self.key", "attn_k"},
    {"attention.self.value", "attn_v"},
    {"attention.output.dense", "attn_output"},
    {"intermediate.dense", "ffn_up"},
    {"output.dense", "ffn_down"},
};

constexpr Renaming kOuterModules[] = {{"embed_tokens", "token_embd"},
                                      {"embeddings", "token_embd"},
                                      {"wte", "token_embd"},
                                      {"lm_head", "output"},
                                      {"per_layer_model_projection", "per_layer_model_proj"}};

constexpr std::string_view kRoots[] = {"model.",    "language_model.", "transformer.",
                                       "backbone.", "bert.",           "roberta."};
constexpr std::string_view kLayerLists[] = {"layers.", "h.", "encoder.layer."};
constexpr std::string_view kTowers[] = {"vision_tower.", "visual.",      "audio_tower.",
                                        "embed_vision.", "embed_audio.", "multi_modal_projector."};

// Removes the first of `prefixes` that `name` starts with. Returns whether there was one.
bool strip(std::string_view& name, std::span<const std::string_view> prefixes) {
  const auto found = std::ranges::find_if(
      prefixes, [name](std::string_view prefix) { return name.starts_with(prefix); });
  if (found != prefixes.end()) name.remove_prefix(found->size());
  return found != prefixes.end();
}

std::string_view without_roots(std::string_view name) {
  while (strip(name, kRoots)) {
  }
  return name;
}

// Returns GGUF's name for a module's matrix, or an empty string if there is none.
std::string gguf_name(std::string_view module) {
  module = without_roots(module);
  std::span<const Renaming> table = kOuterModules;
  std::string block;
  if (strip(module, kLayerLists)) {
    const size_t dot = module.find('.');
    if (dot == std::string_view::npos) return {};
    block = fmt::format("blk.{}.", module.substr(0, dot));
    module.remove_prefix(dot + 1);
    table = kLayerModules;
  }
  const auto found = std::ranges::find(table, module, &Renaming::first);
  return found != table.end() ? block + std::string(found->second) : "";
}

// The parts of adapter_config.json that give each module its factor.
class Settings {
 public:
  explicit Settings(const Section& top)
      : alpha_(top.positive("lora_alpha", 8)), stabilised_(top.flag("use_rslora")) {
    if (top.text("peft_type", "") != "LORA") top.refuse("peft_type", "; LORA is");
    // PiSSA, OLoRA, LoftQ and the like take the adapter's first value out of the base model.
    if (top.has("init_lora_weights") &&
        !holds_any(top, "init_lora_weights",
                   {"true", "false", R"("gaussian")", R"("eva")", R"("orthogonal")"})) {
      top.refuse("init_lora_weights",
                 ": it changes the base model. Save the adapter with "
                 "path_initial_model_for_weight_conversion");
    }
    const Section pattern = top.section("alpha_pattern");
    for (const std::string& key : pattern.keys()) {
      if (patterns_.size() == kMaxPatterns) top.refuse("alpha_pattern", ": it is too long");
      // PEFT's keys are regular expressions. Those that are plain names are implemented, also after
      // the ".*\." that transformers puts before its own.
      std::string name = key.substr(key.starts_with('^') ? 1 : 0);
      const bool whole = key.starts_with('^') && !name.starts_with(".*\\.");
      if (name.starts_with(".*\\.")) name.erase(0, 4);
      for (size_t at = 0; (at = name.find("\\.", at)) != std::string::npos;) name.erase(at, 1);
      if (name.find_first_of("\\^$*+?()[]{}|") != std::string::npos)
        pattern.refuse(key, " for a regular expression; list the modules by name");
      patterns_.push_back({name, whole, pattern.positive(key)});
    }
    for (const std::string& key : top.keys()) {
      if (top.was_read(key) || std::ranges::count(kHarmlessSettings, key) > 0) continue;
      if (!holds_any(top, key, {"false", "[]", "{}", R"("none")"}))
        top.refuse(key, "; merge the adapter into its model with merge_and_unload()");
    }
  }

  float factor(const std::string& module, int64_t rank) const {
    const auto found = std::ranges::find_if(patterns_, [&](const Pattern& pattern) {
      const size_t size = pattern.name.size();
      return module == pattern.name || (!pattern.whole && module.ends_with(pattern.name) &&
                                        module[module.size() - size - 1] == '.');
    });
    const double alpha = found != patterns_.end() ? found->alpha : alpha_;
    return static_cast<float>(alpha / (stabilised_ ? std::sqrt(rank) : static_cast<double>(rank)));
  }

 private:
  static constexpr size_t kMaxPatterns = 4096;

  struct Pattern {
    std::string name;
    bool whole;  // it must be the module's whole name, and not just its last parts
    double alpha;
  };

  static bool holds_any(const Section& top, const std::string& key,
                        std::initializer_list<std::string_view> values) {
    return std::ranges::any_of(values, [&](std::string_view json) { return top.holds(key, json); });
  }

  double alpha_;
  bool stabilised_;  // rsLoRA divides by the square root of the rank
  std::vector<Pattern> patterns_;
};

SourceTensor as_matrix(const std::string& folder, const std::string& name,
                       const Safetensor& stored) {
  const std::optional<Type> type = type_from_name(stored.dtype);
  if (!type || stored.shape.size() != 2) {
    fail(ErrorCode::kUnsupported,
         "{}: tensor {} is {} of shape {}; only matrices of F32, F16 and BF16 are supported",
         folder, printable(name), printable(stored.dtype), shape_text(stored.shape));
  }
  const int64_t rows = stored.shape[0];
  const int64_t columns = stored.shape[1];
  return {.tensor = {name, {columns, rows}, {*type, rows, columns, stored.bytes.data()}}};
}

SourceTensor transposed(const SourceTensor& source) {
  const int64_t rows = source.tensor.matrix.rows;
  const int64_t columns = source.tensor.matrix.columns;
  return pick_elements(source, {columns, rows},
                       [=](int64_t i) { return i % rows * columns + i / rows; });
}

// Gives each half of a fused gate and up matrix a pair of its own.
void split_gate_and_up(LoraAdapter& adapter) {
  for (auto next = adapter.pairs.begin(); next != adapter.pairs.end();) {
    const auto entry = next++;
    const int64_t rows = entry->second.b.tensor.matrix.rows;
    if (!entry->first.ends_with(kGateAndUp) || rows == 0 || rows % 2 != 0) continue;
    const auto fused = adapter.pairs.extract(entry);
    const std::string block = fused.key().substr(0, fused.key().size() - kGateAndUp.size());
    for (const int64_t first : {int64_t{0}, rows / 2}) {
      LoraPair half = fused.mapped();
      half.b = row_range(half.b, first, rows / 2);
      adapter.pairs[block + (first == 0 ? "ffn_gate" : "ffn_up")] = std::move(half);
    }
  }
}

// Adds one tensor of adapter_model.safetensors, named without "base_model.model.".
void add_tensor(const std::string& name, const Safetensor& stored, const Settings& settings,
                LoraAdapter& adapter) {
  for (const std::string_view ending :
       {".lora_A.weight", ".lora_B.weight", ".lora_embedding_A", ".lora_embedding_B"}) {
    if (!name.ends_with(ending)) continue;
    const std::string module = name.substr(0, name.size() - ending.size());
    const std::string matrix = gguf_name(module);
    if (matrix.empty()) {
      fail(ErrorCode::kUnsupported, "{}: a PEFT adapter of {} is not implemented", adapter.path,
           printable(module));
    }
    LoraPair& pair = adapter.pairs[matrix];
    if (!pair.label.empty() && pair.label != module) {
      fail(ErrorCode::kBadInput, "{}: {} and {} are one module under two names", adapter.path,
           printable(pair.label), printable(module));
    }
    pair.label = module;
    const SourceTensor tensor = as_matrix(adapter.path, name, stored);
    if (ending.find('B') == std::string_view::npos) {
      pair.a = ending.ends_with("embedding_A") ? transposed(tensor) : tensor;
    } else {
      pair.b = tensor;
      pair.factor = settings.factor(module, tensor.tensor.matrix.columns);
    }
    return;
  }
  // PEFT saves the frozen matrix beside the adapter of an embedding or an LM head.
  if (name.ends_with(".base_layer.weight")) return;
  fail(ErrorCode::kUnsupported,
       "{}: tensor {} is neither a lora_A nor a lora_B; replacing a model's tensors is not "
       "implemented",
       adapter.path, printable(name));
}

}  // namespace

LoraAdapter open_peft_lora(const std::string& folder) {
  const auto has = [&](const char* name) {
    std::error_code ignored;
    return std::filesystem::exists(std::filesystem::path(folder) / name, ignored);
  };
  for (const char* name : {kPeftConfig, kPeftWeights}) {
    if (has(name)) continue;
    fail(ErrorCode::kNotFound, "{} is no PEFT adapter: it has no {}{}", folder, name,
         has("adapter_model.bin") ? "; PyTorch's adapter_model.bin is not supported" : "");
  }
  const Settings settings(Section::open(folder + "/" + kPeftConfig));
  Safetensors stored = open_safetensors(folder, kPeftWeights);
  LoraAdapter adapter{folder, "", {}, std::move(stored.files)};
  for (const auto& [key, tensor] : stored.tensors) {
    constexpr std::string_view kWrapper[] = {"base_model.model."};
    std::string_view name = key;
    strip(name, kWrapper);
    if (std::string_view inner = without_roots(name); strip(inner, kTowers)) continue;
    add_tensor(std::string(name), tensor, settings, adapter);
  }
  split_gate_and_up(adapter);
  return adapter;
}

}  // namespace onebit::models
