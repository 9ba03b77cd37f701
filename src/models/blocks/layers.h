#pragma once

// The building blocks of every family's graph: norms, matmuls, feed-forward blocks and the stack of
// layers.

#include <functional>
#include <string>
#include <vector>

#include "models/blocks/reader.h"
#include "models/family.h"

namespace onebit::models {

constexpr int kMaxWidth = 1 << 20;

// Adds ops to `graph` with weights from `model`. Unless a method says otherwise, it takes a
// tensor's name without ".weight" and without the current layer's "blk.N.".
class Layers {
 public:
  Layers(Reader& reader, Builder& builder,
         std::string_view epsilon_key = "attention.layer_norm_rms_epsilon");

  Reader& model;
  Builder& graph;
  const int hidden;
  const int count;  // the number of layers, without the blocks for multi-token prediction
  const float epsilon;

  int index() const { return index_; }
  // Calls `emit_layer` once for each layer, with that layer as the current one.
  void each(const std::function<void()>& emit_layer);
  // Makes the first multi-token prediction block the current layer. It has the last layer's sizes.
  void enter_mtp_block();
  void leave();  // leaves the current layer, so that names get no prefix
  // Replaces the "blk.N." prefix of tensor names until the next layer starts.
  void use_prefix(std::string prefix) { prefix_ = std::move(prefix); }

  // Tensor lookups, by a name that includes ".weight" or ".bias". ignore() accepts as unused all of
  // the layer's tensors whose names begin with `start`.
  bool has(std::string_view name) const;
  const Tensor& tensor(std::string_view name, const std::vector<int64_t>& shape);
  const Tensor* optional(std::string_view name, const std::vector<int64_t>& shape);
  void ignore(std::string_view start);

  ValueId embed(std::string_view name = "token_embd", int width = 0);
  // RMS norm over each run of `group` elements, or over the whole row if `group` is 0.
  ValueId norm(ValueId x, std::string_view name, int group = 0);
  // RMS norm with `factor` in place of a learned weight.
  ValueId weightless_norm(ValueId x, int group, float factor = 1);

  // A matmul, with the matrix's input norm, Hadamard rotation, scale and bias where the file has
  // them. `factor` multiplies the result.
  ValueId linear(ValueId x, std::string_view name, int rows, float factor = 1);
  // Like linear(), for a fused matrix. Returns one result for each part; part i has rows[i] rows.
  // `part_names` are the parts' names in files that do not fuse them, as a LoRA adapter may not.
  std::vector<ValueId> split(ValueId x, std::string_view name, const std::vector<int>& rows,
                             float factor = 1,
                             const std::vector<std::string_view>& part_names = {});

  // gate() is activation(ffn_gate x) * ffn_up x, and feed_forward() applies ffn_down to that.
  // `suffix` ends the tensors' names, and a `width` of 0 means the layer's feed_forward_length. The
  // key hidden_activation overrides `activation`.
  ValueId gate(ValueId x, Activation activation, int width = 0, std::string_view suffix = "");
  ValueId feed_forward(ValueId x, Activation activation = Activation::kSilu, float factor = 1);
  int feed_forward_width();

  // In the last layer, drops the rows whose logits are not wanted: after its attention or recurrent
  // block, no row affects another. It keeps all rows in other layers, and in a program that
  // includes a multi-token prediction block.
  ValueId keep_output_rows(ValueId x);

  // The result of a token mixer (attention or a recurrent block), and the matrix that takes it back
  // to the residual stream.
  struct Mixed {
    Mixed(ValueId result, std::string_view matrix = "attn_output")
        : value(result), output(matrix) {}
    ValueId value;
    std::string_view output;
  };
  struct Stack {
    std::function<Mixed(ValueId)> mixer;
    std::function<ValueId(ValueId)> feed_forward;  // empty if the layers have no feed-forward block
    std::string_view second_norm = "ffn_norm";
    std::string_view last_norm = "output_norm";
    float embedding_scale = 1;
    float mixer_scale = 1;
  };
  // Builds a pre-norm decoder: the embedding, the layers and the last norm. Each layer computes
  //   x += output(mixer(attn_norm(x)));  x += feed_forward(second_norm(x))
  Body stack(const Stack& blocks);
  // Builds the embedding and the layers of a decoder in which each layer is one block after
  // attn_norm: `feed_forward` where `widths` is not 0, and else `mixer`. Returns the residual
  // stream.
  ValueId single_block_layers(const std::vector<int>& widths,
                              const std::function<Mixed(ValueId)>& mixer,
                              const std::function<ValueId(ValueId)>& feed_forward);
  // Pairs the final hidden states with the LM head: output.weight, or else the tied embedding.
  Body with_head(ValueId hidden_states);

 private:
  int index_ = kNone;
  std::string prefix_;
};

// Multiplies hidden states by the LM head of `body`, with its logit scale but not its soft cap.
ValueId lm_head(Reader& model, Builder& graph, ValueId x, const Body& body);

}  // namespace onebit::models
