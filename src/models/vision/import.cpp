#include "models/vision/import.h"

#include <algorithm>
#include <cmath>

#include "base/fail.h"
#include "base/log.h"
#include "models/import/importer.h"

namespace onebit::models {
namespace {

// The checkpoint's settings, and the mmproj's metadata under the prefix "clip.vision.".
struct Settings {
  Section top;
  Section vision;
  Section processor;
  Config& config;
  int64_t width;  // of the language model's embeddings

  void set_flag(const char* key) const { config.metadata.set(key, MetaValue::boolean(true)); }
};

struct VitShape {
  int64_t layers, hidden, heads, ffn, patch;
};

void write_shape(const Settings& settings, std::string_view projector, const VitShape& shape,
                 double epsilon) {
  Config& config = settings.config;
  config.hidden = shape.hidden;
  config.metadata.set("clip.projector_type", MetaValue::string(std::string(projector)));
  config.set_count("block_count", shape.layers);
  config.set_count("embedding_length", shape.hidden);
  config.set_count("attention.head_count", shape.heads);
  config.set_count("feed_forward_length", shape.ffn);
  config.set_count("patch_size", shape.patch);
  config.set_count("projection_dim", settings.width);
  config.set_real("attention.layer_norm_epsilon", epsilon);
}

void copy_as_f32(Importer& in, const std::string& from, const std::string& to, const Shape& shape) {
  in.put(to, as_f32(in.take(from, shape), shape));
}

TensorImport read_idefics3(const Settings& settings) {
  const Section vision = settings.vision.with_defaults(R"({"hidden_size": 1152,
      "intermediate_size": 3072, "num_hidden_layers": 12, "num_attention_heads": 16,
      "image_size": 224, "patch_size": 32})");
  const VitShape shape{vision.size("num_hidden_layers"), vision.size("hidden_size"),
                       vision.size("num_attention_heads"), vision.size("intermediate_size"),
                       vision.size("patch_size")};
  vision.only("hidden_act", R"("gelu_pytorch_tanh")");
  write_shape(settings, "idefics3", shape, vision.positive("layer_norm_eps", 1e-6));
  settings.set_flag("clip.use_gelu");
  Config& config = settings.config;
  const int64_t tile = config.set_count("image_size", vision.size("image_size"));
  const int64_t merge =
      config.set_count("projector.scale_factor", settings.top.size("scale_factor", 2));
  const Section& processor = settings.processor;
  processor.only("resample", "1");
  processor.only("do_image_splitting", "true");
  processor.section("max_image_size").only("longest_edge", std::to_string(tile));
  config.set_count("preproc_image_size", processor.section("size").size("longest_edge", 4 * tile));
  return [shape, tile, merge, width = settings.width](Importer& in) {
    const auto [layers, hidden, heads, ffn, patch] = shape;
    in.enter("vision_model.", "v.");
    copy_as_f32(in, "embeddings.patch_embedding.weight", "patch_embd.weight",
                {hidden, 3, patch, patch});
    in.copy("embeddings.patch_embedding.bias", "patch_embd.bias", {hidden});
    copy_as_f32(in, "embeddings.position_embedding.weight", "position_embd.weight",
                {(tile / patch) * (tile / patch), hidden});
    in.norm("post_layernorm", "post_ln");
    for (int64_t layer = 0; layer < layers; ++layer) {
      in.enter(fmt::format("vision_model.encoder.layers.{}.", layer),
               fmt::format("v.blk.{}.", layer));
      in.norm("layer_norm1", "ln1");
      for (const std::string part : {"q", "k", "v", "out"})
        in.linear("self_attn." + part + "_proj", "attn_" + part, {hidden, hidden}, true);
      in.norm("layer_norm2", "ln2");
      in.linear("mlp.fc1", "ffn_up", {ffn, hidden}, true);
      in.linear("mlp.fc2", "ffn_down", {hidden, ffn}, true);
    }
    in.enter("connector.", "mm.");
    in.linear("modality_projection.proj", "model.fc", {width, hidden * merge * merge});
  };
}

// Reads what all of Qwen's towers share. Returns the width of a token's patches together.
int64_t read_qwen(const Settings& settings, std::string_view projector, const VitShape& shape) {
  const Section& vision = settings.vision;
  const Section& processor = settings.processor;
  write_shape(settings, projector, shape, 1e-6);
  vision.only("temporal_patch_size", "2");
  vision.section("rope_parameters").only("rope_theta", "10000");
  const int64_t merge =
      settings.config.set_count("spatial_merge_size", vision.size("spatial_merge_size", 2));
  processor.only("resample", "3");
  processor.only("patch_size", std::to_string(shape.patch));
  processor.only("merge_size", std::to_string(merge));
  const Section size = processor.section("size");
  const auto pixels = [&](const char* key, const char* edge, int usual) {
    return processor.count(key, size.count(edge, size.count(key, usual)));
  };
  settings.config.set_count("image_min_pixels", pixels("min_pixels", "shortest_edge", 56 * 56));
  settings.config.set_count("image_max_pixels",
                            pixels("max_pixels", "longest_edge", 28 * 28 * 1280));
  return shape.hidden * merge * merge;
}

// Imports the patches' kernel as one for each of its two frames, and each block but for its MLP.
void import_qwen_blocks(Importer& in, const VitShape& shape, bool keeps_qkv_fused,
                        const std::function<void()>& import_mlp) {
  const int64_t hidden = shape.hidden;
  const int64_t area = shape.patch * shape.patch;
  in.enter("visual.", "v.");
  const SourceTensor kernel =
      in.take("patch_embed.proj.weight", {hidden, 3, 2, shape.patch, shape.patch});
  const Shape one_frame{hidden, 3, shape.patch, shape.patch};
  for (const int frame : {0, 1}) {
    const auto stored = [=](int64_t i) { return (i / area * 2 + frame) * area + i % area; };
    in.put(frame == 0 ? "patch_embd.weight" : "patch_embd.weight.1",
           as_f32(pick_elements(kernel, one_frame, stored), one_frame));
  }
  for (int64_t layer = 0; layer < shape.layers; ++layer) {
    in.enter(fmt::format("visual.blocks.{}.", layer), fmt::format("v.blk.{}.", layer));
    in.norm("norm1", "ln1");
    if (keeps_qkv_fused) {
      in.linear("attn.qkv", "attn_qkv", {3 * hidden, hidden}, true);
    } else {
      const SourceTensor weight = in.take("attn.qkv.weight", {3 * hidden, hidden});
      const SourceTensor bias = in.take("attn.qkv.bias", {3 * hidden});
      for (int i = 0; i < 3; ++i) {
        in.put(fmt::format("attn_{}.weight", "qkv"[i]), row_range(weight, i * hidden, hidden));
        in.put(fmt::format("attn_{}.bias", "qkv"[i]), row_range(bias, i * hidden, hidden));
      }
    }
    in.linear("attn.proj", "attn_out", {hidden, hidden}, true);
    in.norm("norm2", "ln2");
    import_mlp();
  }
  in.enter("visual.", "");
}

void import_qwen2_merger(Importer& in, int64_t merged, int64_t width) {
  in.norm("merger.ln_q", "v.post_ln");
  in.linear("merger.mlp.0", "mm.0", {merged, merged}, true);
  in.linear("merger.mlp.2", "mm.2", {width, merged}, true);
}

TensorImport read_qwen2(const Settings& settings) {
  const Section& vision = settings.vision;
  const int64_t hidden = vision.size("embed_dim", 1280);
  const VitShape shape{vision.size("depth", 32), hidden, vision.size("num_heads", 16),
                       hidden * vision.size("mlp_ratio", 4), vision.size("patch_size", 14)};
  vision.only("hidden_act", R"("quick_gelu")");
  settings.config.set_count("image_size", 560);  // llama.cpp requires the key
  const int64_t merged = read_qwen(settings, "qwen2vl_merger", shape);
  return [shape, merged, width = settings.width](Importer& in) {
    import_qwen_blocks(in, shape, false, [&] {
      in.linear("mlp.fc1", "ffn_up", {shape.ffn, shape.hidden}, true);
      in.linear("mlp.fc2", "ffn_down", {shape.hidden, shape.ffn}, true);
    });
    import_qwen2_merger(in, merged, width);
  };
}

TensorImport read_qwen25(const Settings& settings) {
  const Section vision =
      settings.vision.with_defaults(R"({"fullatt_block_indexes": [7, 15, 23, 31]})");
  const VitShape shape{vision.size("depth", 32), vision.size("hidden_size", 3584),
                       vision.size("num_heads", 16), vision.size("intermediate_size", 3420),
                       vision.size("patch_size", 14)};
  vision.only("hidden_act", R"("silu")");
  settings.set_flag("clip.use_silu");
  const std::vector<double> full = vision.numbers("fullatt_block_indexes");
  const double period = full.empty() ? 0 : full[0] + 1;
  std::vector<double> periodic;
  for (int64_t layer = 0; period >= 1 && layer < shape.layers; ++layer) {
    if (std::fmod(layer + 1, period) == 0) periodic.push_back(static_cast<double>(layer));
  }
  if (full.empty() || full != periodic) vision.refuse("fullatt_block_indexes");
  settings.config.set_count("n_wa_pattern", static_cast<int64_t>(period));
  settings.config.set_count("window_size", vision.size("window_size", 112));
  settings.config.set_count("image_size", 560);
  const int64_t merged = read_qwen(settings, "qwen2.5vl_merger", shape);
  return [shape, merged, width = settings.width](Importer& in) {
    import_qwen_blocks(in, shape, false, [&] {
      in.linear("mlp.gate_proj", "ffn_gate", {shape.ffn, shape.hidden}, true);
      in.linear("mlp.up_proj", "ffn_up", {shape.ffn, shape.hidden}, true);
      in.linear("mlp.down_proj", "ffn_down", {shape.hidden, shape.ffn}, true);
    });
    import_qwen2_merger(in, merged, width);
  };
}

TensorImport read_qwen3(const Settings& settings) {
  // Qwen3.5 has no DeepStack, whatever its config says.
  const bool has_deepstack = settings.top.text("model_type", "").starts_with("qwen3_vl");
  const Section vision =
      settings.vision.with_defaults(R"({"deepstack_visual_indexes": [8, 16, 24]})");
  const VitShape shape{vision.size("depth", 27), vision.size("hidden_size", 1152),
                       vision.size("num_heads", 16), vision.size("intermediate_size", 4304),
                       vision.size("patch_size", 16)};
  vision.only("hidden_act", R"("gelu_pytorch_tanh")");
  settings.set_flag("clip.use_gelu");
  const int64_t positions = vision.size("num_position_embeddings", 2304);
  settings.config.set_count("image_size", std::llround(std::sqrt(positions)) * shape.patch);
  std::vector<int64_t> taps;
  MetaValue::Integers is_tapped(shape.layers);
  for (const double layer : vision.numbers("deepstack_visual_indexes")) {
    if (!has_deepstack) break;
    if (layer < (taps.empty() ? 0 : taps.back() + 1) || layer >= shape.layers)
      vision.invalid("deepstack_visual_indexes", "layers of the tower, in order");
    is_tapped[taps.emplace_back(static_cast<int64_t>(layer))] = 1;
  }
  settings.config.set_list("is_deepstack_layers", is_tapped, MetaType::kBool);
  const int64_t merged = read_qwen(settings, "qwen3vl_merger", shape);
  return [shape, merged, positions, taps, width = settings.width](Importer& in) {
    import_qwen_blocks(in, shape, true, [&] {
      in.linear("mlp.linear_fc1", "ffn_up", {shape.ffn, shape.hidden}, true);
      in.linear("mlp.linear_fc2", "ffn_down", {shape.hidden, shape.ffn}, true);
    });
    in.copy("patch_embed.proj.bias", "v.patch_embd.bias", {shape.hidden});
    copy_as_f32(in, "pos_embed.weight", "v.position_embd.weight", {positions, shape.hidden});
    in.norm("merger.norm", "v.post_ln");
    in.linear("merger.linear_fc1", "mm.0", {merged, merged}, true);
    in.linear("merger.linear_fc2", "mm.2", {width, merged}, true);
    for (size_t i = 0; i < taps.size(); ++i) {
      in.enter(fmt::format("visual.deepstack_merger_list.{}.", i),
               fmt::format("v.deepstack.{}.", taps[i]));
      in.norm("norm", "norm", merged);
      in.linear("linear_fc1", "fc1", {merged, merged}, true);
      in.linear("linear_fc2", "fc2", {width, merged}, true);
    }
  };
}

using ReadTower = TensorImport (*)(const Settings&);

ReadTower reader_for(const Section& top) {
  constexpr std::pair<std::string_view, ReadTower> kTowers[] = {
      {"idefics3", read_idefics3}, {"smolvlm", read_idefics3}, {"qwen2_vl", read_qwen2},
      {"qwen2_5_vl", read_qwen25}, {"qwen3_vl", read_qwen3},   {"qwen3_5", read_qwen3},
      {"qwen3_5_moe", read_qwen3}};
  for (const auto& [model_type, read] : kTowers) {
    if (top.has("vision_config") && top.text("model_type", "") == model_type) return read;
  }
  return nullptr;
}

// Newer checkpoints nest the image processor's settings in processor_config.json.
Section read_processor(const std::string& folder, Config& config) {
  const Section nested = Section::open_optional(folder + "/processor_config.json");
  Section processor = nested.has("image_processor")
                          ? nested.section("image_processor")
                          : Section::open(folder + "/preprocessor_config.json");
  for (const char* key : {"do_resize", "do_rescale", "do_normalize"}) processor.only(key, "true");
  if (std::abs(processor.positive("rescale_factor", 1.0 / 255) * 255 - 1) > 1e-6)
    processor.refuse("rescale_factor");
  for (const char* key : {"image_mean", "image_std"}) {
    if (processor.numbers(key).size() != 3) processor.invalid(key, "three numbers");
    config.set(key, MetaValue::f32_array(processor.numbers(key)));
  }
  return processor;
}

bool is_of_tower(std::string_view name) {
  if (name.starts_with("model.")) name.remove_prefix(6);
  return name.starts_with("visual.") || name.starts_with("vision_model.") ||
         name.starts_with("connector.");
}

}  // namespace

