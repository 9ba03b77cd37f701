#include "models/vision/image_input.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <utility>

#include "base/fail.h"
#include "base/memory.h"

namespace onebit::models {
namespace {

// The input's columns. After the embedding come each pair's cosine, minus its sine, and its sine.
constexpr int kIsTextColumn = 0;
constexpr int kOneColumn = 1;
constexpr int kZeroColumn = 2;
constexpr int kEmbeddingColumn = 4;

// Qwen2 gives each axis a run of pairs. Qwen3 deals them out in turn, and the rest go to time.
std::vector<int> mrope_axes(const VisionTower& tower, const Metadata& model, int pairs) {
  const MetaValue::Integers& sections =
      *model.integers(*model.string("general.architecture") + ".rope.dimension_sections");
  std::vector<int> axes;
  for (int pair = 0; pair < pairs; ++pair) {
    if (tower.kind == VisionTower::Kind::kQwen3) {
      axes.push_back(pair / 3 < sections[pair % 3] ? pair % 3 : 0);
    } else {
      axes.push_back(pair < sections[0] ? 0 : pair - sections[0] < sections[1] ? 1 : 2);
    }
  }
  return axes;
}

// Adds `offset` to the ids of the values that an op reads and writes.
void shift_values(Op& op, int offset) {
  const auto shift = [&](auto&... ids) { ((ids += ids == kNone ? 0 : offset), ...); };
  std::visit(Overloaded{
                 [&](Embed& each) { shift(each.out); },
                 [&](GatedActivation& each) { shift(each.gate, each.up, each.out); },
                 [&](OneOf<Add, Gather> auto& each) { shift(each.a, each.b, each.out); },
                 [&](CacheWrite& each) { shift(each.keys, each.values); },
                 [&](Attention& each) { shift(each.queries, each.out); },
                 [&](GatedDelta& each) { shift(each.qkv, each.alpha, each.beta, each.out); },
                 [&](OneOf<Norm, Linear, Rope, SelectRows, Activate, Affine, Rotate, Convolve> auto&
                         each) { shift(each.in, each.out); },
                 [](auto& /*refused by can_copy*/) {},
             },
             op);
}

// Whether shift_values() handles all of the op's values. It leaves out experts, which the cache of
// streamed experts counts by op.
bool can_copy(const Node& node) {
  constexpr int kOffset = 1 << 30;
  Op op = node.op;
  shift_values(op, kOffset);
  return std::ranges::all_of(op_inputs(op), [](ValueId id) { return id >= kOffset; });
}

}  // namespace

class ImageInput::Rewriter {
 public:
  Rewriter(Program& program, const ImageInput& layout)
      : program_(program), layout_(layout), input_(new_value(layout.width_)) {
    program.inputs.insert(program.inputs.begin(), {"images", input_});
  }

  // Appends a node of the main part, and then what images change in its result. `section` numbers
  // the projector's outputs, if one goes into this result.
  void append(Node node, int section) {
    layer_ = node.layer;
    const Rope* rope = layout_.has_mrope() ? std::get_if<Rope>(&node.op) : nullptr;
    if (section == kNone && rope == nullptr) return program_.nodes.push_back(node);
    // Later ops read the same id as before, so the node's own result gets a new one.
    const ValueId out = op_output(node.op);
    const int width = program_.values[out].width;
    ValueId x = new_value(width);
    std::visit(Overloaded{[](CacheWrite&) {}, [&](auto& op) { op.out = x; }}, node.op);
    program_.nodes.push_back(node);
    if (rope != nullptr) return rotate(x, rope->head_size, out);
    if (section == 0) x = multiply(gather(input_, width, [](int) { return kIsTextColumn; }), x);
    const int first = kEmbeddingColumn + section * width;
    emit(Add{x, gather(input_, width, [&](int c) { return first + c; }), out});
  }

 private:
  ValueId new_value(int width) {
    program_.values.push_back({width, Rows::kTokens});
    return static_cast<ValueId>(program_.values.size()) - 1;
  }

  ValueId emit(const Op& op) {
    program_.nodes.push_back({op, layer_});
    return op_output(op);
  }

  ValueId multiply(ValueId a, ValueId b) {
    return emit(GatedActivation{a, b, Activation::kIdentity, new_value(program_.values[a].width)});
  }

