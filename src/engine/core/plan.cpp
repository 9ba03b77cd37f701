#include "engine/core/plan.h"

#include <algorithm>

#include "base/fail.h"
#include "base/memory.h"
#include "cache/scheduler.h"
#include "engine/core/model.h"
#include "engine/vision/tile_encoder.h"

namespace onebit {
namespace {

constexpr int kContextStep = 512;  // a context that the planner chooses is a multiple of this
// A step can return logits for at least this many rows, so that a prompt that wants every
// position's logits is still prefilled in chunks.
constexpr int kMinOutputs = 32;
constexpr uint64_t kMaxCheckpointBytes = uint64_t{2} << 30;
constexpr int kCheckpointsPerSequence = 4;
// The part of a memory budget that is left for the executable, the tokenizer, requests and drivers.
constexpr size_t kUnplannedBytes = size_t{256} << 20;

// Returns `total` minus `used`, or 0 if that would be negative.
uint64_t left_of(uint64_t total, uint64_t used) { return total - std::min(total, used); }

// Returns the name of the kernel for each node. Throws for an op that the back end cannot run.
std::vector<std::string> choose_kernels(const Program& program, const Backend& backend) {
  std::vector<std::string> kernels;
  for (const Node& node : program.nodes) {
    Support support = backend.supports(program, node.op);
    if (!support.supported) {
      std::string what(op_name(node.op));
      if (const WeightId id = op_main_weight(node.op); id != kNone) {
        const Tensor& tensor = *program.weights[id];
        what += fmt::format(" with {} ({})", tensor.name, type_info(tensor.matrix.type).name);
      }
      if (node.layer != kNone) what += fmt::format(" in layer {}", node.layer);
      fail(ErrorCode::kUnsupported, "the {} cannot run {}: {}", backend.info().name, what,
           support.text);
    }
    kernels.push_back(std::move(support.text));
  }
  return kernels;
}

// The rows of a step that are reserved for draft tokens. Speculation helps only while few sequences
// run, so there is room for two full drafts at most.
int draft_rows(const PlanOptions& options) {
  if (options.speculation.kind == Speculation::Kind::kOff) return 0;
  return options.speculation.max_draft_tokens * std::min(options.sequences, 2);
}

// Throws if the model has a table of position embeddings that is shorter than the context.
void check_positions(const Program& program, int context) {
  for (const Node& node : program.nodes) {
    const auto* embed = std::get_if<Embed>(&node.op);
    if (embed == nullptr || embed->index != Embed::Index::kPosition) continue;
    if (const int64_t positions = program.weights[embed->table]->matrix.rows; context > positions) {
      fail(ErrorCode::kUsage,
           "a context of {} tokens was asked for, but the model has only {} positions", context,
           positions);
    }
  }
}

// Sizes the batch and the cache's pools for this context, with room for this many checkpoints
// (saved recurrent or sliding-window states, for prefix caching).
Limits limits_for(const Program& program, int context, int checkpoints, const Backend& backend,
                  const PlanOptions& options) {
  const int sequences = options.sequences;
  const int preferred_rows =
      options.batch_rows > 0 ? options.batch_rows : backend.info().preferred_rows;
  Limits limits{.sequences = sequences, .context = context, .cache_types = options.cache_types};
  if (is_causal(program)) {
    const int cache_tokens = std::max(context, options.cache_tokens);
    const int decode_rows = sequences + draft_rows(options);
    limits.rows = std::max(std::min(preferred_rows, cache_tokens), decode_rows);
    limits.outputs = std::min(limits.rows, std::max(decode_rows, kMinOutputs));
    limits.pages = ceil_div(cache_tokens, kPageTokens);
  } else {
    // An encoder computes each input in one step, and holds its pages for that step only. Each
    // input may leave its last page partly empty.
    limits.rows = limits.outputs = std::max({context, preferred_rows, sequences});
    limits.pages = ceil_div(limits.rows, kPageTokens) + sequences;
  }
  if (!program.states.empty()) {
    const int draft_slots = std::min(draft_rows(options), kDraftSlots);
    limits.slots = sequences + draft_slots + checkpoints;
  }
  if (const int window = widest_window(program); window > 0) {
    // A window that is not aligned to pages reaches into one more page at each end.
    const int64_t pages_per_window = ceil_div(std::min(window, context), kPageTokens) + 2;
    const int64_t pages_per_step = ceil_div(limits.rows, kPageTokens);
    const int64_t wanted = pages_per_window * (sequences + checkpoints) + pages_per_step;
    limits.window_pages = static_cast<int>(std::min<int64_t>(wanted, limits.pages));
  }
  return limits;
}

MemoryNeeds operator+(const MemoryNeeds& a, const MemoryNeeds& b) {
  return {a.weights + b.weights, a.cache + b.cache, a.scratch + b.scratch};
}

// Chooses the sizes that the options leave open, so that the model, any draft model and `tower`,
// the memory of its vision tower, fit.
class MemoryPlanner {
 public:
  MemoryPlanner(const ModelProgram& model, const Backend& backend, const PlanOptions& options,
                const Plan& plan, const MemoryNeeds& tower = {})
      : model_(model),
        backend_(backend),
        options_(options),
        draft_(plan.draft.get()),
        tower_(tower),
        available_(plan.available),
        usable_(options.memory_budget > 0 ? available_ : available_ / 10 * 9) {}