bool has_known_tower(const std::string& folder) {
  return reader_for(Section::open(folder + "/config.json")) != nullptr;
}

Source open_tower_checkpoint(const std::string& folder) {
  const Section top = Section::open(folder + "/config.json");
  const ReadTower read = reader_for(top);
  if (read == nullptr && !top.has("vision_config"))
    fail(ErrorCode::kBadInput, "{} has no vision tower", folder);
  if (read == nullptr) top.refuse("model_type", " as a vision tower");
  const Section rotation = Section::open_optional(folder + "/hadamard_packing.json");
  for (const Section& record : rotation.sections("tensors")) {
    if (is_of_tower(record.text("name", ""))) record.refuse("name", ": a rotated vision tower");
  }

  Config config{{.name = "vision tower", .architecture = "clip.vision"}};
  config.metadata.set("general.architecture", MetaValue::string("clip"));
  config.metadata.set("general.type", MetaValue::string("mmproj"));
  const Settings settings{top, top.section("vision_config"), read_processor(folder, config), config,
                          read_config(top).hidden};
  settings.set_flag("clip.has_vision_encoder");
  const TensorImport import_tensors = read(settings);

  Safetensors stored = open_safetensors(folder, top.text("transformers_weights", ""));
  std::map<std::string, Safetensor> tensors;
  for (const auto& [name, tensor] : stored.tensors) {
    if (is_of_tower(name)) tensors[name.substr(name.starts_with("model.") ? 6 : 0)] = tensor;
  }
  Importer importer(folder, config, std::move(tensors), Importer::Part::kVisionTower);
  import_tensors(importer);
  std::vector<SourceTensor> imported = importer.finish();
  return {std::move(config.metadata), std::move(imported), std::move(stored.files)};
}

}  // namespace onebit::models
