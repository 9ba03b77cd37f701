#include "models/vision/tower.h"

#include <algorithm>
#include <cmath>
#include <optional>

#include "base/fail.h"
#include "base/log.h"
#include "base/memory.h"
#include "formats/gguf/gguf.h"
#include "graph/builder.h"
#include "models/blocks/reader.h"
#include "quant/decode.h"

namespace onebit::models {
namespace {

using Kind = VisionTower::Kind;

// Scratch memory is planned for the largest image. This default holds a 1080p screenshot whole in
// Qwen3's tokens of 32 pixels.
constexpr int kDefaultMaxTokens = 2048;
constexpr int kMaxTokens = 16384;
constexpr int kMaxWidth = 1 << 16;

struct Projector {
  std::string_view name;  // clip.projector_type
  Kind kind;
  std::string_view placeholder;
  std::vector<std::string_view> architectures;  // of the language models that take it
  int min_tokens;
};

const Projector& find_projector(const ModelFile& file) {
  static const Projector kProjectors[] = {
      {"idefics3", Kind::kIdefics3, "<image>", {"llama"}, 1},
      {"qwen2vl_merger", Kind::kQwen2, "<|image_pad|>", {"qwen2vl"}, 4},
      {"qwen2.5vl_merger", Kind::kQwen25, "<|image_pad|>", {"qwen2vl"}, 4},
      {"qwen3vl_merger", Kind::kQwen3, "<|image_pad|>", {"qwen3vl", "qwen35", "qwen35moe"}, 64}};
  const Metadata& metadata = file.metadata;
  if (metadata.string("general.architecture") != "clip" ||
      metadata.boolean("clip.has_vision_encoder") != true) {
    fail(ErrorCode::kBadInput, "it is not an mmproj with a vision tower");
  }
  const std::string name = metadata.string("clip.vision.projector_type")
                               .value_or(metadata.string("clip.projector_type").value_or(""));
  std::string known;
  for (const Projector& each : kProjectors) {
    if (each.name == name) return each;
    known += fmt::format("{}{}", known.empty() ? "" : ", ", each.name);
  }
  fail(ErrorCode::kUnsupported, "its projector type, '{}', is not implemented; those that are: {}",
       printable(name), known);
}

std::array<float, 3> read_channels(Reader& reader, const std::string& key) {
  reader.ignore(key);
  const MetaValue::Reals* values = reader.metadata().reals("clip.vision." + key);
  if (values == nullptr || values->size() != 3)
    fail(ErrorCode::kBadInput, "metadata clip.vision.{} is not three numbers", key);
  std::array<float, 3> result{};
  std::ranges::copy(*values, result.begin());
  return result;
}

void read_tiles(Reader& reader, VisionTower& tower) {
  tower.merge = reader.count("projector.scale_factor", 16, 2);
  tower.tile_pixels = reader.count("image_size", 2048);
  tower.longest_edge = reader.count("preproc_image_size", 4096, 4 * tower.tile_pixels);
  if (tower.tile_pixels % tower.token_pixels() != 0)
    reader.refuse("image_size", "tiles that are not whole tokens");
  if (tower.longest_edge > 8 * tower.tile_pixels)
    reader.refuse("preproc_image_size", "more than 8 tiles on a side");
  const int side = tower.tile_pixels / tower.token_pixels();
  if (side * side > kMaxTokens) reader.refuse("image_size", "tiles of so many tokens");
  tower.min_tokens = tower.max_tokens = side * side;
}

void read_any_size(Reader& reader, VisionTower& tower, int usual_min, ImageTokenLimits limits) {
  reader.ignore("image_size");
  tower.merge = reader.count("spatial_merge_size", 4, 2);
  const int area = tower.token_pixels() * tower.token_pixels();
  const int own_min = reader.count("image_min_pixels", 1 << 30, usual_min * area) / area;
  const int own_max = reader.count("image_max_pixels", 1 << 30, kDefaultMaxTokens * area) / area;
  const int max =
      limits.max > 0 ? limits.max : std::max(std::min(own_max, kDefaultMaxTokens), limits.min);
  tower.max_tokens = std::clamp(max, 1, kMaxTokens);
  tower.min_tokens = std::clamp(limits.min > 0 ? limits.min : own_min, 1, tower.max_tokens);
  if (tower.kind != Kind::kQwen25) return;
  tower.window = reader.count("window_size", 1024, 112) / tower.token_pixels();
  if (tower.window == 0) reader.refuse("window_size", "windows smaller than a token");
}

// Builds the ViT's stages and the projector.
class TowerBuilder {
 public:
  TowerBuilder(Reader& reader, VisionTower& tower)
      : reader_(reader),
        tower_(tower),
        heads_(reader.count("attention.head_count", tower.hidden)),
        epsilon_(static_cast<float>(reader.positive("attention.layer_norm_epsilon"))) {
    tower.head_size = tower.hidden / heads_;
    tower.padded_head_size = round_up(tower.head_size, 16);
    if (tower.hidden % heads_ != 0 || (tower.has_rope() && tower.head_size % 4 != 0))
      reader.refuse("attention.head_count", "heads of this size");
  }