  // Sets the plan's limits, checkpoints and memory.
  void fill(Plan& plan) {
    const int min_context = options_.context > 0 ? options_.context : kContextStep;
    const uint64_t resident_bytes = needs(min_context, 0).total();  // with no expert streamed
    const size_t min_expert_bytes = backend_.min_expert_bytes(model_.program);
    if (options_.streams_experts.value_or(false) && min_expert_bytes == 0) {
      fail(ErrorCode::kUnsupported,
           "--ssd-streaming needs a mixture of experts and a device that streams them, not {} on "
           "the {} ({})",
           model_.architecture, backend_.info().name, backend_.info().description);
    }
    if (options_.streams_experts.value_or(resident_bytes > available_))
      expert_bytes_ = min_expert_bytes;

    const int context = options_.context > 0 ? options_.context : choose_context();
    check_positions(model_.program, context);
    plan.checkpoints = choose_checkpoints(context);
    if (streams_experts()) {
      // The cache of streamed experts gets the memory that is left, capped at twice what the whole
      // model needs without streaming.
      const uint64_t extra = std::min(spare_bytes(context, plan.checkpoints), 2 * resident_bytes);
      expert_bytes_ += static_cast<size_t>(extra);
    }
    plan.limits = limits(context, plan.checkpoints);
    if (draft_ != nullptr) plan.draft_limits = draft_limits(context);
    plan.memory = needs(context, plan.checkpoints);
  }

 private:
  bool streams_experts() const { return expert_bytes_ > 0; }

  Limits limits(int context, int checkpoints) const {
    Limits result = limits_for(model_.program, context, checkpoints, backend_, options_);
    result.expert_bytes = expert_bytes_;
    return result;
  }
  Limits draft_limits(int context) const {
    return limits_for(draft_->graph.program, context, 0, backend_, options_);
  }

  // The memory of the model, its tower and the draft model together.
  MemoryNeeds needs(int context, int checkpoints) const {
    const MemoryNeeds target =
        backend_.needs(model_.program, limits(context, checkpoints)) + tower_;
    if (draft_ == nullptr) return target;
    return target + backend_.needs(draft_->graph.program, draft_limits(context));
  }
  uint64_t spare_bytes(int context, int checkpoints) const {
    return left_of(usable_, needs(context, checkpoints).total());
  }

  // Returns how many prefix-cache checkpoints (saved recurrent or sliding-window states) to make
  // room for. They get up to half of the free memory, or an eighth if experts are streamed.
  int choose_checkpoints(int context) const {
    if (options_.checkpoints) return *options_.checkpoints;
    if (model_.program.states.empty() && widest_window(model_.program) == 0) return 0;
    const uint64_t bytes_without = needs(context, 0).total();
    const uint64_t bytes_each = std::max<uint64_t>(1, needs(context, 1).total() - bytes_without);
    const uint64_t share = left_of(available_, bytes_without) / (streams_experts() ? 8 : 2);
    const uint64_t affordable = std::min(kMaxCheckpointBytes, share) / bytes_each;
    const uint64_t useful = kCheckpointsPerSequence * (options_.sequences + uint64_t{1});
    return static_cast<int>(std::min(affordable, useful));
  }

  // The context gets all spare memory, or a quarter of it if streamed experts need it too.
  int choose_context() const {
    const int checkpoints = options_.checkpoints.value_or(kCheckpointsPerSequence);
    const uint64_t kept_for_experts =
        streams_experts() ? spare_bytes(kContextStep, checkpoints) / 4 * 3 : 0;
    return largest_context(model_.trained_context, [&](int context) {
      return needs(context, checkpoints).total() <= usable_ - kept_for_experts;
    });
  }

