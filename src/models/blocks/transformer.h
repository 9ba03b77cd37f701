#pragma once

// Adds multi-head attention, with RoPE and sliding windows, to the building blocks of Layers.

#include <vector>

#include "models/blocks/layers.h"

namespace onebit::models {

class Transformer : public Layers {
 public:
  Transformer(Reader& reader, Builder& builder,
              std::string_view epsilon_key = "attention.layer_norm_rms_epsilon");

  // Sets the RoPE of all layers, from a table or from the file's keys. Without a call, attention
  // has no RoPE.
  void use_rope(RopeTable table);
  void use_rope(RopeTable::Pairing pairing);

  // Turns on the file's sliding window. Unless the file has a pattern, it applies to all layers but
  // the last of each `period`, or to every layer if `period` is 0.
  void use_windows(int period, int default_window = 0);
  // Reads the separate RoPE base and head size of the sliding-window layers.
  void use_window_rope();

  const int heads;
  float scale;         // multiplies the attention scores
  float soft_cap = 0;  // the soft cap of the attention scores; 0 for none

  // The current layer's attention. A layer without attention has 0 KV heads.
  int kv_heads() const { return kv_heads_[index()]; }
  int head_size() const { return kind().head_size; }
  bool slides() const { return !slides_.empty() && slides_[index()] != 0; }

  struct Heads {
    ValueId queries, keys, values;
  };
  // Projects `x` to Q, K and V by attn_qkv, or by attn_q, attn_k and attn_v. `per_query` is 2 if
  // each query head is followed by a gate of its size.
  Heads project(ValueId x, int per_query = 1);
  Heads norm_heads(Heads qkv);  // applies attn_q_norm and attn_k_norm
  ValueId rope(ValueId x);
  CacheId store(ValueId roped_keys, ValueId values);  // writes the KV cache
  ValueId attend(const Heads& qkv);                   // RoPE, the KV cache write, then attention

 private:
  struct Kind {
    int head_size = 0;
    RopeId rope = kNone;
  };
  const Kind& kind() const { return slides() ? sliding_ : full_; }

  std::vector<int> kv_heads_;
  std::vector<int> slides_;
  int window_ = 0;
  int rope_dim_ = 0;  // how many elements of a head RoPE rotates in a full-attention layer
  Kind full_;
  Kind sliding_;
};

}  // namespace onebit::models