  void build() {
    const int layers = reader_.count("block_count", 256);
    const int period = tower_.window != 0 ? reader_.count("n_wa_pattern", 256) : 1;
    const auto is_windowed = [&](int layer) { return (layer + 1) % period != 0; };
    std::vector<int> taps;  // the layers that DeepStack reads
    for (int layer = 0; layer < layers;) {
      const bool windowed = is_windowed(layer);
      ValueId x = layer == 0 ? embed_patches() : graph_.input("rows", tower_.hidden);
      if (tower_.has_rope()) spread_rope_factors();
      cache_ = kNone;
      for (; layer < layers && is_windowed(layer) == windowed; ++layer) {
        graph_.set_layer(layer);
        const std::string block = fmt::format("v.blk.{}.", layer);
        x = graph_.add(x, attention(norm(x, block + "ln1"), block));
        x = graph_.add(x, feed_forward(norm(x, block + "ln2"), block));
        if (tower_.kind != Kind::kQwen3 ||
            !reader_.has_tensor(fmt::format("v.deepstack.{}.fc1.weight", layer)))
          continue;
        taps.push_back(layer);
        graph_.output("deepstack", x);
      }
      if (layer == layers) x = norm(x, "v.post_ln");
      graph_.output("rows", x);
      tower_.stages.push_back({finish(x), windowed});
    }
    build_projector(taps);
  }

 private:
  // A program must have logits, though no step asks for them.
  Program finish(ValueId x) {
    Program program = graph_.finish(graph_.select_rows(x));
    graph_ = {};
    return program;
  }

  const Tensor* bias_of(const std::string& name) {
    return reader_.optional_tensor(name + ".bias", {0});
  }

  ValueId linear(ValueId x, const std::string& name, int rows = 0) {
    return graph_.linear(x, reader_.tensor(name + ".weight", {graph_.width(x), rows}),
                         bias_of(name));
  }

  ValueId norm(ValueId x, const std::string& name) {
    const Tensor& weight = reader_.tensor(name + ".weight", {graph_.width(x)});
    return tower_.kind == Kind::kQwen25 ? graph_.norm(x, weight, epsilon_)
                                        : graph_.layer_norm(x, weight, bias_of(name), epsilon_);
  }

  // Patches do not overlap, so their convolution is a matmul. Qwen's has a kernel for each of two
  // frames of a video; an image is both frames, so the kernels are added.
  ValueId embed_patches() {
    const std::vector<int64_t> shape{tower_.patch, tower_.patch, 3, tower_.hidden};
    std::vector<float> kernel = decode_matrix(reader_.tensor("v.patch_embd.weight", shape).matrix);
    if (tower_.kind != Kind::kIdefics3) {
      const std::vector<float> second =
          decode_matrix(reader_.tensor("v.patch_embd.weight.1", shape).matrix);
      std::ranges::transform(kernel, second, kernel.begin(), std::plus());
    }
    const ValueId pixels = graph_.input("pixels", 3 * tower_.patch * tower_.patch);
    const ValueId x = graph_.linear(pixels, graph_.constant(std::move(kernel), tower_.hidden),
                                    bias_of("v.patch_embd"));
    if (tower_.kind == Kind::kQwen2 || tower_.kind == Kind::kQwen25) return x;
    const Matrix& table = reader_.tensor("v.position_embd.weight", {tower_.hidden, 0}).matrix;
    const int64_t side = std::llround(std::sqrt(table.rows));
    if (side * side != table.rows)
      fail(ErrorCode::kBadInput, "the {} rows of v.position_embd.weight are no square", table.rows);
    tower_.position_side = static_cast<int>(side);
    tower_.positions = decode_matrix(table);
    return graph_.add(graph_.input("positions", tower_.hidden), x);
  }

  // Gathers column `column_of(head, i)` of `x` for each element i of each padded head.
  template <class ColumnOf>
  ValueId gather_heads(ValueId x, ColumnOf column_of) {
    std::vector<int> columns;
    for (int head = 0; head < heads_; ++head) {
      for (int i = 0; i < tower_.padded_head_size; ++i) columns.push_back(column_of(head, i));
    }
    return graph_.gather(x, kNone, columns);
  }