  // Gathers from the input are the same in every layer, and so are made once.
  template <class ColumnOf>
  ValueId gather(ValueId from, int width, ColumnOf column_of) {
    struct Table : Tensor {
      std::vector<float> columns;
    };
    auto table = std::make_shared<Table>();
    for (int c = 0; c < width; ++c) table->columns.push_back(static_cast<float>(column_of(c)));
    ValueId& known = gathered_.try_emplace({from, table->columns}, kNone).first->second;
    if (known != kNone) return known;
    table->name = "a constant";
    table->shape = {width};
    table->matrix = {Type::kF32, 1, width, reinterpret_cast<const uint8_t*>(table->columns.data())};
    program_.weights.push_back(program_.owned.emplace_back(std::move(table)).get());
    const auto id = static_cast<WeightId>(program_.weights.size()) - 1;
    return known = emit(Gather{from, kNone, id, new_value(width)});
  }

  // out = x * cosines + (x with each pair's two elements exchanged) * signed sines
  void rotate(ValueId x, int head_size, ValueId out) {
    const int width = program_.values[x].width;
    const auto pairs = static_cast<int>(layout_.axes_.size());
    const int cosines_at = kEmbeddingColumn + layout_.embedding_width_;
    const auto turns = [&](int c) { return c % head_size < 2 * pairs; };
    const ValueId cosines = gather(input_, width, [&](int c) {
      return turns(c) ? cosines_at + c % head_size % pairs : kOneColumn;
    });
    const ValueId sines = gather(input_, width, [&](int c) {
      return turns(c) ? cosines_at + pairs + c % head_size : kZeroColumn;
    });
    const ValueId partners = gather(x, width, [&](int c) {
      if (!turns(c)) return c;
      return c % head_size < pairs ? c + pairs : c - pairs;
    });
    const ValueId kept = multiply(cosines, x);
    emit(Add{kept, multiply(sines, partners), out});
  }

  Program& program_;
  const ImageInput& layout_;
  const ValueId input_;
  int layer_ = kNone;
  std::map<std::pair<ValueId, std::vector<float>>, ValueId> gathered_;
};

ImageInput::ImageInput(Program& program, ValueId embedded, const VisionTower& tower,
                       const Metadata& model)
    : embedding_width_(tower.width * (1 + tower.deepstack)) {
  if (tower.has_rope()) {
    frequencies_ = program.ropes.at(0).frequencies;
    axes_ = mrope_axes(tower, model, static_cast<int>(frequencies_.size()));
  }
  width_ = round_up(kEmbeddingColumn + embedding_width_ + 3 * static_cast<int>(axes_.size()), 4);

  std::vector<Node> main = std::exchange(program.nodes, {});
  std::vector<Node> second;
  has_text_part_ =
      program.draft_start == kNone && program.inputs.empty() && std::ranges::all_of(main, can_copy);
  if (has_text_part_) {
    const std::vector<Value> values = program.values;
    const auto offset = static_cast<int>(values.size());
    program.values.insert(program.values.end(), values.begin(), values.end());
    program.draft_logits = program.logits + offset;
    second = main;
    for (Node& node : second) shift_values(node.op, offset);
  } else if (program.draft_start != kNone) {
    second.assign(main.begin() + program.draft_start, main.end());
    main.resize(program.draft_start);
  }

  // A layer's last op is the sum that gives its result.
  std::vector<ValueId> targets(1 + tower.deepstack, embedded);
  for (const Node& node : main) {
    if (node.layer >= 0 && node.layer < tower.deepstack)
      targets[1 + node.layer] = op_output(node.op);
  }
  Rewriter rewriter(program, *this);
  for (const Node& node : main) {
    const auto target = std::ranges::find(targets, op_output(node.op));
    rewriter.append(node,
                    target == targets.end() ? kNone : static_cast<int>(target - targets.begin()));
  }
  if (!second.empty()) program.draft_start = static_cast<int>(program.nodes.size());
  program.nodes.insert(program.nodes.end(), second.begin(), second.end());
}

void ImageInput::append_row(std::span<const float> embedding, int place, const Position& position,
                            std::vector<float>& input) const {
  input.resize(input.size() + width_);
  float* row = &input[input.size() - width_];
  row[kIsTextColumn] = embedding.empty() ? 1 : 0;
  row[kOneColumn] = 1;
  std::ranges::copy(embedding, row + kEmbeddingColumn);
  const size_t pairs = axes_.size();
  float* factors = row + kEmbeddingColumn + embedding_width_;
  for (size_t i = 0; i < pairs; ++i) {
    // Both angles are rounded to floats, as the RoPE op's are.
    const float applied = static_cast<float>(place) * frequencies_[i];
    const float wanted = static_cast<float>(position[axes_[i]]) * frequencies_[i];
    const double angle = double{wanted} - applied;
    factors[i] = static_cast<float>(std::cos(angle));
    factors[2 * pairs + i] = static_cast<float>(std::sin(angle));
    factors[pairs + i] = -factors[2 * pairs + i];
  }
}

}  // namespace onebit::models
