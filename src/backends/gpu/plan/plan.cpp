#include "backends/gpu/plan/plan.h"

#include <algorithm>
#include <map>

#include "backends/gpu/args/attention.h"
#include "backends/gpu/args/matmul.h"
#include "backends/gpu/args/recurrent.h"
#include "quant/decode.h"

namespace onebit::gpu {
namespace {

// Fuses ops into stages by following the dataflow, so their order in the program does not matter. A
// stage takes the position of one of its ops, chosen so that its inputs exist by then and its
// outputs are ready for their readers.
class Planner {
 public:
  explicit Planner(const Program& program)
      : program_(program),
        readers_(program.values.size()),
        writers_(program.values.size(), program.nodes.size()),
        absorbed_(program.nodes.size()) {
    for (size_t i = 0; i < program.nodes.size(); ++i) {
      if (const ValueId out = op_output(program.nodes[i].op); out != kNone) writers_[out] = i;
      for (const ValueId in : op_inputs(program.nodes[i].op)) readers_[in].push_back(i);
    }
    readers_[program.logits].push_back(program.nodes.size());
    for (const Port& output : program.outputs)
      readers_[output.value].push_back(program.nodes.size());
  }

  std::vector<Stage> plan() {
    each<CacheWrite>(&Planner::plan_attention);
    each<GatedDelta>(&Planner::plan_delta_net);
    each<Scan>(&Planner::plan_scan);
    each<Experts>(&Planner::plan_moe);
    each<Linear>(&Planner::plan_matmul);
    each<Norm>(&Planner::plan_norm);
    for (size_t i = 0; i < absorbed_.size(); ++i) {
      if (!absorbed_[i]) stages_.emplace(i, program_.nodes[i].op);
    }
    std::vector<Stage> stages;
    stages.reserve(stages_.size());
    for (auto& [index, stage] : stages_) {
      if (!stages.empty())
        pass_gates(std::get_if<MatmulStage>(&stages.back()), std::get_if<DeltaNet>(&stage));
      stages.push_back(std::move(stage));
    }
    return stages;
  }

 private:
  template <class T>
  void each(void (Planner::*plan_one)(size_t, const T&)) {
    for (size_t i = 0; i < absorbed_.size(); ++i) {
      if (const T* op = free_at<T>(i)) (this->*plan_one)(i, *op);
    }
  }

  template <class T>
  const T* op_at(size_t index) const {
    return index < absorbed_.size() ? std::get_if<T>(&program_.nodes[index].op) : nullptr;
  }

  // The op at `index`, if it is a T that is not yet fused into a stage; otherwise null.
  template <class T>
  const T* free_at(size_t index) const {
    return index < absorbed_.size() && !absorbed_[index] ? op_at<T>(index) : nullptr;
  }

  // private_writer returns the op that writes the value, and only_reader the op that reads it. Both
  // return null unless the value has one reader and that op is a T that is not yet fused.
  template <class T>
  const T* private_writer(ValueId value) const {
    return readers_[value].size() == 1 ? free_at<T>(writers_[value]) : nullptr;
  }

  template <class T>
  const T* only_reader(ValueId value) const {
    return readers_[value].size() == 1 ? free_at<T>(readers_[value][0]) : nullptr;
  }

  template <class T>
  T absorb(const T& op) {
    absorbed_[writers_[op.out]] = true;
    return op;
  }

  int width(ValueId value) const { return program_.values[value].width; }
  const Matrix& matrix(WeightId weight) const { return program_.weights[weight]->matrix; }

  // If the gather only copies runs of `size` consecutive columns of one value, returns the first
  // column of each run. Otherwise returns nothing.
  std::vector<int> runs_of(const Gather* gather, int size) const {
    if (gather == nullptr || gather->b != kNone || width(gather->out) % size != 0) return {};
    const std::vector<float> columns = decode_matrix(matrix(gather->columns));
    std::vector<int> firsts;
    for (size_t i = 0; i < columns.size(); ++i) {
      if (i % size == 0) firsts.push_back(static_cast<int>(columns[i]));
      if (static_cast<size_t>(columns[i]) != firsts.back() + i % size) return {};
    }
    return firsts;
  }

  // Attention.

  void absorb_slice(Heads& heads, int size) {
    const auto* gather = private_writer<Gather>(heads.value);
    const std::vector<int> firsts = runs_of(gather, size);
    if (firsts.empty()) return;
    const int step = width(gather->a) / static_cast<int>(firsts.size());
    for (int i = 0; i < std::ssize(firsts); ++i) {
      if (firsts[i] != firsts[0] + i * step || firsts[i] % 4 != 0) return;
    }
    if (width(gather->a) % firsts.size() == 0)
      heads = {absorb(*gather).a, firsts[0], step, heads.norm};
  }

