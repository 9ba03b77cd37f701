#include "models/lora/apply.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>
#include <tuple>
#include <utility>

#include "base/fail.h"
#include "base/half.h"
#include "base/log.h"
#include "base/memory.h"

namespace onebit::models {
namespace {

constexpr int kRankMultiple = 8;  // a stack's rank is padded with zeros to a multiple of this

// One adapter's share of one value.
struct Term {
  int adapter;
  const LoraSite* site;
  const LoraPair* original;
  SourceTensor a;  // `a` and `b` are in the model's order
  SourceTensor b;

  int rank() const { return static_cast<int>(b.tensor.matrix.columns); }
};
using Terms = std::vector<Term>;

int stacked_rank(const Terms& terms) {
  int rank = 0;
  for (const Term& term : terms) rank += term.rank();
  return round_up(rank, kRankMultiple);
}

// A matrix of F32, F16 or BF16 that starts as zeros and owns its bytes.
class OwnedMatrix : public Tensor {
 public:
  OwnedMatrix(std::string label, Type type, int64_t rows, int64_t columns)
      : Tensor{std::move(label), {columns, rows}, {type, rows, columns}},
        bytes_(tensor_bytes(type, rows, columns)) {
    matrix.data = bytes_.data();
  }
  OwnedMatrix(const OwnedMatrix&) = delete;
  OwnedMatrix& operator=(const OwnedMatrix&) = delete;

  void write(int64_t row, int64_t first_column, std::span<const float> values) {
    uint8_t* to = bytes_.data() + row_bytes(matrix.type, row * matrix.columns + first_column);
    for (size_t i = 0; i < values.size(); ++i) {
      if (matrix.type == Type::kF32) {
        store_unaligned(to + 4 * i, values[i]);
      } else {
        store_unaligned(to + 2 * i, matrix.type == Type::kF16 ? float_to_half(values[i])
                                                              : float_to_bfloat(values[i]));
      }
    }
  }

 private:
  std::vector<uint8_t> bytes_;
};

// The type that holds the terms' A or B matrices exactly: F16 or BF16 if all have it, or else F32.
Type stacked_type(const Terms& terms, SourceTensor Term::* part) {
  const Type first = (terms[0].*part).tensor.matrix.type;
  const bool same = std::ranges::all_of(
      terms, [&](const Term& term) { return (term.*part).tensor.matrix.type == first; });
  return same && (first == Type::kF16 || first == Type::kBF16) ? first : Type::kF32;
}

class Rewriter {
 public:
  Rewriter(Program& program, std::span<const LoraAdapter* const> adapters)
      : program_(program), adapters_(adapters) {}

  void find_terms(std::span<const LoraSite> sites, const OrderOf& order_of) {
    std::set<const LoraPair*> placed;
    for (const LoraSite& site : sites) {
      for (int i = 0; i < std::ssize(adapters_); ++i) {
        const auto found = adapters_[i]->pairs.find(site.name);
        if (found == adapters_[i]->pairs.end()) continue;
        const LoraPair& pair = found->second;
        placed.insert(&pair);
        if (site.out == kNone) continue;
        Term term{i, &site, &pair, pair.a, pair.b};
        check_shape(term);
        const MatrixOrder order = order_of(site.name, adapters_[i]->architecture.empty());
        if (order.rows) term.b = pick_rows(term.b, {site.rows, term.rank()}, order.rows);
        if (order.columns) term.a = pick_columns(term.a, order.columns);
        terms_[site.out].push_back(std::move(term));
      }
    }
    refuse_unplaced(placed);
  }

  void rewrite() {
    const std::vector<Node> nodes = std::exchange(program_.nodes, {});
    const bool drafts = program_.draft_start != kNone;
    const auto main_end = drafts ? nodes.begin() + program_.draft_start : nodes.end();
    scales_ = new_value(round_up(static_cast<int>(adapters_.size()), 4), Rows::kTokens);
    program_.inputs.push_back({"lora", scales_});
    for (auto first = nodes.begin(); first != main_end;) {
      auto end = first + 1;
      while (end != main_end && share_input(first->op, end->op)) ++end;
      rewrite_run({first, end});
      first = end;
    }
    if (drafts) program_.draft_start = static_cast<int>(program_.nodes.size());
    program_.nodes.insert(program_.nodes.end(), main_end, nodes.end());
  }

