#pragma once

// The op program: a model's forward pass as a fixed list of coarse ops, built once at load. Only
// the numbers of rows (tokens) and sequences vary from step to step. Each op's comment defines its
// result; `r` indexes rows and `c` columns.

#include <memory>
#include <string>
#include <string_view>
#include <type_traits>
#include <variant>
#include <vector>

#include "formats/model_file.h"

namespace onebit {

// Indices into the lists of a Program.
using ValueId = int;
using WeightId = int;
using RopeId = int;
using CacheId = int;
using StateId = int;
constexpr int kNone = -1;

constexpr int kMaxExperts = 1024;
constexpr int kMaxExpertsUsed = 32;
constexpr int kMaxTaps = 8;  // the largest kernel size of a convolution

// The rows of an activation tensor: one for each token of the batch, or one for each token whose
// logits are wanted (perhaps none).
enum class Rows { kTokens, kOutputs };

// An activation tensor of floats, [rows, width]. Exactly one op writes it, unless it is an input.
struct Value {
  int width = 0;
  Rows rows = Rows::kTokens;
};

// RoPE rotates pair i of each head by the angle float(position) * frequencies[i], and multiplies it
// by `magnitude`. The rest of the head, past 2 * frequencies.size() elements, is copied.
struct RopeTable {
  // kAdjacent pairs elements 2i and 2i + 1. kHalves (NeoX) pairs i and i + frequencies.size().
  enum class Pairing { kAdjacent, kHalves };
  Pairing pairing = Pairing::kAdjacent;
  std::vector<float> frequencies;
  float magnitude = 1;
};

// One layer's keys and values, kept per token in pages. The back end chooses the layout within a
// page.
struct KvCache {
  int kv_heads = 0;
  int head_size = 0;
  // Sliding window: if not 0, a row sees only this many positions, its own included, and the pages
  // come from the window pool.
  int window = 0;
  // MLA: if not 0, only keys are kept, and a key's first `latent` elements are its value.
  int latent = 0;