  Heads absorb_heads(ValueId value, int size) {
    Heads heads{value, 0, size};
    if (value == kNone) return heads;
    if (const auto* norm = private_writer<Norm>(value); norm != nullptr && norm->group == size)
      heads = {norm->in, 0, size, absorb(*norm)};
    absorb_slice(heads, size);
    return heads;
  }

  void absorb_gate(AttentionStage& attend, size_t index) {
    const KvCache& cache = program_.caches[attend.attention.cache];
    const auto* gated = only_reader<GatedActivation>(attend.attention.out);
    if (gated == nullptr || gated->activation != Activation::kSigmoid ||
        gated->up != attend.attention.out || needs_wide_attention(cache)) {
      return;
    }
    const auto* slice = private_writer<Gather>(gated->gate);
    attend.gate = {gated->gate, 0, cache.head_size};
    if (slice != nullptr && writers_[slice->a] < index) absorb_slice(attend.gate, cache.head_size);
    if (writers_[attend.gate.value] < index) {
      attend.attention.out = absorb(*gated).out;
    } else {
      attend.gate = {};
    }
  }

  void plan_attention(size_t index, const CacheWrite& write) {
    const auto* attention = free_at<Attention>(index + 1);
    if (attention == nullptr || write.cache != attention->cache) return;
    absorbed_[index] = absorbed_[index + 1] = true;
    AttentionStage attend{.attention = *attention};
    const int size = program_.caches[write.cache].head_size;
    const auto* of_queries = private_writer<Rope>(attention->queries);
    const auto* of_keys = private_writer<Rope>(write.keys);
    const bool fuses_rope = of_queries != nullptr && of_keys != nullptr &&
                            of_queries->table == of_keys->table && of_queries->head_size == size &&
                            of_keys->head_size == size;
    if (fuses_rope) attend.rope = of_queries->table;
    attend.queries = absorb_heads(fuses_rope ? absorb(*of_queries).in : attention->queries, size);
    attend.keys = absorb_heads(fuses_rope ? absorb(*of_keys).in : write.keys, size);
    attend.values = absorb_heads(write.values, size);
    absorb_gate(attend, index);
    stages_.emplace(index, attend);
  }

  // Scans, norms and delta nets.

  void plan_scan(size_t /*index*/, const Scan& scan) {
    ScanStage stage{absorb(scan), {scan.x}, {scan.b}, {scan.c}};
    for (Heads* input : {&stage.x, &stage.b, &stage.c}) absorb_slice(*input, width(input->value));
    const auto* gated = only_reader<GatedActivation>(scan.out);
    if (gated != nullptr && gated->up == scan.out && gated->activation == Activation::kSilu) {
      stage.gate = gated->gate;
      stage.scan.out = absorb(*gated).out;
    }
    stages_.emplace(writers_[stage.scan.out], stage);
  }

  bool reorders_groups(const Gather* gather, int group) const {
    std::vector<int> firsts = runs_of(gather, group);
    std::ranges::sort(firsts);
    for (int i = 0; i < std::ssize(firsts); ++i) {
      if (firsts[i] != i * group) return false;
    }
    return !firsts.empty() && width(gather->out) == width(gather->a);
  }

  NormStage absorb_norm(const Norm& norm) {
    NormStage stage{absorb(norm), norm.out};
    const auto* gated = only_reader<GatedActivation>(norm.out);
    const auto* affine = only_reader<Affine>(norm.out);
    if (affine != nullptr && affine->bias == kNone) {
      stage.column_weights = affine->weight;
      stage.out = absorb(*affine).out;
    } else if (const auto* add = only_reader<Add>(norm.out)) {
      stage.other = add->a == norm.out ? add->b : add->a;
      stage.out = absorb(*add).out;
    } else if (gated != nullptr && gated->up == norm.out) {
      stage = {norm, absorb(*gated).out, gated->gate, gated->activation};
      if (const auto* gather = only_reader<Gather>(stage.out);
          reorders_groups(gather, norm.group)) {
        stage.order = gather->columns;
        stage.out = absorb(*gather).out;
      }
    }
    return stage;
  }

  void plan_norm(size_t /*index*/, const Norm& norm) {
    const NormStage stage = absorb_norm(norm);
    stages_.emplace(writers_[stage.out], stage);
  }