  const ModelProgram& model_;
  const Backend& backend_;
  const PlanOptions& options_;
  const Model* draft_;
  const MemoryNeeds tower_;
  const uint64_t available_;
  // What the planner's own choices may fill: 90% of free memory, or all of a budget, from which
  // make_plan() has taken a margin already.
  const uint64_t usable_;
  size_t expert_bytes_ = 0;  // the size of the cache of streamed experts; 0 if none are streamed
};

// Plans the model with its vision tower. Throws if the tower cannot run, or does not fit.
Plan with_tower(Plan plan, const ModelProgram& model, const Backend& backend,
                const PlanOptions& options) {
  MemoryNeeds tower;
  for (const auto& [program, limits] : tower_programs(*model.vision)) {
    choose_kernels(*program, backend);
    tower = tower + backend.needs(*program, limits);
  }
  MemoryPlanner(model, backend, options, plan, tower).fill(plan);
  if (plan.fits()) return plan;
  fail(ErrorCode::kOutOfMemory,
       "its vision tower needs {} more on the {}; try a smaller -c or --image-max-tokens",
       format_bytes(tower.total()), backend.info().name);
}

}  // namespace

int largest_context(int trained_context, const std::function<bool(int context)>& fits) {
  if (trained_context <= kContextStep || fits(trained_context)) return trained_context;
  int low = 1;  // the bounds of a binary search, in steps of kContextStep
  int high = trained_context / kContextStep;
  while (low < high) {
    const int middle = (low + high + 1) / 2;
    if (fits(middle * kContextStep)) {
      low = middle;
    } else {
      high = middle - 1;
    }
  }
  return low * kContextStep;
}

Plan make_plan(const ModelProgram& model, const Backend& backend, const PlanOptions& options) {
  if (!backend.supports_cache(options.cache_types)) {
    fail(ErrorCode::kUnsupported, "the {} ({}) has no KV cache with {}", backend.info().name,
         backend.info().description, describe(options.cache_types));
  }
  Plan plan{.available = std::max(backend.available_bytes(), options.assumed_free_bytes),
            .kernels = choose_kernels(model.program, backend)};
  if (options.memory_budget > 0) {
    const size_t margin = std::min(options.memory_budget / 4, kUnplannedBytes);
    plan.available = std::min(plan.available, options.memory_budget - margin);
  }
  plan.speculation = options.speculation;
  plan.state = options.state;
  if (options.speculation.kind == Speculation::Kind::kHead && model.program.draft_start == kNone) {
    fail(ErrorCode::kUnsupported,
         "--spec-type draft-mtp needs a model with a head for multi-token prediction");
  }
  if (options.speculation.kind == Speculation::Kind::kModel) {
    plan.draft = std::make_shared<Model>(
        make_model(open_model_file(options.speculation.model_path), {.context = options.context}));
    choose_kernels(plan.draft->graph.program, backend);
  }
  if (model.vision && options.reads_images) {
    try {
      return with_tower(plan, model, backend, options);
    } catch (const Error& error) {
      plan.why_no_images = error.what();
    }
  }
  MemoryPlanner(model, backend, options, plan).fill(plan);
  return plan;
}

ProgramOptions program_options(const PlanOptions& options) {
  ProgramOptions result;
  result.context = options.context;
  result.drafting_head = options.speculation.kind == Speculation::Kind::kHead;
  return result;
}

std::string itemise(const MemoryNeeds& memory) {
  return fmt::format("weights {} + cache {} + scratch {} = {}", format_bytes(memory.weights),
                     format_bytes(memory.cache), format_bytes(memory.scratch),
                     format_bytes(memory.total()));
}

void require_fit(const Plan& plan, const DeviceInfo& device) {
  if (plan.fits()) return;
  const bool weights_fit =
      plan.memory.weights < plan.available && plan.limits.context > kContextStep;
  fail(ErrorCode::kOutOfMemory,
       "the model does not fit on the {} with a context of {} tokens: {}, but {} is free; try {}{}",
       device.name, plan.limits.context, itemise(plan.memory), format_bytes(plan.available),
       weights_fit ? "a smaller context (-c)" : "a smaller model",
       device.kind == DeviceKind::kCpu ? "" : ", or --device cpu");
}

}  // namespace onebit
