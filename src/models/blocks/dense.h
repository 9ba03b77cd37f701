#pragma once

#include "models/blocks/layers.h"

namespace onebit::models {

// Layers with ordinary attention.
class Dense : public Layers {
 public:
  Dense(Reader& reader, Builder& builder,
        std::string_view epsilon_key = "attention.layer_norm_rms_epsilon");

  // Without a table, nothing is turned.
  void use_rope(RopeTable table);
  void use_rope(RopeTable::Pairing pairing);

  // Unless the file has a pattern, all layers slide but the last of each `period`; with 0, all do.
  void use_windows(int period, int default_window = 0);
  void
  use_window_rope();  // the sliding layers have their own base, and perhaps their own head size

  const int heads;
  float scale;  // of the scores
  float soft_cap = 0;

  // Of the current layer. One that has no attention has no heads.
  int kv_heads() const { return kv_heads_[index()]; }
  int head_size() const { return kind().head_size; }
  bool slides() const { return !slides_.empty() && slides_[index()] != 0; }

  struct Heads {
    ValueId queries, keys, values;
  };
  Heads project(ValueId x, int per_query = 1);  // from attn_qkv, or attn_q, attn_k and attn_v
  Heads norm_heads(Heads qkv);                  // attn_q_norm and attn_k_norm
  ValueId turn(ValueId x);                      // RoPE
  CacheId store(ValueId turned_keys, ValueId values);
  ValueId attend(const Heads& qkv);  // RoPE, then attention

 private:
  struct Kind {
    int head_size = 0;
    RopeId rope = kNone;
  };
  const Kind& kind() const { return slides() ? sliding_ : full_; }

  std::vector<int> kv_heads_;
  std::vector<int> slides_;
  int window_ = 0;
  int turned_ = 0;  // elements of a head in a full layer
  Kind full_;
  Kind sliding_;
};

}  // namespace onebit::models
