#include "models/blocks/transformer.h"

#include <cmath>

#include "models/blocks/rope.h"

namespace onebit::models {
namespace {

int read_head_size(Reader& model, const std::string& suffix, int fallback) {
  const int size = model.count("attention.key_length" + suffix, 1024, fallback);
  if (model.count("attention.value_length" + suffix, 1024, size) != size) {
    model.refuse("attention.value_length" + suffix, "values of another size than the keys");
  }
  return size;
}

}  // namespace

Transformer::Transformer(Reader& reader, Builder& builder, std::string_view epsilon_key)
    : Layers(reader, builder, epsilon_key),
      heads(model.count("attention.head_count", 1024)),
      kv_heads_(model.counts("attention.head_count_kv", count, heads, heads)),
      full_{read_head_size(model, "", hidden / heads)},
      sliding_(full_) {
  const double stated = model.real("attention.scale").value_or(0);
  scale = static_cast<float>(stated > 0 ? stated : 1 / std::sqrt(full_.head_size));
}

void Transformer::use_rope(RopeTable table) {
  rope_dim_ = 2 * static_cast<int>(table.frequencies.size());
  full_.rope = sliding_.rope = graph.add_rope_table(std::move(table));
}

void Transformer::use_rope(RopeTable::Pairing pairing) {
  use_rope(read_rope(model, full_.head_size, pairing));
}

void Transformer::use_windows(int period, int default_window) {
  constexpr std::string_view kWindow = "attention.sliding_window";
  constexpr std::string_view kPattern = "attention.sliding_window_pattern";
  const int window = model.has(kWindow) ? model.count_or_zero(kWindow, 1 << 30) : default_window;
  std::optional<std::vector<int>> pattern = model.list(kPattern, count, 1);
  if (!pattern) {
    if (model.has(kPattern)) period = model.count_or_zero(kPattern, 1024);
    pattern.emplace();
    for (int i = 0; i < count; ++i)
      pattern->push_back(period == 0 || (i + 1) % period != 0 ? 1 : 0);
  }
  if (window != 0) slides_ = std::move(*pattern);
  // A window as long as the context is full attention, and needs no sliding-window KV pages.
  window_ = window < std::max(model.context(), model.count("context_length", 1 << 30)) ? window : 0;
}

void Transformer::use_window_rope() {
  sliding_.head_size = read_head_size(model, "_swa", full_.head_size);
  const int dimensions = std::min(rope_dim_, sliding_.head_size);
  sliding_.rope = graph.add_rope_table(read_window_rope(model, sliding_.head_size, dimensions));
}

Transformer::Heads Transformer::project(ValueId x, int per_query) {
  const int queries = heads * head_size() * per_query;
  const int keys = kv_heads() * head_size();
  if (keys == 0) model.refuse("attention.head_count_kv", "a layer with no attention");
  if (!has("attn_qkv.weight")) {
    return {linear(x, "attn_q", queries), linear(x, "attn_k", keys), linear(x, "attn_v", keys)};
  }
  const std::vector<ValueId> parts =
      split(x, "attn_qkv", {queries, keys, keys}, 1, {"attn_q", "attn_k", "attn_v"});
  return {parts[0], parts[1], parts[2]};
}

Transformer::Heads Transformer::norm_heads(Heads qkv) {
  return {norm(qkv.queries, "attn_q_norm", head_size()), norm(qkv.keys, "attn_k_norm", head_size()),
          qkv.values};
}

ValueId Transformer::rope(ValueId x) {
  return kind().rope == kNone ? x : graph.rope(x, kind().rope, head_size());
}

CacheId Transformer::store(ValueId roped_keys, ValueId values) {
  return graph.cache(roped_keys, values, head_size(), slides() ? window_ : 0);
}

ValueId Transformer::attend(const Heads& qkv) {
  const ValueId queries = rope(qkv.queries);
  return graph.attend(queries, store(rope(qkv.keys), qkv.values), scale, soft_cap);
}

}  // namespace onebit::models