  int value_size() const { return latent != 0 ? latent : head_size; }
};

// What a recurrent op keeps for each sequence: this many floats, in the order that the op states,
// zero at the start.
struct SlotState {
  int floats = 0;
};

// out[r] = table[the token, position or segment of row r]. A position past the table's end reads
// its last row.
struct Embed {
  enum class Index { kToken, kPosition, kSegment };
  WeightId table;
  ValueId out;
  Index index = Index::kToken;
};

// RMS norm of each run of `group` columns: x / sqrt(mean(x^2) + epsilon) * weight. `weight` has
// `group` elements, which all runs share.
struct Norm {
  ValueId in;
  WeightId weight;
  int group;
  float epsilon;
  ValueId out;
};

// (x - mean) / sqrt(variance + epsilon) * weight + bias over the whole row. `bias` may be kNone.
struct LayerNorm {
  ValueId in;
  WeightId weight;
  WeightId bias;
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

// One matmul for each head: the h-th part of the output is the h-th part of the input times the
// h-th part of the weight's rows.
struct HeadLinear {
  ValueId in;
  WeightId weight;
  int heads;
  ValueId out;
};

enum class Activation {
  kSilu,
  kReluSquared,
  kGelu /* by erf */,
  kGeluTanh,
  kSigmoid,
  kTanh,
  kRelu,
  kIdentity
};

// out = activation(gate) * up, of equal widths
struct GatedActivation {
  ValueId gate;
  ValueId up;
  Activation activation;
  ValueId out;
};

// out = out_scale * activation(in_scale * in). kIdentity gives a plain scale, and kTanh a soft cap.
struct Activate {
  ValueId in;
  Activation activation;
  float in_scale;
  float out_scale;
  ValueId out;
};

// out[c] = in[c] * weight[c] + bias[c]. `weight` and `bias` may each be kNone.
struct Affine {
  ValueId in;
  WeightId weight;
  WeightId bias;
  ValueId out;
};

struct Add {
  ValueId a;
  ValueId b;
  ValueId out;
};

// out[c] = concat(a, b)[columns[c]], for slices, joins, repeats and reorderings. `b` may be kNone.
// `columns` is a constant tensor of whole numbers.
struct Gather {
  ValueId a;
  ValueId b;
  WeightId columns;
  ValueId out;
};

// out = H(signs * in), or signs * H(in) if `inverse`. H is the normalised Sylvester-Hadamard
// transform of each run of `block` columns, a power of two. `signs` may be kNone.
struct Rotate {
  ValueId in;
  WeightId signs;
  int block;
  bool inverse;
  ValueId out;
};

struct Rope {
  ValueId in;
  RopeId table;
  int head_size;
  ValueId out;
};

// Stores each row's keys and values at its position in its sequence. `values` is kNone for a latent
// (MLA) cache.
struct CacheWrite {
  ValueId keys;
  ValueId values;
  CacheId cache;
};

// softmax(scale * q . k) x v over the positions of the row's sequence up to and including its own.
// Query head h reads key head h / (heads / kv_heads). Several layers may read one cache.
struct Attention {
  ValueId queries;
  CacheId cache;
  int heads;
  float scale;
  ValueId out;         // of width heads * the cache's value_size()
  float soft_cap = 0;  // if not 0, each scaled score s becomes soft_cap * tanh(s / soft_cap)
  // If false, a row also sees its sequence's later rows in the batch. Never false with a window.
  bool causal = true;
};

// How the MoE router chooses a row's experts. Scores are the softmax or the sigmoids of the logits.
// The `used` experts with the greatest score + bias are chosen, the lowest id of equals first, and
// weighted by their score alone.
struct Routing {
  enum class Scoring { kSoftmax, kSigmoid };
  int used = 1;
  Scoring scoring = Scoring::kSoftmax;
  bool normalise = true;  // divides the chosen weights by max(their sum, 2^-14)
  float scale = 1;        // multiplies the chosen weights, after any normalising
  // With several groups of experts, only those of the best `groups_used` can be chosen. A group is
  // ranked by the sum of its `group_merit` greatest values of score + bias.
  int groups = 1;
  int groups_used = 1;
  int group_merit = 2;
};

// The MoE router: out[r] = the ids of the chosen experts, best first, then their weights. The ids
// are always valid; NaN or infinite logits give weights that are not finite. `expert_scales` has a
// factor for each expert's weight. It and `bias` may be kNone.
struct Route {
  ValueId logits;
  WeightId bias;
  WeightId expert_scales;
  Routing routing;
  ValueId out;
};

// The MoE feed-forward. `routes` is a Route's output. out = the sum over the row's chosen experts
// e, in order, of weight * down[e](activation(gate[e] x in) * (up[e] x in)). Each matrix holds the
// experts' rows one expert after another. If `up` is kNone, each expert's rows of `gate` are those
// of its gate and then those of its up. A route to an id of `experts` or more adds nothing.
struct Experts {
  ValueId in;
  ValueId routes;
  WeightId gate;
  WeightId up;
  WeightId down;
  int experts;
  Activation activation;
  ValueId out;
};

// Causal depthwise convolution:
// out[t][c] = activation(bias[c] + sum over i of weight[c][i] * in[t - (taps - 1) + i][c]). `bias`
// may be kNone. State: the last inputs, [taps - 1][channels], oldest first.
struct Convolve {
  ValueId in;
  WeightId weight;
  WeightId bias;
  int taps;
  Activation activation;
  StateId state;
  ValueId out;
};

struct DeltaShape {
  int key_heads = 0;
  int value_heads = 0;  // value head h uses key head h % key_heads
  int key_size = 0;
  int value_size = 0;
  float epsilon = 0;  // q and k are divided by sqrt(their sum of squares + epsilon)
};

// The gated delta rule (Gated DeltaNet). `qkv` holds all queries, then all keys, then all values.
// For each value head, with g = decay * softplus(alpha + alpha_bias):
//   S = exp(g) S;  S += k (sigmoid(beta) (v - S^T k))^T;  out = S^T q / sqrt(key_size)
// State: S as [value_heads][key_size][value_size].
struct GatedDelta {
  ValueId qkv;
  ValueId alpha;
  ValueId beta;
  WeightId decay;
  WeightId alpha_bias;
  DeltaShape shape;
  StateId state;
  ValueId out;
};

// Mamba has a head for each channel and a decay for each element of its state; Mamba 2 has one
// decay for each head.
struct ScanShape {
  int heads = 0;
  int head_size = 0;
  int groups = 1;  // head h uses the b and c of group h / (heads / groups)
  int state_size = 0;
  float min_step = 0;
};

// Mamba's selective scan. For each head, with d = max(softplus(step + step_bias), min_step):
//   S[n][i] = exp(d decay[n]) S[n][i] + d b[n] x[i]
//   out[i] = (sum over n of c[n] S[n][i]) + skip x[i]
// `decay` is [heads][1 or state_size], and `step_bias` may be kNone.
// State: S as [heads][state_size][head_size].
struct Scan {
  ValueId x;
  ValueId step;
  ValueId b;
  ValueId c;
  WeightId decay;
  WeightId step_bias;
  WeightId skip;
  ScanShape shape;
  StateId state;
  ValueId out;
};

// out[i] = in[Batch::output_rows[i]]
struct SelectRows {
  ValueId in;
  ValueId out;
};

using Op = std::variant<Embed, Norm, Linear, GatedActivation, Add, Rope, CacheWrite, Attention,
                        SelectRows, LayerNorm, HeadLinear, Activate, Affine, Gather, Rotate, Route,
                        Experts, Convolve, GatedDelta, Scan>;

struct Node {
  Op op;
  int layer = kNone;  // for messages
};

// A value that the caller supplies or reads back, besides the token ids and the logits.
struct Port {
  std::string name;
  ValueId value = kNone;
};

struct Program {
  std::vector<Node> nodes;  // in the order of execution
  std::vector<Value> values;
  // Each tensor appears once, and lives in `owned` or in a ModelFile that outlives the program.
  std::vector<const Tensor*> weights;
  std::vector<RopeTable> ropes;
  std::vector<KvCache> caches;
  std::vector<SlotState> states;
  std::vector<std::shared_ptr<const Tensor>> owned;  // constants, and views of the file's tensors
  // [outputs, vocabulary], or hidden states if the model was built for embeddings.
  ValueId logits = kNone;
  std::vector<Port> inputs;   // in the order of Batch::inputs
  std::vector<Port> outputs;  // in the order of StepResult::outputs

