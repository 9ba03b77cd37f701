#include "cpu/executor.h"

#include <algorithm>

#include "cpu/rows.h"
#include "cpu/schedule.h"
#include "cpu/weights.h"

namespace onebit::cpu {
namespace {

constexpr int kTileSums = kTileRows * kTileTokens;

// A page holds every cache's every head, so the memory in use grows with the tokens and with nothing else.
struct PageLayout {
  std::vector<size_t> offsets;  // for each cache
  size_t bytes = 0;
};

PageLayout lay_out_page(const Program& program, const CacheKernels& kernels) {
  PageLayout layout;
  for (const PagedCache& cache : program.caches) {
    layout.offsets.push_back(layout.bytes);
    layout.bytes += cache.kv_heads * kernels.head_page_bytes(cache.head_size);
  }
  return layout;
}

// One thread's own memory.
struct alignas(64) Workspace {
  float* floats;             // two tiles of sums and then a row, or what attention needs
  uint8_t* prepared;         // a single row's input to the products of one stage
  int prepared_for = kNone;  // that stage
};

size_t workspace_float_bytes(const Program& program, const Limits& limits) {
  size_t floats = 0;
  for (const Value& value : program.values) floats = std::max<size_t>(floats, 2 * kTileSums + value.width);
  for (const PagedCache& cache : program.caches) {
    floats = std::max(floats, AttentionTile::work_floats(limits.context, cache.head_size));
  }
  return round_up<size_t>(sizeof(float) * floats, 64);
}

size_t workspace_bytes(const Program& program, const Limits& limits, const Schedule& schedule) {
  return round_up<size_t>(workspace_float_bytes(program, limits) + schedule.prepared_row_bytes, 4096);
}

class CpuExecutor final : public Executor {
 public:
  CpuExecutor(const Program& program, const Limits& limits, const Machine& machine)
      : program_(program),
        kernels_(machine.kernels),
        cache_kernels_(*kernels_.cache(limits.cache_type)),
        pool_(machine.pool),
        weights_(program, kernels_, pool_),
        schedule_(make_schedule(program, kernels_, limits, {machine.fuse, weights_.has_twos()})),
        page_(lay_out_page(program, cache_kernels_)),
        arena_(schedule_.arena_bytes),
        cache_(page_.bytes * limits.pages),
        work_(workspace_bytes(program, limits, schedule_) * pool_.size()),
        tasks_(schedule_.stages.size()),
        places_(limits.rows),
        likeliest_(limits.outputs) {
    for (int thread = 0; thread < pool_.size(); ++thread) {
      uint8_t* start = work_.data() + work_.size() / pool_.size() * thread;
      workspaces_.push_back({reinterpret_cast<float*>(start), start + workspace_float_bytes(program, limits)});
    }
  }

  StepResult step(const Batch& batch) override {
    batch_ = &batch;
    for (const Batch::Sequence& sequence : batch.sequences) {
      for (int i = 0; i < sequence.rows; ++i) {
        const int position = sequence.first_position + i;
        places_[sequence.first_row + i] = {position, sequence.pages[position / kPageTokens]};
      }
    }
    for (size_t i = 0; i < tasks_.size(); ++i) {
      tasks_[i] = std::visit([&](const auto& stage) { return count_tasks(stage); }, schedule_.stages[i]);
    }
    for (Workspace& workspace : workspaces_) workspace.prepared_for = kNone;
    pool_.run(tasks_, [this](int index, int task, int thread) {
      std::visit(Overloaded{[&](const ProductStage& stage) { run_products(stage, index, task, workspaces_[thread]); },
                            [&](const auto& stage) { run_task(stage, task, workspaces_[thread].floats); }},
                 schedule_.stages[index]);
    });
    const size_t outputs = batch.output_rows.size();
    return {{likeliest_.data(), outputs}, {floats(program_.logits, 0), outputs * width(program_.logits)}};
  }

 private:
  struct Place {
    int position;
    int32_t page;
  };

  int width(ValueId value) const { return program_.values[value].width; }
  int count(Rows rows) const {
    return static_cast<int>(rows == Rows::kTokens ? batch_->tokens.size() : batch_->output_rows.size());
  }
  uint8_t* bytes(BufferId id, int row) const {
    const Buffer& buffer = schedule_.buffers[id];
    return arena_.data() + buffer.offset + row * buffer.stride;
  }
  float* floats(BufferId id, int row) const { return reinterpret_cast<float*>(bytes(id, row)); }
  uint8_t* head_in_first_page(CacheId cache, int head) const {
    return cache_.data() + page_.offsets[cache] +
           head * cache_kernels_.head_page_bytes(program_.caches[cache].head_size);
  }

  // Rows: a task is a row.

  int count_tasks(const RowStage& stage) const { return count(stage.rows); }

