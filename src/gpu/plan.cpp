#include "gpu/plan.h"

#include <map>

#include "gpu/kernels.h"

namespace onebit::gpu {
namespace {

class Planner {
 public:
  Planner(const Program& program, bool fuse)
      : program_(program),
        fuse_(fuse),
        readers_(count_readers(program)),
        writers_(program.values.size()),
        absorbed_(program.nodes.size()) {
    for (size_t i = 0; i < program.nodes.size(); ++i) {
      if (const ValueId out = op_output(program.nodes[i].op); out != kNone) writers_[out] = i;
    }
  }

  std::vector<Stage> plan() {
    std::map<size_t, Attend> attends;
    for (size_t i = 0; fuse_ && i < program_.nodes.size(); ++i) {
      if (const auto attend = attend_at(i)) attends.emplace(i, *attend);
    }
    std::vector<Stage> stages;
    for (size_t i = 0; i < program_.nodes.size(); ++i) {
      if (absorbed_[i]) continue;
      if (attends.contains(i)) {
        stages.emplace_back(attends.at(i));
      } else if (auto product = product_at(i)) {
        stages.emplace_back(std::move(*product));
      } else {
        std::visit(Overloaded{[](const Linear&) {},
                              [&]<class T>(const T& op) {
                                if constexpr (std::is_constructible_v<Stage, T>) stages.emplace_back(op);
                              }},
                   program_.nodes[i].op);
      }
    }
    return stages;
  }

 private:
  template <class T>
  const T* op_at(size_t index) const {
    return index < program_.nodes.size() && !absorbed_[index] ? std::get_if<T>(&program_.nodes[index].op) : nullptr;
  }

  // The op that writes the value, if it is a T and the value has one reader.
  template <class T>
  const T* private_writer(ValueId value) const {
    return readers_[value] == 1 ? op_at<T>(writers_[value]) : nullptr;
  }

  std::optional<Norm> absorb_head_norm(ValueId& value, int head_size) {
    const Norm* norm = private_writer<Norm>(value);
    if (norm == nullptr || norm->group != head_size) return std::nullopt;
    absorbed_[writers_[value]] = true;
    value = norm->in;
    return *norm;
  }

  std::optional<Attend> attend_at(size_t index) {
    const auto* write = op_at<CacheWrite>(index);
    const auto* attention = op_at<Attention>(index + 1);
    if (write == nullptr || attention == nullptr || write->cache != attention->cache) return std::nullopt;
    absorbed_[index + 1] = true;
    Attend attend{.queries = attention->queries, .keys = write->keys, .values = write->values, .attention = *attention};
    const int head_size = program_.caches[write->cache].head_size;
    const Rope* of_queries = private_writer<Rope>(attend.queries);
    const Rope* of_keys = private_writer<Rope>(attend.keys);
    if (of_queries != nullptr && of_keys != nullptr && of_queries->table == of_keys->table &&
        of_queries->head_size == head_size && of_keys->head_size == head_size) {
      absorbed_[writers_[attend.queries]] = true;
      absorbed_[writers_[attend.keys]] = true;
      attend.rope = of_queries->table;
      attend.queries = of_queries->in;
      attend.keys = of_keys->in;
    }
    attend.query_norm = absorb_head_norm(attend.queries, head_size);
    attend.key_norm = absorb_head_norm(attend.keys, head_size);
    return attend;
  }

  std::vector<Linear> linears_at(size_t index) const {
    std::vector<Linear> linears;
    while (const auto* linear = op_at<Linear>(index + linears.size())) {
      if (!linears.empty() && (!fuse_ || linear->in != linears[0].in || linears.size() == kMaxSegments)) break;
      linears.push_back(*linear);
    }
    return linears;
  }

  Layout layout(const Linear& linear) const { return layout_of(program_.weights[linear.weight]->matrix.type); }

  bool absorb_ending(Product& product, size_t index) const {
    const std::vector<Linear>& linears = product.linears;
    if (readers_[linears.front().out] != 1 || readers_[linears.back().out] != 1) return false;
    const auto* gated = op_at<GatedActivation>(index);
    if (gated != nullptr && linears.size() == 2 && gated->gate == linears[0].out && gated->up == linears[1].out &&
        layout(linears[0]) == layout(linears[1])) {
      product.gated = *gated;
      return true;
    }
    const auto* add = op_at<Add>(index);
    if (add == nullptr || linears.size() != 1 || (add->a != linears[0].out && add->b != linears[0].out)) return false;
    product.residual = add->a == linears[0].out ? add->b : add->a;
    product.sum = add->out;
    return true;
  }

  std::optional<Product> product_at(size_t index) {
    const Norm* norm = fuse_ ? op_at<Norm>(index) : nullptr;
    size_t end = norm != nullptr ? index + 1 : index;
    Product product{.linears = linears_at(end)};
    if (product.linears.empty()) return std::nullopt;
    if (norm != nullptr) {
      if (norm->group != program_.values[norm->in].width || product.linears[0].in != norm->out ||
          readers_[norm->out] != std::ssize(product.linears)) {
        return std::nullopt;
      }
      product.norm = *norm;
    }
    end += product.linears.size();
    if (fuse_ && absorb_ending(product, end)) ++end;
    while (index < end) absorbed_[index++] = true;
    return product;
  }

  const Program& program_;
  bool fuse_;
  std::vector<int> readers_;
  std::vector<size_t> writers_;  // for each value, the index of its node
  std::vector<bool> absorbed_;   // for each node, whether a stage already holds it
};

}  // namespace

std::vector<Stage> plan_stages(const Program& program, bool fuse) { return Planner(program, fuse).plan(); }

std::vector<ValueId> stage_values(const Stage& stage) {
  using Ids = std::vector<ValueId>;
  const auto of_product = [](const Product& product) {
    if (product.gated) return Ids{product.gated->out, product.in()};
    if (product.sum != kNone) return Ids{product.sum, product.residual, product.in()};
    Ids ids;
    for (const Linear& linear : product.linears) ids.push_back(linear.out);
    ids.push_back(product.in());
    return ids;
  };
  const auto of_attend = [](const Attend& attend) {
    return Ids{attend.attention.out, attend.attention.queries, attend.queries, attend.keys, attend.values};
  };
  const auto of_op = [](const auto& op) {
    Ids ids = op_inputs(op);
    if (op_output(op) != kNone) ids.insert(ids.begin(), op_output(op));
    return ids;
  };
  return std::visit(Overloaded{of_product, of_attend, of_op}, stage);
}

}  // namespace onebit::gpu