  void plan_delta_net(size_t /*index*/, const GatedDelta& delta) {
    const auto* convolve = private_writer<Convolve>(delta.qkv);
    const auto* norm = only_reader<Norm>(delta.out);
    const auto* gated = norm != nullptr ? only_reader<GatedActivation>(norm->out) : nullptr;
    if (convolve == nullptr || gated == nullptr || convolve->taps != kDeltaNetTaps ||
        convolve->bias != kNone || convolve->activation != Activation::kSilu ||
        delta.shape.key_size != kDeltaNetSize || delta.shape.value_size != kDeltaNetSize ||
        norm->group != kDeltaNetSize || gated->up != norm->out ||
        gated->activation != Activation::kSilu) {
      return;
    }
    const DeltaNet stage{absorb(*convolve), absorb(delta), absorb_norm(*norm)};
    stages_.emplace(writers_[stage.normalise.out], stage);
  }

  // Moves the alpha and beta projections into the delta net's kernel, which computes them while it
  // waits for the preceding matmul.
  void pass_gates(MatmulStage* matmul, DeltaNet* net) const {
    if (matmul == nullptr || net == nullptr || !matmul->shares_input || matmul->skinny.size() != 2)
      return;
    std::vector<Linear> skinny = matmul->skinny;
    if (skinny[0].out != net->delta.alpha) std::swap(skinny[0], skinny[1]);
    if (skinny[0].out != net->delta.alpha || skinny[1].out != net->delta.beta) return;
    if (readers_[skinny[0].out].size() != 1 || readers_[skinny[1].out].size() != 1) return;
    net->gates = {.input = matmul->input, .skinny = skinny};
    matmul->skinny.clear();
  }

  // Matmuls.

  const Rotate* rotation_for_matmuls(ValueId value) const {
    const auto* rotate = op_at<Rotate>(writers_[value]);
    const auto is_linear = [&](size_t reader) { return op_at<Linear>(reader) != nullptr; };
    return rotate != nullptr && !rotate->inverse && std::ranges::all_of(readers_[value], is_linear)
               ? rotate
               : nullptr;
  }

  const Norm* norm_for_matmuls(ValueId value) const {
    const auto* norm = op_at<Norm>(writers_[value]);
    const auto fuses_norm = [&](size_t reader) {
      if (const auto* rotate = op_at<Rotate>(reader))
        return rotation_for_matmuls(rotate->out) != nullptr;
      if (const auto* experts = op_at<Experts>(reader)) return experts->routes != value;
      return op_at<Linear>(reader) != nullptr;
    };
    return norm != nullptr && norm->group == width(value) &&
                   std::ranges::all_of(readers_[value], fuses_norm)
               ? norm
               : nullptr;
  }

  MatmulInput absorb_input(ValueId value) {
    MatmulInput input{value};
    if (const Rotate* rotate = rotation_for_matmuls(input.in))
      input = {rotate->in, std::nullopt, absorb(*rotate)};
    if (const Norm* norm = norm_for_matmuls(input.in))
      input = {norm->in, absorb(*norm), input.rotate};
    return input;
  }

  // Fuses a residual add. If the only reader of `out` is an Add, sets `out` to the sum and returns
  // the other addend. Otherwise returns kNone.
  ValueId absorb_sum(ValueId& out) {
    const auto* add = only_reader<Add>(out);
    if (add == nullptr) return kNone;
    const ValueId residual = add->a == out ? add->b : add->a;
    out = absorb(*add).out;
    return residual;
  }

  void plan_moe(size_t /*index*/, const Experts& experts) {
    MoeStage moe{absorb_input(experts.in), absorb(experts), kNone, experts.out};
    moe.residual = absorb_sum(moe.out);
    stages_.emplace(writers_[moe.out], moe);
  }

  // Whether the node multiplies by a LoRA adapter's scales, and so reads the result of its A
  // matrix.
  bool scales_adapter(size_t index) const {
    const auto* gated = op_at<GatedActivation>(index);
    return gated != nullptr && gated->activation == Activation::kIdentity &&
           op_at<Affine>(writers_[gated->gate]) != nullptr;
  }

  bool is_skinny(const Linear& linear) const {
    const Matrix& weights = matrix(linear.weight);
    if (type_info(weights.type).block_weights != 1 || weights.columns % 4 != 0 ||
        weights.rows > kMaxExperts || rotation_for_matmuls(linear.in) != nullptr) {
      return false;
    }
    return weights.rows <= kSkinnyOutputs ||
           std::ranges::all_of(readers_[linear.out], [&](size_t reader) {
             return op_at<Route>(reader) != nullptr || op_at<GatedDelta>(reader) != nullptr ||
                    scales_adapter(reader);
           });
  }

