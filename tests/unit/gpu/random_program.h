#pragma once

// Builds a small program with random weights, whose ops are in the order that real models have.

#include <cmath>
#include <deque>

#include "gate/random_model.h"
#include "graph/builder.h"

namespace onebit::gpu {

// Owns random tensors, in which every bit pattern of codes occurs.
class RandomTensors {
 public:
  RandomTensors() { weights_.ternary = false; }

  // Its values are about `size` in magnitude.
  const Tensor& make(Type type, int rows, int columns, float size) {
    const float row_length = size * std::sqrt(static_cast<float>(columns));
    return tensors_.emplace_back(weights_.matrix("random", type, rows, columns, row_length));
  }

 private:
  gate::RandomWeights weights_;
  std::deque<Tensor> tensors_;
};

enum class Mixer { kAttention, kGatedAttention, kLatent, kDelta, kScan };

struct Shape {
  Type type = Type::kQ1_0;
  int width = 256;
  int inner = 512;
  int heads = 4;
  int kv_heads = 2;
  int head_size = 64;
  int vocabulary = 301;
  int layers = 2;
  // Biases, sub-norms, squared ReLU and values of another type, in place of the QK norms.
  bool extras = false;
  int rotation = 0;  // the block of a rotation before each matrix
  int window = 0;
  int experts = 0;  // every row takes all of them, so that a near tie cannot change its result
  std::vector<Mixer> mixers = {Mixer::kAttention};  // cycled through, layer by layer
};

class RandomProgram {
 public:
  explicit RandomProgram(const Shape& shape) : shape_(shape) {
    RopeTable table{shape.extras ? RopeTable::Pairing::kAdjacent : RopeTable::Pairing::kHalves};
    for (int i = 0; i < shape.head_size / 2; ++i)
      table.frequencies.push_back(std::pow(1e4F, -2.0F * i / shape.head_size));
    rope_ = builder_.add_rope_table(table);
    const Tensor& embedding = tensors_.make(shape.type, shape.vocabulary, shape.width, 1);
    ValueId x = builder_.embed(embedding);
    for (int i = 0; i < shape.layers; ++i)
      x = layer(x, shape.mixers[i % shape.mixers.size()], i + 1 == shape.layers);
    program_ = builder_.finish(builder_.linear(rotate(norm(x, shape.width)), embedding, nullptr,
                                               1 / std::sqrt(shape.width)));
  }

  const Program& program() const { return program_; }

 private:
  ValueId norm(ValueId in, int group) {
    return builder_.norm(in, tensors_.make(Type::kF32, 1, group, 1), 1e-6F);
  }
  ValueId sub_norm(ValueId in) { return shape_.extras ? norm(in, builder_.width(in)) : in; }

  ValueId linear(ValueId in, int rows, Type type) {
    const int columns = builder_.width(in);
    const Tensor* bias = shape_.extras ? &tensors_.make(Type::kF16, 1, rows, 0.1F) : nullptr;
    return builder_.linear(in, tensors_.make(type, rows, columns, 1 / std::sqrt(columns)), bias);
  }

  const Tensor& constant(int size, float least, float most) {
    std::vector<float> values(size);
    for (int i = 0; i < size; ++i)
      values[i] = least + (most - least) * static_cast<float>(i * 37 % 101) / 100;
    return builder_.constant(values);
  }

  ValueId rotate(ValueId in) {
    if (shape_.rotation == 0) return in;
    std::vector<float> signs(builder_.width(in));
    for (size_t i = 0; i < signs.size(); ++i) signs[i] = i * i % 7 < 2 ? -1 : 1;
    return builder_.rotate(in, &builder_.constant(signs), shape_.rotation);
  }

  ValueId attention(ValueId in, bool gated) {
    const int size = shape_.head_size;
    const ValueId both = linear(in, shape_.heads * size * (gated ? 2 : 1), shape_.type);
    ValueId k = linear(in, shape_.kv_heads * size, shape_.type);
    ValueId v = linear(in, shape_.kv_heads * size, shape_.extras ? Type::kQ8_0 : shape_.type);
    ValueId q = gated ? builder_.slice(both, 0, size, shape_.heads) : both;
    if (!shape_.extras) {
      q = norm(q, size);
      k = norm(k, size);
    }
    if (gated) v = norm(v, size);
    q = builder_.rope(q, rope_, size);
    const CacheId cache = builder_.cache(builder_.rope(k, rope_, size), v, size, shape_.window);
    const ValueId out = builder_.attend(q, cache, 1 / std::sqrt(size));
    return gated ? builder_.gated(builder_.slice(both, size, size, shape_.heads), out,
                                  Activation::kSigmoid)
                 : out;
  }