  void run_task(const RowStage& stage, int row, float* /*work*/) {
    for (const RowOp& op : stage.ops) std::visit([&](const auto& each) { run_row(each, row); }, op);
  }

  void run_row(const Embed& op, int row) { weights_[op.table].read_row(batch_->tokens[row], floats(op.out, row)); }

  void normalise(const Norm& op, int row, float* out) const {
    const float* weight = weights_[op.weight].values.data();
    for (int i = 0; i < width(op.in); i += op.group)
      rms_norm(floats(op.in, row) + i, weight, op.group, op.epsilon, out + i);
  }

  void run_row(const Norm& op, int row) { normalise(op, row, floats(op.out, row)); }

  void run_row(const GatedActivation& op, int row) {
    kernels_.gated(op.activation, floats(op.gate, row), floats(op.up, row), width(op.out), floats(op.out, row));
  }

  void run_row(const Add& op, int row) {
    add(floats(op.a, row), floats(op.b, row), width(op.out), floats(op.out, row));
  }

  void run_row(const Turns& op, int row) {
    rope_turns(program_.ropes[op.table], places_[row].position, floats(op.out, row));
  }

  void run_row(const Rope& op, int row) {
    const float* turns = floats(schedule_.turns[op.table], row);
    for (int i = 0; i < width(op.in); i += op.head_size) {
      rope_head(program_.ropes[op.table], turns, floats(op.in, row) + i, op.head_size, floats(op.out, row) + i);
    }
  }

  void run_row(const CacheWrite& op, int row) {
    const int heads = program_.caches[op.cache].kv_heads;
    const int size = program_.caches[op.cache].head_size;
    const auto [position, page] = places_[row];
    for (int head = 0; head < heads; ++head) {
      cache_kernels_.write_head(floats(op.keys, row) + head * size, floats(op.values, row) + head * size, size,
                                position % kPageTokens, head_in_first_page(op.cache, head) + page * page_.bytes);
    }
  }

  void run_row(const SelectRows& op, int row) {
    std::copy_n(floats(op.in, batch_->output_rows[row]), width(op.in), floats(op.out, row));
  }

  void run_row(Choose /*op*/, int row) {
    likeliest_[row] = likeliest(floats(program_.logits, row), width(program_.logits));
  }

  // Inputs of products: a task is a row. A single row is prepared by each thread for itself instead, which is quicker
  // than waiting for one to do it and then fetching the result from that core's cache.

  int count_tasks(const PrepareStage& stage) const { return count(stage.rows) > 1 ? count(stage.rows) : 0; }

  template <class Place>
  void prepare(const PrepareStage& stage, int row, float* work, const Place& place_of_form) const {
    if (stage.norm) normalise(*stage.norm, row, work);
    for (int form = 0; form < std::ssize(stage.forms); ++form) {
      stage.forms[form].format->prepare(stage.norm ? work : floats(stage.in, row), width(stage.in),
                                        place_of_form(form));
    }
  }

  void run_task(const PrepareStage& stage, int row, float* work) {
    prepare(stage, row, work, [&](int form) { return bytes(stage.forms[form].buffer, row); });
  }

  // Products: a task is a tile. The matrices' rows run fastest, so that a thread keeps its tokens in its cache.

  // Small tiles end a stage evenly; large ones reuse the inputs more.
  int tile_rows(const ProductStage& stage) const { return count(stage.rows) > 4 ? kTileRows : kStripRows; }
  int row_tiles(const ProductStage& stage, const Product& product) const {
    return ceil_div(width(product.out), tile_rows(stage));
  }
  int row_tiles(const ProductStage& stage) const {
    int tiles = 0;
    for (const Product& product : stage.products) tiles += row_tiles(stage, product);
    return tiles;
  }

  int count_tasks(const ProductStage& stage) const {
    return row_tiles(stage) * ceil_div(count(stage.rows), kTileTokens);
  }