  // The gated activation that can be fused with this matmul and another of the same input, or null.
  const GatedActivation* gated_ending(const Linear& linear) const {
    const auto* gated = only_reader<GatedActivation>(linear.out);
    if (gated == nullptr) return nullptr;
    const auto* gate = private_writer<Linear>(gated->gate);
    const auto* up = private_writer<Linear>(gated->up);
    const bool suits = gate != nullptr && up != nullptr && gate->in == up->in &&
                       !is_skinny(*gate) && !is_skinny(*up) &&
                       can_fuse_gate(gated->activation, matrix(gate->weight), matrix(up->weight));
    return suits ? gated : nullptr;
  }

  std::vector<Linear> absorb_linears(ValueId in, bool skinny, size_t max_count) {
    std::vector<Linear> linears;
    for (const size_t reader : readers_[in]) {
      const auto* linear = free_at<Linear>(reader);
      if (linear != nullptr && linears.size() < max_count && is_skinny(*linear) == skinny &&
          gated_ending(*linear) == nullptr)
        linears.push_back(absorb(*linear));
    }
    return linears;
  }

  void plan_matmul(size_t index, const Linear& first) {
    MatmulStage matmul{absorb_input(first.in)};
    if (const GatedActivation* gated = gated_ending(first)) {
      matmul.linears = {absorb(*private_writer<Linear>(gated->gate)),
                        absorb(*private_writer<Linear>(gated->up))};
      matmul.gated = absorb(*gated);
    } else if (!is_skinny(first)) {
      matmul.linears = absorb_linears(first.in, false, kMaxSegments);
    }
    matmul.skinny = absorb_linears(matmul.input.rotate ? matmul.input.rotate->in : first.in, true,
                                   kSkinnyMatrices);
    matmul.shares_input = !matmul.linears.empty() && !matmul.skinny.empty();
    if (matmul.linears.size() == 1 && matmul.skinny.empty()) {
      ValueId out = first.out;
      matmul.residual = absorb_sum(out);
      if (matmul.residual != kNone) matmul.sum = out;
      index = writers_[out];
    }
    stages_.emplace(index, std::move(matmul));
  }

  const Program& program_;
  // For each value, the nodes that read it and the node that writes it. The index nodes.size()
  // stands for the host, which reads the logits and the outputs and writes the inputs.
  std::vector<std::vector<size_t>> readers_;
  std::vector<size_t> writers_;
  std::vector<bool> absorbed_;      // for each node, whether a stage already holds it
  std::map<size_t, Stage> stages_;  // by the node whose place they take
};

using Ids = std::vector<ValueId>;

Ids values_of(const Op& op) {
  Ids ids = op_inputs(op);
  ids.insert(ids.begin(), op_output(op));
  return ids;
}

Ids values_of(const MatmulStage& matmul) {
  Ids ids{matmul.input.in, matmul.residual, matmul.gated ? matmul.gated->out : matmul.sum};
  if (ids.back() == kNone) {
    for (const Linear& linear : matmul.linears) ids.push_back(linear.out);
  }
  for (const Linear& linear : matmul.skinny) ids.push_back(linear.out);
  return ids;
}

Ids values_of(const MoeStage& moe) {
  return {moe.out, moe.input.in, moe.experts.routes, moe.residual};
}

Ids values_of(const NormStage& stage) { return {stage.out, stage.norm.in, stage.other}; }

Ids values_of(const AttentionStage& attend) {
  return {attend.attention.out, attend.attention.queries, attend.queries.value,
          attend.keys.value,    attend.values.value,      attend.gate.value};
}

Ids values_of(const ScanStage& stage) {
  return {stage.scan.out, stage.scan.step, stage.x.value, stage.b.value, stage.c.value, stage.gate};
}

Ids values_of(const DeltaNet& net) {
  const GatedDelta& delta = net.delta;
  return {net.normalise.out, net.normalise.other, net.convolve.in, delta.qkv,
          delta.alpha,       delta.beta,          delta.out,       net.gates.input.in};
}

}  // namespace

std::vector<Stage> plan_stages(const Program& program, bool fuse) {
  if (fuse) return Planner(program).plan();
  std::vector<Stage> stages;
  stages.reserve(program.nodes.size());
  for (const Node& node : program.nodes) stages.emplace_back(node.op);
  return stages;
}

std::vector<ValueId> stage_values(const Stage& stage) {
  Ids ids = std::visit([](const auto& each) { return values_of(each); }, stage);
  std::erase(ids, kNone);
  return ids;
}

bool can_fuse_gate(Activation activation, const Matrix& gate, const Matrix& up) {
  const bool known = activation == Activation::kSilu || activation == Activation::kReluSquared ||
                     activation == Activation::kGeluTanh;
  return known && layout_of(gate.type) == layout_of(up.type);
}

bool needs_wide_attention(const KvCache& cache) {
  return cache.latent != 0 || cache.head_size > kMaxHeadSize;
}

}  // namespace onebit::gpu
