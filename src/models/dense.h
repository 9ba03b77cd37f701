#pragma once

#include <functional>

#include "models/families.h"

namespace onebit::models {

// The blocks that pre-norm transformers share. Tensor names are relative to the current layer.
class Dense {
 public:
  Dense(Reader& model, Builder& graph, RopeTable::Pairing pairing);

  using Block = std::function<ValueId(ValueId)>;

  // The embedding; for each layer x += attn_output(attention(attn_norm(x))), then
  // x += ffn_down(feed_forward(ffn_norm(x))); then the final norm.
  Body stack(const Block& attention, const Block& feed_forward);

  ValueId norm(ValueId x, std::string_view name);
  ValueId head_norm(ValueId x, std::string_view name);
  ValueId linear(ValueId x, std::string_view name, int rows);  // with its bias and scale, where the file has them

  struct Heads {
    ValueId queries, keys, values;
  };
  Heads project(ValueId x);
  ValueId attend(const Heads& heads);              // RoPE, then attention
  ValueId gate(ValueId x, Activation activation);  // unless the file names another

 private:
  std::string full_name(std::string_view name, std::string_view part) const;

  Reader& model_;
  Builder& graph_;
  const int hidden_;
  const int heads_;
  const int kv_heads_;
  const int head_size_;
  const float epsilon_;
  const RopeId rope_;
  int layer_ = kNone;
};

}  // namespace onebit::models
