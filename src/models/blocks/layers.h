#pragma once

#include <functional>

#include "models/families.h"

namespace onebit::models {

constexpr int kMaxWidth = 1 << 20;

// What every family is made of. Tensors are named without ".weight", and relative to the current
// layer.
class Layers {
 public:
  Layers(Reader& reader, Builder& builder,
         std::string_view epsilon_key = "attention.layer_norm_rms_epsilon");

  Reader& model;
  Builder& graph;
  const int hidden;
  const int count;  // without the blocks for multi-token prediction
  const float epsilon;

  int index() const { return index_; }
  void each(const std::function<void()>& emit_layer);
  void enter_predictor();  // the first block for multi-token prediction, which has the last layer's
                           // sizes
  void leave();
  void borrow(std::string prefix) {
    prefix_ = std::move(prefix);
  }  // looks for tensors there until the next layer

  // These three take the whole name.
  bool has(std::string_view name) const;
  const Tensor& tensor(std::string_view name, const std::vector<int64_t>& shape);
  const Tensor* optional(std::string_view name, const std::vector<int64_t>& shape);
  void ignore(std::string_view start);

  ValueId embed(std::string_view name = "token_embd", int width = 0);
  ValueId norm(ValueId x, std::string_view name, int group = 0);  // by default over the whole row
  ValueId plain_norm(ValueId x, int group, float factor = 1);     // with no weight

  // With the matrix's bias, scale and rotation, where the file has them. `factor` multiplies the
  // result.
  ValueId linear(ValueId x, std::string_view name, int rows, float factor = 1);
  // The same for a matrix that holds several, one after another.
  std::vector<ValueId> split(ValueId x, std::string_view name, const std::vector<int>& rows,
                             float factor = 1);

  // activation(ffn_gate x) * ffn_up x, and ffn_down of that. `suffix` ends the three names; a
  // `width` of 0 is the layer's feed_forward_length. A file may name another activation.
  ValueId gate(ValueId x, Activation activation, int width = 0, std::string_view suffix = "");
  ValueId feed_forward(ValueId x, Activation activation = Activation::kSilu, float factor = 1);
  int feed_forward_width();

  // After the last layer's mixer no row matters to another, so only those whose logits are wanted
  // go on. A drafting head needs them all.
  ValueId prune(ValueId x);

  // A mixer's result, and the matrix that takes it back to the residual stream.
  struct Mixed {
    Mixed(ValueId result, std::string_view matrix = "attn_output")
        : value(result), output(matrix) {}
    ValueId value;
    std::string_view output;
  };
  struct Stack {
    std::function<Mixed(ValueId)> mixer;
    std::function<ValueId(ValueId)> feed_forward;  // may be empty
    std::string_view second_norm = "ffn_norm";
    std::string_view last_norm = "output_norm";
    float embedding_scale = 1;
    float mixer_scale = 1;
  };
  // The embedding; for each layer x += output(mixer(attn_norm(x))), then x +=
  // feed_forward(second_norm(x)); then the last norm.
  Body stack(const Stack& blocks);
  Body with_head(ValueId hidden_states);

 private:
  int index_ = kNone;
  std::string prefix_;
};

}  // namespace onebit::models