 private:
  // A value that adapters change, while its ops are being emitted.
  struct Update {
    const Terms* terms;
    ValueId base;  // the value without adapters
    ValueId low_rank;
  };

  static bool share_input(const Op& a, const Op& b) {
    const auto* first = std::get_if<Linear>(&a);
    const auto* second = std::get_if<Linear>(&b);
    return first != nullptr && second != nullptr && first->in == second->in;
  }

  int width(ValueId value) const { return program_.values[value].width; }

  void check_shape(const Term& term) const {
    const LoraSite& site = *term.site;
    const Matrix& a = term.a.tensor.matrix;
    const Matrix& b = term.b.tensor.matrix;
    const bool looks_up = site.in == kNone;
    const int64_t inputs = looks_up ? site.rows : width(site.in);
    const int64_t outputs = looks_up ? width(site.out) : site.rows;
    const auto [rank, adapted_inputs] =
        looks_up ? std::pair(a.columns, a.rows) : std::pair(a.rows, a.columns);
    if (rank == b.columns && adapted_inputs == inputs && b.rows == outputs) return;
    fail(
        ErrorCode::kBadInput,
        "{} does not fit this model: its {} goes from {} inputs to rank {}, and from rank {} to {} "
        "outputs, but the model's matrix has {} inputs and {} outputs",
        adapters_[term.adapter]->path, printable(term.original->label), adapted_inputs, rank,
        b.columns, b.rows, inputs, outputs);
  }

  void refuse_unplaced(const std::set<const LoraPair*>& placed) const {
    for (const LoraAdapter* adapter : adapters_) {
      for (const auto& [name, pair] : adapter->pairs) {
        if (placed.contains(&pair)) continue;
        const bool exists = std::ranges::any_of(
            program_.weights,
            [wanted = name + ".weight"](const Tensor* tensor) { return tensor->name == wanted; });
        if (exists) {
          fail(ErrorCode::kUnsupported, "{}: an adapter of {} is not implemented", adapter->path,
               printable(pair.label));
        }
        fail(ErrorCode::kBadInput, "{} does not fit this model, which has no {}", adapter->path,
             printable(pair.label));
      }
    }
  }

  ValueId new_value(int columns, Rows rows) {
    program_.values.push_back({columns, rows});
    return static_cast<ValueId>(program_.values.size()) - 1;
  }
  ValueId new_value_like(ValueId other) {
    return new_value(width(other), program_.values[other].rows);
  }
  ValueId emit(const Op& op) {
    program_.nodes.push_back({op, layer_});
    return op_output(op);
  }
  WeightId add_weight(std::shared_ptr<const Tensor> tensor) {
    program_.weights.push_back(program_.owned.emplace_back(std::move(tensor)).get());
    return static_cast<WeightId>(program_.weights.size()) - 1;
  }
  WeightId add_vector(const std::vector<float>& values) {
    auto vector = std::make_shared<OwnedMatrix>("a constant", Type::kF32, 1, std::ssize(values));
    vector->write(0, 0, values);
    return add_weight(std::move(vector));
  }

  // Stacks the terms' A or B matrices into one of `length` inputs or outputs. The rank runs down
  // the
  // rows of a matmul's A, and along the columns of a B or a table.
  WeightId add_stack(const Terms& terms, SourceTensor Term::* part, int64_t length) {
    const bool is_b = part == &Term::b;
    const bool rank_is_rows = !is_b && terms[0].site->in != kNone;
    const int rank = stacked_rank(terms);
    auto stack = std::make_shared<OwnedMatrix>(
        terms[0].site->name + (is_b ? ".weight.lora_b" : ".weight.lora_a"),
        stacked_type(terms, part), rank_is_rows ? rank : length, rank_is_rows ? length : rank);
    int offset = 0;
    for (const Term& term : terms) {
      std::vector<float> values((term.*part).tensor.matrix.columns);
      for (int64_t row = 0; row < (rank_is_rows ? term.rank() : length); ++row) {
        (term.*part).read_row(row + (is_b ? term.site->first_row : 0), values.data());
        if (!std::ranges::all_of(values, [](float value) { return std::isfinite(value); })) {
          fail(ErrorCode::kBadInput, "{}: the adapter of {} holds a number that is not finite",
               adapters_[term.adapter]->path, printable(term.original->label));
        }
        rank_is_rows ? stack->write(offset + row, 0, values) : stack->write(row, offset, values);
      }
      offset += term.rank();
    }
    return add_weight(std::move(stack));
  }

