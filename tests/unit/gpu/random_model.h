#pragma once

// A small transformer with random weights, in the order of ops that real models have.

#include <cmath>
#include <deque>
#include <random>

#include "base/half.h"
#include "graph/builder.h"
#include "quant/decode.h"

namespace onebit::gpu {

class RandomTensors {
 public:
  // Every bit pattern of codes occurs. Values are about `size` in magnitude.
  const Tensor& make(Type type, int rows, int columns, float size) {
    std::vector<uint8_t>& bytes = bytes_.emplace_back(tensor_bytes(type, rows, columns) + sizeof(uint32_t));
    for (size_t i = 0; i + 4 <= bytes.size(); i += 4) store_unaligned<uint32_t>(&bytes[i], random_());
    const TypeInfo& info = type_info(type);
    const size_t end = rows * row_bytes(type, columns);
    for (size_t i = 0; i < end; i += info.block_bytes) set_scale(info, &bytes[i], size);
    if (type == Type::kI2_S) store_unaligned(&bytes[end], size);
    return tensors_.emplace_back(Tensor{"random", {columns, rows}, {type, rows, columns, bytes.data()}});
  }

 private:
  void set_scale(const TypeInfo& info, uint8_t* block, float size) {
    const float value = size * (0.5F + static_cast<float>(random_() % 1000) / 1000) * (random_() % 2 == 0 ? 1 : -1);
    const auto set = [&](int at, float divisor) { store_unaligned(block + at, float_to_half(value / divisor)); };
    switch (info.type) {
      case Type::kF32: return store_unaligned(block, value);
      case Type::kBF16: return store_unaligned(block, float_to_bfloat(value));
      case Type::kQ8_0: return set(0, 64);
      case Type::kQ4_0:
      case Type::kQ5_0: return set(0, 8);
      case Type::kQ4_K:
      case Type::kQ5_K: return set(0, 400), set(2, 50);
      case Type::kQ6_K: return set(208, 1000);
      case Type::kPTQ1_0:
      case Type::kTQ1_0:
      case Type::kTQ2_0: return set(info.block_bytes - 2, 1);
      case Type::kI2_S: return;
      default: return set(0, 1);
    }
  }

  std::mt19937 random_{1};
  std::deque<std::vector<uint8_t>> bytes_;
  std::deque<Tensor> tensors_;
};

struct Shape {
  Type type = Type::kQ1_0;
  int width = 256;
  int inner = 512;
  int heads = 4;
  int kv_heads = 2;
  int head_size = 64;
  int vocabulary = 301;
  int layers = 2;
  bool extras = false;  // biases, sub-norms, relu^2 and values of another type, in place of the heads' norms
};

class RandomModel {
 public:
  explicit RandomModel(const Shape& shape) : shape_(shape) {
    RopeTable table{shape.extras ? RopeTable::Pairing::kAdjacent : RopeTable::Pairing::kHalves};
    for (int i = 0; i < shape.head_size / 2; ++i)
      table.frequencies.push_back(std::pow(1e4F, -2.0F * i / shape.head_size));
    rope_ = builder_.add_rope_table(table);
    const Tensor& embedding = tensors_.make(shape.type, shape.vocabulary, shape.width, 1);
    ValueId x = builder_.embed(embedding);
    for (int i = 0; i < shape.layers; ++i) x = layer(x, i + 1 == shape.layers);
    program_ = builder_.finish(builder_.linear(norm(x, shape.width), embedding, nullptr, 1 / std::sqrt(shape.width)));
  }

  const Program& program() const { return program_; }

 private:
  ValueId norm(ValueId in, int group) { return builder_.norm(in, tensors_.make(Type::kF32, 1, group, 1), 1e-6F); }
  ValueId sub_norm(ValueId in) { return shape_.extras ? norm(in, builder_.width(in)) : in; }

  ValueId linear(ValueId in, int rows, Type type) {
    const int columns = builder_.width(in);
    const Tensor* bias = shape_.extras ? &tensors_.make(Type::kF16, 1, rows, 0.1F) : nullptr;
    return builder_.linear(in, tensors_.make(type, rows, columns, 1 / std::sqrt(columns)), bias);
  }

  ValueId layer(ValueId x, bool last) {
    const Type type = shape_.type;
    const int size = shape_.head_size;
    ValueId in = norm(x, shape_.width);
    ValueId q = linear(in, shape_.heads * size, type);
    ValueId k = linear(in, shape_.kv_heads * size, type);
    const ValueId v = linear(in, shape_.kv_heads * size, shape_.extras ? Type::kQ8_0 : type);
    if (!shape_.extras) {
      q = norm(q, size);
      k = norm(k, size);
    }
    q = builder_.rope(q, rope_, size);
    k = builder_.rope(k, rope_, size);
    in = builder_.attention(q, k, v, size, 1 / std::sqrt(size));
    if (last) {
      in = builder_.select_rows(in);
      x = builder_.select_rows(x);
    }
    x = builder_.add(x, linear(sub_norm(in), shape_.width, type));
    in = norm(x, shape_.width);
    const ValueId gate = linear(in, shape_.inner, type);
    const ValueId up = linear(in, shape_.inner, type);
    in = builder_.gated(gate, up, shape_.extras ? Activation::kReluSquared : Activation::kSilu);
    return builder_.add(x, linear(sub_norm(in), shape_.width, type));
  }

  Shape shape_;
  RandomTensors tensors_;
  Builder builder_;
  RopeId rope_ = kNone;
  Program program_;
};

}  // namespace onebit::gpu