  // A model's own draft head (MTP) is the nodes from this index on; kNone if it has none. They run
  // in place of the others when Batch::drafting, and share weights, caches and states with them,
  // but no values, inputs or outputs. A vision model with no draft head has a copy of itself here,
  // without the ops for images, for decoding text (see models/vision/image_input.h).
  int draft_start = kNone;
  ValueId draft_logits = kNone;
};

std::string_view op_name(const Op& op);
std::vector<ValueId> op_inputs(const Op& op);
ValueId op_output(const Op& op);  // kNone for CacheWrite
// The embedding table, the norm's weight or the first matrix; otherwise kNone.
WeightId op_main_weight(const Op& op);

// A matrix that an op multiplies by. Its rows form `parts` equal runs, such as experts or heads,
// that are multiplied separately.
struct MatrixUse {
  WeightId weight;
  int parts;
};
std::vector<MatrixUse> op_matrices(const Op& op);
// The op's small weights, such as biases, which back ends decode to floats at load.
std::vector<WeightId> op_vectors(const Op& op);

// For each value, how many ops read it. The logits and each output count as read once more.
std::vector<int> count_readers(const Program& program);

// Returns the program with only the nodes and logits of its main part or, if `drafting`, of its
// draft head (MTP).
Program part_of(const Program& program, bool drafting);

int widest_window(const Program& program);  // the widest sliding window in tokens, or 0 if none
bool is_causal(const Program& program);

// The bytes of the weights that decoding one token reads, at their size in the file. A table that
// is only looked up does not count.
size_t weight_bytes_per_token(const Program& program);

// For a visitor's case that several ops share. Unlike `auto`, it does not swallow a new op.
template <class T, class... Ops>
concept OneOf = (std::is_same_v<T, Ops> || ...);

// For std::visit with one lambda per op.
template <class... Cases>
struct Overloaded : Cases... {
  using Cases::operator()...;
};
template <class... Cases>
Overloaded(Cases...) -> Overloaded<Cases...>;

}  // namespace onebit
