// The facts come from Ollama's convert/ and llama/compat/, as of its commit fb3076099.

#include "models/ollama/repairs.h"

#include <fmt/core.h>

#include <algorithm>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "base/base64.h"
#include "base/log.h"
#include "formats/tiles.h"
#include "models/ollama/editor.h"
#include "models/ollama/templates.h"
#include "quant/decode.h"
#include "tokenizer/keys.h"
#include "tokenizer/vocabulary.h"

namespace onebit::models {
namespace {

namespace key = tokenizer_key;

bool lacks_pre_tokenizer(const Editor& blob) {
  const std::string name = blob.string(key::kPre).value_or("");
  return name.empty() || name == "default";
}

// Ollama's converter gives a byte-level vocabulary scores, which llama.cpp's does not.
bool has_needless_scores(const Editor& blob) {
  return blob.find(key::kScores) != nullptr && blob.string(key::kModel) == "gpt2";
}

void supply_template(Editor& blob, const std::string& source) {
  if (blob.find(key::kChatTemplate) != nullptr) return;
  blob.set(key::kChatTemplate, MetaValue::string(source));
  log_info("correction: this file has no chat template; using a plain one for its family");
}

void drop_towers(Editor& blob) {
  blob.drop_tensors({"v.", "a.", "mm.", "model.vision_tower."});
  blob.drop_keys({"vision.", "audio.", "mm."});
}

// Cuts the tokens that have no row in the embedding, such as <image_soft_token>.
void cut_vocabulary(Editor& blob) {
  const Tensor* embedding = blob.file().find("token_embd.weight");
  for (const char* name : {key::kTokens, key::kScores, key::kTypes}) {
    if (embedding == nullptr || blob.find(name) == nullptr) continue;
    MetaValue value = *blob.find(name);
    const auto rows = static_cast<size_t>(embedding->matrix.rows);
    std::visit([&](auto& items) { items.resize(std::min(items.size(), rows)); }, value.items);
    if (rows > 0) blob.set(name, std::move(value));
  }
}

void repair_llama(Editor& blob) {
  constexpr std::string_view kHeadDim = "attention.head_dim";
  const std::optional<int64_t> head_size = blob.integer(kHeadDim);
  if (head_size && head_size == blob.integer("attention.key_length")) {
    // RoPE covers the whole head, but the converter writes hidden / heads, which differs for
    // models such as Mistral Nemo.
    blob.set_count("rope.dimension_count", *head_size);
    blob.drop_keys({kHeadDim});
  }
  // Early Llama 3 blobs name no pre-tokenizer. Their wrong EOS needs no repair, since <|eot_id|>
  // always ends generation.
  constexpr size_t kEotId = 128009;
  const MetaValue::Strings* tokens = blob.file().metadata.strings(key::kTokens);
  if (tokens != nullptr && tokens->size() > kEotId && (*tokens)[kEotId] == "<|eot_id|>" &&
      lacks_pre_tokenizer(blob)) {
    blob.set(key::kPre, MetaValue::string("llama-bpe"));
  }
}

void repair_gemma3(Editor& blob) {
  if (blob.has_tensor({"dense.0.weight"})) return blob.rename_architecture("gemma-embedding");
  if (!blob.has_tensor({"v.", "mm."}) &&
      !blob.has_key({"vision.", "mm.", "rope.global.", "rope.local.",
                     "tokenizer.ggml.add_padding_token", "tokenizer.ggml.add_unknown_token"})) {
    return;
  }
  drop_towers(blob);
  blob.rename_key("rope.global.freq_base", "rope.freq_base");
  blob.rename_key("rope.local.freq_base", "rope.freq_base_swa");
  blob.set_if_absent("attention.layer_norm_rms_epsilon", MetaValue::f32(1e-6F));
  blob.set_if_absent("rope.freq_base", MetaValue::f32(1e6F));
  blob.set_if_absent("rope.freq_base_swa", MetaValue::f32(1e4F));
  // The 4B, 12B and 27B models reach their context by linear scaling. Smaller ones have 32,768.
  if (blob.integer("context_length") >= 131072) {
    blob.set_if_absent("rope.scaling.type", MetaValue::string("linear"));
    blob.set_if_absent("rope.scaling.factor", MetaValue::f32(8));
  }
  // The 1B blob states Gemma 2's soft cap, which the model was not trained with.
  if (blob.integer("block_count") == 26) blob.drop_keys({"final_logit_softcapping"});
  if (blob.string(key::kModel) == "llama")
    blob.set_if_absent(key::kAddSpacePrefix, MetaValue::boolean(false));
  cut_vocabulary(blob);
  supply_template(blob, blob_templates::kGemma3);
}

// A vocabulary from tokenizer.json has <0x00> to <0xFF> as normal tokens.
void mark_byte_tokens(Editor& blob) {
  const MetaValue::Strings* tokens = blob.file().metadata.strings(key::kTokens);
  const MetaValue::Integers* stored = blob.file().metadata.integers(key::kTypes);
  if (tokens == nullptr || stored == nullptr || stored->size() != tokens->size()) return;
  MetaValue::Integers types = *stored;
  for (size_t id = 0; id < types.size(); ++id) {
    if (fallback_byte((*tokens)[id])) types[id] = static_cast<int64_t>(TokenType::kByte);
  }
  blob.set(key::kTypes, MetaValue::i32_array(std::move(types)));
}

void repair_gemma4(Editor& blob) {
  drop_towers(blob);
  blob.rename_tensor_endings(".ffn_gate_inp.per_expert_scale", ".ffn_down_exps.scale");
  if (blob.string(key::kModel) == "llama" && blob.string(key::kPre) == "gemma4") {
    blob.set(key::kModel, MetaValue::string("gemma4"));  // it is BPE, and not SentencePiece
    mark_byte_tokens(blob);
  }
  if (!blob.changed()) return;
  // Without thinking, the larger models get an empty thought. E2B and E4B, which have per-layer
  // embeddings, do not.
  const bool is_large = blob.integer("embedding_length_per_layer_input").value_or(0) == 0;
  supply_template(
      blob, fmt::format("{{%- set closes_thought = {} %}}\n{}", is_large, blob_templates::kGemma4));
}

// Makes the tensors mtp.* the block after the last layer. Their norms are stored as in the
// checkpoint, less 1. A head with experts is dropped, since each expert is a tensor of its own and
// joining them would copy the head at every load.
void translate_mtp_head(Editor& blob) {
  constexpr std::string_view kLayer = "mtp.layers.0.";
  constexpr std::pair<std::string_view, std::string_view> kShared[] = {
      {"mtp.fc.weight", "nextn.eh_proj.weight"},
      {"mtp.pre_fc_norm_embedding.weight", "nextn.enorm.weight"},
      {"mtp.pre_fc_norm_hidden.weight", "nextn.hnorm.weight"},
      {"mtp.embed_tokens.weight", "nextn.embed_tokens.weight"},
      {"mtp.shared_head.head.weight", "nextn.shared_head_head.weight"},
      {"mtp.shared_head.norm.weight", "nextn.shared_head_norm.weight"},
      {"mtp.norm.weight", "nextn.shared_head_norm.weight"}};
  const int64_t layers = blob.integer("block_count").value_or(0);
  if (!blob.has_tensor({"mtp.fc.weight"}) || blob.has_key({"nextn_predict_layers"}) ||
      blob.has_tensor({"mtp.layers.1.", "mtp.layers.0.mlp.experts."}) || layers > UINT16_MAX) {
    return;
  }
  std::vector<std::pair<std::string, std::vector<float>>> norms;
  for (Tensor& tensor : blob.file().tensors) {
    std::string name = tensor.name.starts_with(kLayer) ? tensor.name.substr(kLayer.size()) : "";
    for (const auto& [from, to] : kShared) {
      if (tensor.name == from) name = to;
    }
    if (name.empty()) continue;
    blob.rename_tensor(tensor, fmt::format("blk.{}.{}", layers, name));
    if (name.ends_with("norm.weight") && tensor.matrix.rows == 1)
      norms.emplace_back(tensor.name, decode_matrix(tensor.matrix));
  }
  for (auto& [name, weights] : norms) {
    for (float& weight : weights) weight += 1;
    blob.drop_tensors({name});
    add_vector(blob.file(), name, weights);
  }
  blob.set_count("block_count", layers + 1);
  blob.set_count("nextn_predict_layers", 1);
}

// The KV heads are listed for each layer, with 0 for a recurrent one.
void collapse_kv_heads(Editor& blob) {
  constexpr std::string_view kKey = "attention.head_count_kv";
  const MetaValue* value = blob.find(kKey);
  const auto* counts = value != nullptr ? std::get_if<MetaValue::Integers>(&value->items) : nullptr;
  if (counts == nullptr || !value->is_array || std::ranges::count(*counts, 0) == 0) return;
  MetaValue::Integers recurrent;
  for (const int64_t count : *counts) recurrent.push_back(count == 0 ? 1 : 0);
  const int64_t heads = *std::ranges::max_element(*counts);
  if (!blob.has_key({"full_attention_interval"}))
    blob.set_if_absent("attention.recurrent_layers", {MetaType::kBool, true, recurrent});
  blob.set_count(kKey, heads);
}

void repair_qwen35(Editor& blob) {
  drop_towers(blob);
  blob.rename_tensor_endings(".ssm_dt", ".ssm_dt.bias");
  blob.rename_key("norm_top_k_prob", "expert_weights_norm");
  // Text has one position in all of M-RoPE's sections, so their layout changes nothing.
  blob.drop_keys({"mrope_sections", "rope.mrope_section", "rope.mrope_interleaved",
                  "image_token_id", "vision_start_token_id", "vision_end_token_id"});
  const Metadata& metadata = blob.file().metadata;
  if (metadata.boolean(blob.architecture() + ".ssm.v_head_reordered") == true)
    blob.drop_keys({"ssm.v_head_reordered"});  // to the order that every other GGUF has
  translate_mtp_head(blob);
  blob.drop_tensors({"mtp."});
  if (!blob.changed()) return;
  collapse_kv_heads(blob);
  const auto* sections = metadata.integers(blob.architecture() + ".rope.dimension_sections");
  if (sections != nullptr && sections->size() == 3) {
    blob.set("rope.dimension_sections",
             MetaValue::i32_array({(*sections)[0], (*sections)[1], (*sections)[2], 0}));
  }
}

void repair_mistral3(Editor& blob) {
  drop_towers(blob);
  blob.drop_keys({"image_token_index", "spatial_merge_size"});
  blob.rename_key("rope.scaling.beta_fast", "rope.scaling.yarn_beta_fast");
  blob.rename_key("rope.scaling.beta_slow", "rope.scaling.yarn_beta_slow");
  blob.rename_key("rope.scaling.mscale_all_dim", "rope.scaling.yarn_log_multiplier");
  blob.rename_key("rope.scaling_beta", "attention.temperature_scale");
  if (blob.real("rope.scaling.mscale") == 1.0 && blob.has_key({"rope.scaling.yarn_log_multiplier"}))
    blob.drop_keys({"rope.scaling.mscale"});
  if (!blob.changed() && !has_needless_scores(blob)) return;
  // A model without YaRN still gets its keys, with Go's zero values.
  if (const std::string type = blob.string("rope.scaling.type").value_or("");
      type.empty() || type == "default") {
    blob.drop_keys({"rope.scaling.type", "rope.scaling.factor", "rope.scaling.yarn_beta_fast",
                    "rope.scaling.yarn_beta_slow"});
  }
  if (lacks_pre_tokenizer(blob)) blob.set(key::kPre, MetaValue::string("tekken"));
  supply_template(blob, blob_templates::kMistral3);
}

void repair_lfm2(Editor& blob) {
  if (blob.has_tensor({"output_norm.weight"}) && !blob.has_tensor({"token_embd_norm.weight"})) {
    for (Tensor& tensor : blob.file().tensors) {
      if (tensor.name == "output_norm.weight") blob.rename_tensor(tensor, "token_embd_norm.weight");
    }
    blob.set(key::kPre, MetaValue::string("lfm2"));
    // The stated width is config.json's, which the model reduces.
    if (const Tensor* gate = blob.file().find("blk.0.ffn_gate.weight"))
      blob.set_count("feed_forward_length", gate->matrix.rows);
  }
  if (blob.changed() || has_needless_scores(blob)) supply_template(blob, blob_templates::kLfm2);
}

// GLM-4.7-Flash is deepseek2. Its blob has the sizes of a head and those of the latent under each
// other's keys.
void repair_glm4moelite(Editor& blob) {
  blob.rename_architecture("deepseek2");
  blob.drop_keys({"attention.key_length_mla", "attention.value_length_mla"});
  blob.rename_key("attention.key_length", "attention.key_length_mla");
  blob.rename_key("attention.value_length", "attention.value_length_mla");
  const auto size = [&](std::string_view name) {
    return std::clamp<int64_t>(blob.integer(name).value_or(0), 0, UINT16_MAX);
  };
  const int64_t latent = size("attention.kv_lora_rank");
  blob.set_count("attention.key_length", latent + size("rope.dimension_count"));
  blob.set_count("attention.value_length", latent);
  blob.set_count("attention.head_count_kv", 1);
  blob.set(key::kPre, MetaValue::string("glm4"));
  supply_template(blob, blob_templates::kGlm);
}

void repair_deepseek2(Editor& blob) {
  if (has_needless_scores(blob) && blob.string(key::kPre) == "glm4")
    supply_template(blob, blob_templates::kGlm);
}

void repair_bert(Editor& blob) {
  blob.drop_keys({"normalize_embeddings"});  // the caller chooses that
  // Some blobs have the normalizer's table as the letters of its Base64.
  const MetaValue* table = blob.find(key::kCharacterMap);
  if (table == nullptr || table->type != MetaType::kString) return;
  std::string letters;
  for (const std::string& letter : std::get<MetaValue::Strings>(table->items)) letters += letter;
  const std::optional<std::string> bytes = decode_base64(letters);
  if (!bytes) return;
  MetaValue::Integers items;
  for (const char byte : *bytes) items.push_back(static_cast<uint8_t>(byte));
  blob.set(key::kCharacterMap, {MetaType::kU8, true, std::move(items)});
}

constexpr std::pair<std::string_view, void (*)(Editor&)> kRepairs[] = {
    {"llama", repair_llama},   {"gemma3", repair_gemma3},       {"gemma4", repair_gemma4},
    {"qwen35", repair_qwen35}, {"qwen35moe", repair_qwen35},    {"mistral3", repair_mistral3},
    {"lfm2", repair_lfm2},     {"deepseek2", repair_deepseek2}, {"glm4moelite", repair_glm4moelite},
    {"bert", repair_bert}};

}  // namespace

void repair_ollama_blob(ModelFile& file) {
  Editor blob(file);
  const std::string architecture = blob.architecture();
  for (const auto& [name, repair] : kRepairs) {
    if (name == architecture) repair(blob);
  }
  if (blob.changed())
    log_info(fmt::format("correction: this {} file is in Ollama's layout; reading its text model",
                         architecture));
}

}  // namespace onebit::models