  // Pads each head with copies of its own elements, after turning it by `shift` elements.
  ValueId pad_heads(ValueId x, int shift = 0) {
    const int size = tower_.head_size;
    if (shift == 0 && size == tower_.padded_head_size) return x;
    return gather_heads(x, [&](int head, int i) { return head * size + (i + shift) % size; });
  }

  // The input has a padded head's cosines and then its signed sines, with zeros in the padding.
  void spread_rope_factors() {
    const int size = tower_.padded_head_size;
    const ValueId factors = graph_.input("rope", 2 * size);
    cosines_ = gather_heads(factors, [](int, int i) { return i; });
    sines_ = gather_heads(factors, [&](int, int i) { return size + i; });
  }

  // Returns queries or keys with RoPE applied, in padded heads whose padding is zero.
  ValueId rope_and_pad(ValueId x) {
    if (tower_.has_rope()) {
      const ValueId kept = graph_.multiply(cosines_, pad_heads(x));
      return graph_.add(kept, graph_.multiply(sines_, pad_heads(x, tower_.head_size / 2)));
    }
    if (tower_.head_size == tower_.padded_head_size) return x;
    std::vector<float> mask(static_cast<size_t>(heads_) * tower_.padded_head_size);
    for (int i = 0; i < std::ssize(mask); ++i)
      mask[i] = i % tower_.padded_head_size < tower_.head_size ? 1 : 0;
    return graph_.affine(pad_heads(x), &graph_.constant(std::move(mask)), nullptr);
  }

  std::array<ValueId, 3> project_qkv(ValueId x, const std::string& block) {
    const int hidden = tower_.hidden;
    if (!reader_.has_tensor(block + "attn_qkv.weight")) {
      return {linear(x, block + "attn_q", hidden), linear(x, block + "attn_k", hidden),
              linear(x, block + "attn_v", hidden)};
    }
    const Tensor& weight = reader_.tensor(block + "attn_qkv.weight", {hidden, 3 * hidden});
    const std::vector<float> biases =
        decode_matrix(reader_.tensor(block + "attn_qkv.bias", {3 * hidden}).matrix);
    std::array<ValueId, 3> parts{};
    for (int i = 0; i < 3; ++i) {
      const auto first = biases.begin() + i * hidden;
      parts[i] = graph_.linear(x, graph_.rows_of(weight, i * hidden, hidden),
                               &graph_.constant({first, first + hidden}));
    }
    return parts;
  }

  // No keys outlive their layer, so all layers share one KV cache.
  ValueId attention(ValueId x, const std::string& block) {
    const std::array<ValueId, 3> qkv = project_qkv(x, block);
    const ValueId queries = rope_and_pad(qkv[0]);
    const ValueId keys = rope_and_pad(qkv[1]);
    const ValueId values = pad_heads(qkv[2]);
    if (cache_ == kNone) {
      cache_ = graph_.cache(keys, values, tower_.padded_head_size);
    } else {
      graph_.rewrite_cache(cache_, keys, values);
    }
    const float scale = 1 / std::sqrt(static_cast<float>(tower_.head_size));
    ValueId mixed = graph_.attend(queries, cache_, scale, 0, /*causal=*/false);
    if (tower_.head_size != tower_.padded_head_size)
      mixed = graph_.slice(mixed, 0, tower_.head_size, heads_);
    return linear(mixed, block + "attn_out", tower_.hidden);
  }

  ValueId feed_forward(ValueId x, const std::string& block) {
    std::string up = block + "ffn_up";
    std::string down = block + "ffn_down";
    // Files from before May 2025 have the two names the other way round.
    if (reader_.tensor(up + ".weight", {0, 0}).matrix.columns != tower_.hidden) std::swap(up, down);
    if (tower_.kind == Kind::kQwen25) {
      const ValueId gate = linear(x, block + "ffn_gate");
      x = graph_.gated(gate, linear(x, up), Activation::kSilu);
    } else if (tower_.kind == Kind::kQwen2) {
      constexpr float kQuickGelu = 1.702F;  // x sigmoid(1.702 x)
      x = graph_.activate(linear(x, up), Activation::kSilu, kQuickGelu, 1 / kQuickGelu);
    } else {
      x = graph_.activate(linear(x, up), Activation::kGeluTanh);
    }
    return linear(x, down, tower_.hidden);
  }

