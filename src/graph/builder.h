#pragma once

// The interface through which a model family writes its forward pass as a Program.

#include <map>

#include "graph/program.h"

namespace onebit {

// Appends ops to a program. Weights are checked against the widths of the values that they meet, so
// a damaged file stops here and kernels need no checks.
class Builder {
 public:
  void set_layer(int layer) { layer_ = layer; }
  int width(ValueId value) const { return program_.values[value].width; }

  RopeId add_rope_table(RopeTable table);

  // A tensor of floats that the program owns, [rows, values.size() / rows].
  const Tensor& constant(std::vector<float> values, int rows = 1);
  // A view of some rows of a tensor, which are not copied.
  const Tensor& rows_of(const Tensor& tensor, int64_t first, int64_t count);

  // Named inputs and outputs. An input has a row for every token.
  ValueId input(std::string name, int width);
  void output(std::string name, ValueId value);

  ValueId embed(const Tensor& table, Embed::Index index = Embed::Index::kToken);
  // RMS norm of each run of columns that is as long as `weight`.
  ValueId norm(ValueId in, const Tensor& weight, float epsilon);
  ValueId linear(ValueId in, const Tensor& weight, const Tensor* bias = nullptr, float scale = 1);
  ValueId gated(ValueId gate, ValueId up, Activation activation);
  ValueId add(ValueId a, ValueId b);
  ValueId rope(ValueId in, RopeId table, int head_size);
  ValueId select_rows(ValueId in);

  ValueId layer_norm(ValueId in, const Tensor& weight, const Tensor* bias, float epsilon);
  ValueId head_linear(ValueId in, const Tensor& weight, int heads);
  ValueId activate(ValueId in, Activation activation, float in_scale = 1, float out_scale = 1);
  ValueId scale(ValueId in, float factor);  // returns `in` itself if `factor` is 1
  ValueId soft_cap(ValueId in, float cap);  // cap * tanh(in / cap), or `in` itself if `cap` is 0
  ValueId multiply(ValueId a, ValueId b) { return gated(a, b, Activation::kIdentity); }
  ValueId affine(ValueId in, const Tensor* weight, const Tensor* bias);
  ValueId rotate(ValueId in, const Tensor* signs, int block, bool inverse = false);

  // gather(), slice(), join() and spread() each rearrange columns with one Gather op. With `heads`,
  // they act within each of that many equal parts of a row.
  ValueId gather(ValueId a, ValueId b, const std::vector<int>& columns);
  ValueId slice(ValueId in, int first, int count, int heads = 1);
  ValueId join(ValueId a, ValueId b, int heads = 1);
  ValueId spread(ValueId in, int times);  // repeats each column

  ValueId route(ValueId logits, const Routing& routing, const Tensor* bias = nullptr,
                const Tensor* expert_scales = nullptr);
  ValueId experts(ValueId in, ValueId routes, const Tensor& gate, const Tensor* up,
                  const Tensor& down, int count, Activation activation);

  // The recurrent ops. Each declares its state, and needs a row for every token. A convolution's
  // weight has a row of taps for each channel.
  ValueId convolve(ValueId in, const Tensor& weight, const Tensor* bias, Activation activation);
  ValueId gated_delta(ValueId qkv, ValueId alpha, ValueId beta, const Tensor& decay,
                      const Tensor& alpha_bias, const DeltaShape& shape);
  ValueId scan(ValueId x, ValueId step, ValueId b, ValueId c, const Tensor& decay,
               const Tensor* step_bias, const Tensor& skip, const ScanShape& shape);

  // cache() and latent_cache() declare a KV cache and write to it. A latent (MLA) cache has one
  // head.
  CacheId cache(ValueId keys, ValueId values, int head_size, int window = 0);
  CacheId latent_cache(ValueId keys, int value_size);
  // Writes to a KV cache that is already declared, as the draft head (MTP) does.
  void rewrite_cache(CacheId cache, ValueId keys, ValueId values);
  ValueId attend(ValueId queries, CacheId cache, float scale, float soft_cap = 0,
                 bool causal = true);

  ValueId attention(ValueId queries, ValueId keys, ValueId values, int head_size, float scale) {
    return attend(queries, cache(keys, values, head_size), scale);
  }

  // The previous token's row of `in`, or zeros at a sequence's start. The row is carried in the
  // recurrent state `state`, which is declared if it is kNone. Passing a state from an earlier call
  // reads the row that was last stored there, and then overwrites it with `in`.
  ValueId previous(ValueId in, StateId& state);

  // Ends the main part of the program, whose result is `logits`. The ops that follow are the draft
  // head (MTP), whose logits go to finish().
  void begin_draft(ValueId logits);

  Program finish(ValueId logits);

 private:
  ValueId new_value(int width, Rows rows);
  ValueId new_value_like(ValueId other);
  WeightId weight_id(const Tensor& tensor);
  WeightId vector_id(const Tensor* tensor, int64_t size);  // kNone for null
  StateId new_state(int64_t floats, std::initializer_list<ValueId> inputs, std::string_view op);
  void require_shape(bool holds, std::string_view op, std::initializer_list<ValueId> inputs) const;
  void require_alike(ValueId a, ValueId b, std::string_view op) const;
  ValueId emit(const Op& op);

  Program program_;
  std::map<std::pair<int, std::vector<float>>, const Tensor*> constants_;  // by rows and values
  int layer_ = kNone;
};

}  // namespace onebit