  // Emits A x.
  ValueId project_down(const Terms& terms) {
    const LoraSite& site = *terms[0].site;
    const ValueId out = new_value(stacked_rank(terms), program_.values[site.out].rows);
    if (site.in == kNone) return emit(Embed{add_stack(terms, &Term::a, site.rows), out});
    return emit(Linear{site.in, add_stack(terms, &Term::a, width(site.in)), kNone, 1, out});
  }

  // Returns s, [rows, the stack's rank]. Most matrices have equal ranks and factors, so they share
  // one value.
  ValueId factors_for(const Terms& terms, Rows rows) {
    std::vector<float> columns;
    std::vector<float> factors;
    for (const Term& term : terms) {
      columns.insert(columns.end(), term.rank(), static_cast<float>(term.adapter));
      factors.insert(factors.end(), term.rank(), term.original->factor);
    }
    const int rank = stacked_rank(terms);
    columns.resize(rank);
    factors.resize(rank);
    ValueId& known = factors_.try_emplace({rows, columns, factors}, kNone).first->second;
    if (known != kNone) return known;
    ValueId scales = scales_;
    if (rows == Rows::kOutputs) scales = emit(SelectRows{scales, new_value(width(scales), rows)});
    const ValueId spread = emit(Gather{scales, kNone, add_vector(columns), new_value(rank, rows)});
    return known = emit(Affine{spread, add_vector(factors), kNone, new_value_like(spread)});
  }

  // Rewrites one op, or consecutive matmuls of one input. Back ends run such matmuls together, so
  // the products with A follow them directly.
  void rewrite_run(std::span<const Node> run) {
    layer_ = run[0].layer;
    std::vector<Update> updates;
    for (Node node : run) {
      if (const auto found = terms_.find(op_output(node.op)); found != terms_.end()) {
        const ValueId base = new_value_like(found->first);
        if (auto* linear = std::get_if<Linear>(&node.op)) {
          linear->out = base;
        } else if (auto* embed = std::get_if<Embed>(&node.op)) {
          embed->out = base;
        } else {
          std::get<Rotate>(node.op).out = base;  // the rows of a rotated table, turned back
        }
        updates.push_back({&found->second, base, kNone});
      }
      program_.nodes.push_back(node);
    }
    for (Update& update : updates) update.low_rank = project_down(*update.terms);
    for (Update& update : updates) {
      const ValueId factors = factors_for(*update.terms, program_.values[update.base].rows);
      update.low_rank = emit(GatedActivation{factors, update.low_rank, Activation::kIdentity,
                                             new_value_like(factors)});
    }
    for (const Update& update : updates) {
      const LoraSite& site = *update.terms->front().site;
      const WeightId b = add_stack(*update.terms, &Term::b, width(site.out));
      const ValueId delta =
          emit(Linear{update.low_rank, b, kNone, site.factor, new_value_like(site.out)});
      emit(Add{update.base, delta, site.out});
    }
  }

  Program& program_;
  const std::span<const LoraAdapter* const> adapters_;
  std::map<ValueId, Terms> terms_;  // by the value that they change
  ValueId scales_ = kNone;          // the program's input
  std::map<std::tuple<Rows, std::vector<float>, std::vector<float>>, ValueId> factors_;
  int layer_ = kNone;
};

}  // namespace

void add_lora(Program& program, std::span<const LoraSite> sites,
              std::span<const LoraAdapter* const> adapters, const OrderOf& order_of) {
  Rewriter rewriter(program, adapters);
  rewriter.find_terms(sites, order_of);
  rewriter.rewrite();
}

}  // namespace onebit::models