  void run_products(const ProductStage& stage, int index, int task, Workspace& workspace) {
    const int first_token = task / row_tiles(stage) * kTileTokens;
    const Product* product = stage.products.data();
    int tile = task % row_tiles(stage);
    while (tile >= row_tiles(stage, *product)) tile -= row_tiles(stage, *product++);
    const int first_row = tile * tile_rows(stage);
    const int rows = std::min(tile_rows(stage), width(product->out) - first_row);
    const int tokens = std::min(kTileTokens, count(stage.rows) - first_token);

    const auto& inputs = std::get<PrepareStage>(schedule_.stages[index - 1]);
    const auto stride_of = [&](int form) { return schedule_.buffers[inputs.forms[form].buffer].stride; };
    const auto input_of = [&](int form) {
      if (count(stage.rows) > 1) return bytes(inputs.forms[form].buffer, first_token);
      uint8_t* place = workspace.prepared;
      for (int earlier = 0; earlier < form; ++earlier) place += stride_of(earlier);
      return place;
    };
    if (count(stage.rows) == 1 && std::exchange(workspace.prepared_for, index) != index) {
      prepare(inputs, 0, workspace.floats, input_of);
    }

    const auto multiply = [&](const Factor& factor, float* sums) {
      const Linear& op = factor.linear;
      const Weight& weight = weights_[op.weight];
      weight.kernel->multiply({weight.source, weight.strips + first_row / kStripRows * weight.strip_bytes, first_row,
                               rows, width(op.in), input_of(factor.form), stride_of(factor.form), tokens, sums,
                               workspace.floats + 2 * kTileSums});
      const float* bias = op.bias == kNone ? nullptr : weights_[op.bias].values.data() + first_row;
      if (bias == nullptr && op.scale * weight.scale == 1) return;
      for (int token = 0; token < tokens; ++token)
        scale_and_shift(sums + token * kTileRows, op.scale * weight.scale, bias, rows);
    };
    multiply(product->main, workspace.floats);
    if (product->up) multiply(*product->up, workspace.floats + kTileSums);
    for (int token = 0; token < tokens; ++token) {
      store_sums(*product, workspace.floats + token * kTileRows, first_token + token, first_row, rows);
    }
  }

  void store_sums(const Product& product, const float* sums, int token, int first_row, int rows) {
    float* out = floats(product.out, token) + first_row;
    if (product.up) {
      kernels_.gated(product.activation, sums, sums + kTileSums, rows, out);
    } else if (product.residual != kNone) {
      add(floats(product.residual, token) + first_row, sums, rows, out);
    } else {
      std::copy_n(sums, rows, out);
    }
  }

  // Attention: a task is a few queries of one sequence and key head.

  int group_size(const Attention& op) const { return op.heads / program_.caches[op.cache].kv_heads; }

  // Fewer than a tile could hold when that is the only way to give every thread some work.
  int tile_queries(const Attention& op) const {
    return std::clamp(count(Rows::kTokens) * op.heads / pool_.size(), 1, AttentionTile::kMaxQueries);
  }
  int query_tiles(const Attention& op, const Batch::Sequence& sequence) const {
    return ceil_div(sequence.rows * group_size(op), tile_queries(op));
  }

  int count_tasks(const Attention& op) const {
    int tiles = 0;
    for (const Batch::Sequence& sequence : batch_->sequences) tiles += query_tiles(op, sequence);
    return tiles * program_.caches[op.cache].kv_heads;
  }

  void run_task(const Attention& op, int task, float* work) {
    const int kv_heads = program_.caches[op.cache].kv_heads;
    const int size = program_.caches[op.cache].head_size;
    const Batch::Sequence* sequence = batch_->sequences.data();
    while (task >= query_tiles(op, *sequence) * kv_heads) task -= query_tiles(op, *sequence++) * kv_heads;
    const int kv_head = task / query_tiles(op, *sequence);
    const int first = task % query_tiles(op, *sequence) * tile_queries(op);
    const int group = group_size(op);

    AttentionTile tile{.count = std::min(tile_queries(op), sequence->rows * group - first),
                       .head_size = size,
                       .scale = op.scale,
                       .head = head_in_first_page(op.cache, kv_head),
                       .page_stride = page_.bytes,
                       .pages = sequence->pages.data(),
                       .work = work};
    for (int i = 0; i < tile.count; ++i) {
      const int row = sequence->first_row + (first + i) / group;
      const int column = (kv_head * group + (first + i) % group) * size;
      tile.queries[i] = floats(op.queries, row) + column;
      tile.outputs[i] = floats(op.out, row) + column;
      tile.lengths[i] = places_[row].position + 1;
    }
    cache_kernels_.attend(tile);
  }

  const Program& program_;
  const Kernels& kernels_;
  const CacheKernels& cache_kernels_;
  ThreadPool& pool_;
  const Weights weights_;
  const Schedule schedule_;
  const PageLayout page_;
  HostBuffer arena_;
  HostBuffer cache_;
  HostBuffer work_;
  std::vector<Workspace> workspaces_;

  const Batch* batch_ = nullptr;
  std::vector<int> tasks_;     // for each stage
  std::vector<Place> places_;  // for each row
  std::vector<int32_t> likeliest_;
};

}  // namespace

MemoryNeeds executor_needs(const Program& program, const Limits& limits, const Machine& machine) {
  const Schedule schedule = make_schedule(program, machine.kernels, limits, {machine.fuse});
  return {.weights = Weights::bytes(program, machine.kernels),
          .cache = lay_out_page(program, *machine.kernels.cache(limits.cache_type)).bytes * limits.pages,
          .scratch = schedule.arena_bytes + workspace_bytes(program, limits, schedule) * machine.pool.size()};
}

std::unique_ptr<Executor> make_executor(const Program& program, const Limits& limits, const Machine& machine) {
  return std::make_unique<CpuExecutor>(program, limits, machine);
}

}  // namespace onebit::cpu