  ValueId mlp(ValueId x, const std::string& first, const std::string& second) {
    return linear(graph_.activate(linear(x, first), Activation::kGelu), second, tower_.width);
  }

  void build_projector(const std::vector<int>& taps) {
    const int merged = tower_.hidden * tower_.token_patches();
    std::vector<ValueId> inputs(taps.size() + 1);
    for (ValueId& input : inputs) input = graph_.input("rows", merged);
    const ValueId embedding = tower_.kind == Kind::kIdefics3
                                  ? linear(inputs.back(), "mm.model.fc", tower_.width)
                                  : mlp(inputs.back(), "mm.0", "mm.2");
    graph_.output("embedding", embedding);
    for (size_t i = 0; i < taps.size(); ++i) {
      const std::string name = fmt::format("v.deepstack.{}.", taps[i]);
      graph_.output("deepstack", mlp(norm(inputs[i], name + "norm"), name + "fc1", name + "fc2"));
    }
    tower_.deepstack = static_cast<int>(taps.size());
    tower_.projector = finish(embedding);
  }

  Reader& reader_;
  VisionTower& tower_;
  const int heads_;
  const float epsilon_;
  Builder graph_;  // of the program that is being built
  CacheId cache_ = kNone;
  ValueId cosines_ = kNone;
  ValueId sines_ = kNone;
};

void check_language_model(const Projector& projector, const Metadata& model, VisionTower& tower) {
  const std::string architecture = model.string("general.architecture").value_or("");
  if (std::ranges::count(projector.architectures, architecture) == 0) {
    fail(ErrorCode::kBadInput, "a projector of type {} does not fit a model of architecture '{}'",
         projector.name, printable(architecture));
  }
  if (const auto width = model.integer(architecture + ".embedding_length"); width != tower.width) {
    fail(ErrorCode::kBadInput, "its embeddings are {} wide, and the model's {}", tower.width,
         width.value_or(0));
  }
  const int64_t layers = model.integer(architecture + ".block_count").value_or(0);
  if (model.integer(architecture + ".n_deepstack_layers").value_or(0) != tower.deepstack ||
      tower.deepstack >= layers) {
    fail(ErrorCode::kBadInput, "its {} DeepStack outputs do not fit the model", tower.deepstack);
  }
  if (tower.has_rope()) {
    const MetaValue::Integers* sections = model.integers(architecture + ".rope.dimension_sections");
    if (sections == nullptr || sections->size() < 3)
      fail(ErrorCode::kBadInput, "the model has no {}.rope.dimension_sections", architecture);
    if (model.string(architecture + ".rope.section_order").value_or("tyxz") != "tyxz")
      fail(ErrorCode::kUnsupported, "the model's rope.section_order is not implemented");
  }
  const MetaValue::Strings none;
  const MetaValue::Strings* listed = model.strings("tokenizer.ggml.tokens");
  const MetaValue::Strings& tokens = listed != nullptr ? *listed : none;
  const auto found = std::ranges::find(tokens, projector.placeholder);
  if (found == tokens.end())
    fail(ErrorCode::kBadInput, "the model has no token {}", projector.placeholder);
  tower.placeholder_id = static_cast<int32_t>(found - tokens.begin());
}

}  // namespace

std::shared_ptr<const VisionTower> open_tower(const std::string& path, const Metadata& model,
                                              ImageTokenLimits limits) {
  const auto tower = std::make_shared<VisionTower>();
  tower->file = open_gguf(path);
  const Projector& projector = find_projector(tower->file);
  tower->kind = projector.kind;
  tower->placeholder = projector.placeholder;

  Reader reader(tower->file, "clip.vision", 0, false);
  // The tensors tell what these would.
  for (const char* key : {"projector_type", "feed_forward_length", "is_deepstack_layers"})
    reader.ignore(key);
  tower->hidden = reader.count("embedding_length", kMaxWidth);
  tower->width = reader.count("projection_dim", kMaxWidth);
  tower->patch = reader.count("patch_size", 64);
  tower->mean = read_channels(reader, "image_mean");
  tower->deviation = read_channels(reader, "image_std");
  tower->has_fixed_tiles() ? read_tiles(reader, *tower)
                           : read_any_size(reader, *tower, projector.min_tokens, limits);
  TowerBuilder(reader, *tower).build();
  if (tower->has_fixed_tiles() && tower->position_side != tower->tile_pixels / tower->patch)
    fail(ErrorCode::kBadInput, "v.position_embd.weight does not fit clip.vision.image_size");
  reader.refuse_leftovers();
  check_language_model(projector, model, *tower);
  return tower;
}

}  // namespace onebit::models