  ValueId latent_attention(ValueId in) {
    const auto per_head = [&](ValueId x, int rows) {
      const int columns = builder_.width(x) / shape_.heads;
      const Tensor& weight =
          tensors_.make(Type::kQ8_0, shape_.heads * rows, columns, 1 / std::sqrt(columns));
      return builder_.head_linear(x, weight, shape_.heads);
    };
    const ValueId q = per_head(linear(in, shape_.heads * 32, shape_.type), 576);
    const CacheId cache = builder_.latent_cache(linear(in, 576, shape_.type), 512);
    return per_head(builder_.attend(q, cache, 0.02F), shape_.head_size);
  }

  ValueId delta_net(ValueId normed, ValueId in) {
    const DeltaShape delta{2, 4, 128, 128, 1e-6F};
    const ValueId qkv = linear(in, 8 * 128, shape_.type);
    const ValueId gate = linear(in, 4 * 128, shape_.type);
    const Type type = shape_.rotation > 0 ? Type::kBF16 : shape_.type;
    const ValueId alpha = linear(normed, 4, type);
    const ValueId beta = linear(normed, 4, type);
    ValueId y = builder_.convolve(qkv, tensors_.make(Type::kF32, 8 * 128, 4, 0.5F), nullptr,
                                  Activation::kSilu);
    y = builder_.gated_delta(y, alpha, beta, constant(4, -0.3F, -0.01F), constant(4, -1, 1), delta);
    y = builder_.gated(gate, norm(y, 128), Activation::kSilu);
    std::vector<int> columns(4 * 128);
    for (int i = 0; i < 4 * 128; ++i) columns[i] = (i + 128) % (4 * 128);
    return shape_.rotation > 0 ? builder_.gather(y, kNone, columns) : y;
  }

  ValueId scan(ValueId in) {
    const ValueId y = builder_.convolve(linear(in, 256 + 48, shape_.type),
                                        tensors_.make(Type::kF32, 256 + 48, 3, 0.5F),
                                        &constant(256 + 48, -1, 1), Activation::kSilu);
    const ValueId step = linear(in, 4, shape_.type);
    const ValueId x = builder_.slice(y, 0, 256);
    const ValueId b = builder_.slice(y, 256, 24);
    const ValueId out =
        builder_.scan(x, step, b, builder_.slice(y, 280, 24), constant(4, -1, -0.1F), nullptr,
                      constant(4, 0.5F, 1), {4, 64, 1, 24});
    if (shape_.extras) return builder_.layer_norm(out, constant(256, 0.5F, 1), nullptr, 1e-5F);
    const ValueId gated = builder_.gated(linear(in, 256, shape_.type), out, Activation::kSilu);
    return builder_.affine(norm(gated, 128), &constant(256, 0.5F, 1), nullptr);
  }

  ValueId feed_forward(ValueId normed) {
    const Activation activation = shape_.extras ? Activation::kReluSquared : Activation::kSilu;
    if (shape_.experts == 0) {
      const ValueId in = rotate(normed);
      const ValueId gate = linear(in, shape_.inner, shape_.type);
      const ValueId inner = builder_.gated(gate, linear(in, shape_.inner, shape_.type), activation);
      return linear(rotate(sub_norm(inner)), shape_.width, shape_.type);
    }
    const auto stack = [&](int rows, int columns) {
      return &tensors_.make(shape_.type, shape_.experts * rows, columns, 1 / std::sqrt(columns));
    };
    const ValueId routes =
        builder_.route(linear(normed, shape_.experts, Type::kF32), {shape_.experts});
    const Tensor* gate = stack(shape_.inner, shape_.width);
    const Tensor* up = stack(shape_.inner, shape_.width);
    return builder_.experts(normed, routes, *gate, up, *stack(shape_.width, shape_.inner),
                            shape_.experts, activation);
  }

  ValueId layer(ValueId x, Mixer mixer, bool last) {
    const ValueId normed = norm(x, shape_.width);
    ValueId y = rotate(normed);
    switch (mixer) {
      case Mixer::kLatent: y = latent_attention(y); break;
      case Mixer::kDelta: y = delta_net(normed, y); break;
      case Mixer::kScan: y = scan(y); break;
      default: y = attention(y, mixer == Mixer::kGatedAttention);
    }
    if (last) {
      y = builder_.select_rows(y);
      x = builder_.select_rows(x);
    }
    x = builder_.add(x, linear(rotate(sub_norm(y)), shape_.width, shape_.type));
    return builder_.add(x, feed_forward(norm(x, shape_.width)));
  }

  Shape shape_;
  RandomTensors tensors_;
  Builder builder_;
  RopeId rope_ = kNone;
  Program program_;
};

}  // namespace onebit::gpu
