#pragma once

// A model is a fixed list of coarse ops, built once at load. Only the numbers of rows and sequences vary by step.

#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "formats/model_file.h"

namespace onebit {

// Indices into the lists of a Program.
using ValueId = int;
using WeightId = int;
using RopeId = int;
using CacheId = int;
constexpr int kNone = -1;

// A value has one row for each token of the batch, or one for each token whose logits are wanted (perhaps none).
enum class Rows { kTokens, kOutputs };

// Floats, [rows, width]. Exactly one op writes each value.
struct Value {
  int width = 0;
  Rows rows = Rows::kTokens;
};

// Pair i of each head turns by the angle float(position) * frequencies[i], and is then multiplied by `magnitude`.
// The rest of the head, past 2 * frequencies.size() elements, is copied.
struct RopeTable {
  enum class Pairing { kAdjacent /* 2i, 2i + 1 */, kHalves /* i, i + frequencies.size() */ };
  Pairing pairing = Pairing::kAdjacent;
  std::vector<float> frequencies;
  float magnitude = 1;
};

// One layer's keys and values, kept per token in pages. The back end chooses the layout within a page.
struct PagedCache {
  int kv_heads = 0;
  int head_size = 0;
};

// out[r] = table[token of row r]
struct Embed {
  WeightId table;
  ValueId out;
};

// RMS norm of each run of `group` columns: x / sqrt(mean(x^2) + epsilon) * weight[group].
struct Norm {
  ValueId in;
  WeightId weight;
  int group;
  float epsilon;
  ValueId out;
};

// out = scale * (in x weight^T) + bias. `bias` may be kNone.
struct Linear {
  ValueId in;
  WeightId weight;
  WeightId bias;
  float scale;
  ValueId out;
};

enum class Activation { kSilu, kReluSquared };

// out = activation(gate) * up
struct GatedActivation {
  ValueId gate;
  ValueId up;
  Activation activation;
  ValueId out;
};

struct Add {
  ValueId a;
  ValueId b;
  ValueId out;
};

struct Rope {
  ValueId in;
  RopeId table;
  int head_size;
  ValueId out;
};

// Stores each row's keys and values at its position in its sequence.
struct CacheWrite {
  ValueId keys;
  ValueId values;
  CacheId cache;
};

// softmax(scale * q . k) x v over the positions of the row's sequence up to and including its own.
// Query head h reads key head h / (heads / kv_heads).
struct Attention {
  ValueId queries;
  CacheId cache;
  int heads;
  float scale;
  ValueId out;
};

// out[i] = in[Batch::output_rows[i]]
struct SelectRows {
  ValueId in;
  ValueId out;
};

using Op = std::variant<Embed, Norm, Linear, GatedActivation, Add, Rope, CacheWrite, Attention, SelectRows>;

struct Node {
  Op op;
  int layer = kNone;  // for messages
};

struct Program {
  std::vector<Node> nodes;  // in the order of execution
  std::vector<Value> values;
  std::vector<const Tensor*> weights;  // each once, borrowed from a ModelFile that outlives all users of the program
  std::vector<RopeTable> ropes;
  std::vector<PagedCache> caches;
  ValueId logits = kNone;  // the result: [outputs, vocabulary], or hidden states if the model was built for those
};

std::string_view op_name(const Op& op);
std::vector<ValueId> op_inputs(const Op& op);
ValueId op_output(const Op& op);        // kNone for CacheWrite
WeightId op_main_weight(const Op& op);  // the table, the norm's weight or the matrix; otherwise kNone

// For each value, how many ops read it. The logits count as read once more.
std::vector<int> count_readers(const Program& program);

// For std::visit with one lambda per op.
template <class... Cases>
struct Overloaded : Cases... {
  using Cases::operator()...;
};
template <class... Cases>
Overloaded(Cases...) -> Overloaded<Cases...>;

}  // namespace onebit
