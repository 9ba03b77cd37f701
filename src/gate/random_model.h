#pragma once

// Models with random weights of any type, held in memory.

#include <cmath>
#include <cstring>
#include <deque>
#include <random>

#include "base/half.h"
#include "formats/model_file.h"
#include "models/family.h"
#include "quant/decode.h"
#include "quant/scales.h"

namespace onebit::gate {

// Creates random tensors, and owns their bytes.
class RandomWeights {
 public:
  bool ternary = true;  // false lets two-bit types hold the code for +2, which is valid but occurs
                        // in no real model

  std::mt19937& random() { return random_; }

  Tensor floats(const std::string& name, int64_t rows, int64_t columns,
                const std::vector<float>& values) {
    std::vector<uint8_t>& bytes = storage_.emplace_back(values.size() * sizeof(float));
    std::memcpy(bytes.data(), values.data(), bytes.size());
    return {name, {columns, rows}, {Type::kF32, rows, columns, bytes.data()}};
  }

  Tensor vector(const std::string& name, int64_t size, float least = 0.5F, float most = 1.5F) {
    std::vector<float> values(size);
    for (float& value : values) value = std::uniform_real_distribution(least, most)(random_);
    return floats(name, 1, size, values);
  }

  // Returns a random matrix whose rows have an L2 norm of about `length`. Quantised types get
  // random codes; `ternary` leaves out the one for +2.
  Tensor matrix(const std::string& name, Type type, int64_t rows, int64_t columns,
                float length = 1) {
    std::vector<uint8_t>& bytes = storage_.emplace_back(tensor_bytes(type, rows, columns));
    const Matrix matrix{type, rows, columns, bytes.data()};
    const float typical = length / std::sqrt(static_cast<float>(columns));
    if (type_info(type).block_weights == 1) {
      fill_floats(matrix, typical, bytes.data());
    } else {
      for (uint8_t& byte : bytes) byte = static_cast<uint8_t>(random_());
      if (ternary && has_code_for_two(type)) {
        for (uint8_t& byte : bytes) byte &= ~((byte & byte >> 1 & 0x55) << 1);
      }
      set_scales(matrix, 1, bytes.data());
      std::vector<float> row(columns);
      decode_row(matrix, 0, row.data());
      float energy = 0;
      for (const float value : row) energy += value * value;
      set_scales(matrix, length / std::sqrt(energy), bytes.data());
    }
    return {name, {columns, rows}, matrix};
  }

 private:
  void fill_floats(const Matrix& matrix, float typical, uint8_t* bytes) {
    for (int64_t i = 0; i < matrix.rows * matrix.columns; ++i) {
      const float value = (static_cast<float>(random_() >> 8) * 0x1p-23F - 1) * 1.7F * typical;
      if (matrix.type == Type::kF32) {
        store_unaligned(bytes + 4 * i, value);
      } else {
        store_unaligned(bytes + 2 * i,
                        matrix.type == Type::kF16 ? float_to_half(value) : float_to_bfloat(value));
      }
    }
  }

  void set_scales(const Matrix& matrix, float scale, uint8_t* bytes) {
    const size_t end = matrix.rows * row_bytes(matrix.type, matrix.columns);
    if (matrix.type == Type::kI2_S) return store_unaligned(bytes + end, scale);
    for (size_t block = 0; block < end; block += type_info(matrix.type).block_bytes) {
      const float signed_scale =
          scale * (0.6F + static_cast<float>(random_() % 80) / 100) * (random_() % 2 == 0 ? 1 : -1);
      set_block_scale(matrix.type, signed_scale, bytes + block);
    }
  }

  std::mt19937 random_;
  std::deque<std::vector<uint8_t>> storage_;
};

struct ModelShape {
  std::string architecture = "qwen3";
  Type type = Type::kQ8_0;
  int layers = 2;
  int hidden = 256;
  int feed_forward = 512;
  int heads = 4;
  int kv_heads = 2;
  int head_size = 64;
  int vocabulary = 259;
  bool tied = true;
};

inline void add_layer(ModelFile& file, RandomWeights& weights, const ModelShape& shape, int layer) {
  const auto name = [&](const char* part) { return "blk." + std::to_string(layer) + "." + part; };
  const auto matrix = [&](const char* part, int rows, int columns) {
    file.tensors.push_back(weights.matrix(name(part), shape.type, rows, columns));
  };
  const auto vector = [&](const char* part, int size) {
    file.tensors.push_back(weights.vector(name(part), size));
  };
  const int queries = shape.heads * shape.head_size;
  const int keys = shape.kv_heads * shape.head_size;
  vector("attn_norm.weight", shape.hidden);
  vector("ffn_norm.weight", shape.hidden);
  matrix("attn_q.weight", queries, shape.hidden);
  matrix("attn_k.weight", keys, shape.hidden);
  matrix("attn_v.weight", keys, shape.hidden);
  matrix("attn_output.weight", shape.hidden, queries);
  matrix("ffn_gate.weight", shape.feed_forward, shape.hidden);
  matrix("ffn_up.weight", shape.feed_forward, shape.hidden);
  matrix("ffn_down.weight", shape.hidden, shape.feed_forward);
  // The sizes of the family's extra vectors, indexed by LayerVector::Width.
  const int widths[] = {1, shape.head_size, queries, keys, shape.feed_forward};
  for (const models::LayerVector& each :
       models::find_architecture(shape.architecture)->layer_vectors)
    vector(std::string(each.name).c_str(), widths[static_cast<int>(each.width)]);
}

// Returns a dense model of this shape with random weights and no tokenizer.
inline ModelFile random_model(RandomWeights& weights, const ModelShape& shape) {
  ModelFile file;
  const auto set = [&](const char* key, int value) {
    file.metadata.set(shape.architecture + "." + key, MetaValue::u32(value));
  };
  file.metadata.set("general.architecture", MetaValue::string(shape.architecture));
  file.metadata.set(shape.architecture + ".attention.layer_norm_rms_epsilon",
                    MetaValue::f32(1e-6F));
  set("block_count", shape.layers);
  set("context_length", 4096);
  set("embedding_length", shape.hidden);
  set("feed_forward_length", shape.feed_forward);
  set("attention.head_count", shape.heads);
  set("attention.head_count_kv", shape.kv_heads);
  set("attention.key_length", shape.head_size);
  file.tensors.push_back(
      weights.matrix("token_embd.weight", shape.type, shape.vocabulary, shape.hidden, 2));
  if (!shape.tied)
    file.tensors.push_back(
        weights.matrix("output.weight", shape.type, shape.vocabulary, shape.hidden, 2));
  file.tensors.push_back(weights.vector("output_norm.weight", shape.hidden));
  for (int layer = 0; layer < shape.layers; ++layer) add_layer(file, weights, shape, layer);
  return file;
}

}  // namespace onebit::gate
