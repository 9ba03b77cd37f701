#include "engine/core/plan.h"

#include <algorithm>

#include "base/fail.h"
#include "base/memory.h"
#include "cache/scheduler.h"
#include "engine/core/model.h"

namespace onebit {
namespace {

constexpr int kMinChosenContext = 512;
constexpr int kMinOutputs =
    32;  // so that a prompt whose every logit is wanted still goes in chunks
constexpr uint64_t kCheckpointBytes = uint64_t{2} << 30;
constexpr size_t kUnplannedBytes =
    size_t{256} << 20;  // of a budget: the program, the tokenizer, requests, a driver
constexpr int kCheckpointsPerSequence = 4;

std::vector<std::string> place(const Program& program, const Backend& backend) {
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

// Drafts pay while few sequences run, so those share the room for one or two.
int guessed_rows(const PlanOptions& options) {
  return options.speculation.kind == Speculation::Kind::kOff
             ? 0
             : options.speculation.max_draft_tokens * std::min(options.sequences, 2);
}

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

// Sizes the pools for a context, with that many checkpoints beside the running sequences.
Limits limits_for(const Program& program, int context, int checkpoints, const Backend& backend,
                  const PlanOptions& options) {
  const bool causal = is_causal(program);
  int tokens = std::max(context, options.cache_tokens);
  const int wanted_rows =
      options.batch_rows > 0 ? options.batch_rows : backend.info().preferred_rows;
  int rows = std::max(std::min(wanted_rows, tokens), options.sequences + guessed_rows(options));
  if (!causal) {  // each input is read whole, and holds its pages for that step only
    rows = std::max({context, wanted_rows, options.sequences});
    tokens = rows + options.sequences * kPageTokens;
  }
  Limits limits{
      .rows = rows,
      .outputs =
          causal ? std::min(rows, std::max(options.sequences + guessed_rows(options), kMinOutputs))
                 : rows,
      .sequences = options.sequences,
      .context = context,
      .pages = ceil_div(tokens, kPageTokens),
      .cache_type = options.cache_type};
  if (!program.states.empty())
    limits.slots = options.sequences + std::min(guessed_rows(options), kDraftSlots) + checkpoints;
  if (const int window = widest_window(program); window > 0) {
    const int64_t each = ceil_div(std::min(window, context), kPageTokens) + 2;
    const int64_t wanted = each * (options.sequences + checkpoints) + ceil_div(rows, kPageTokens);
    limits.window_pages = static_cast<int>(std::min<int64_t>(wanted, limits.pages));
  }
  return limits;
}

// Chooses what the options leave open, so that the model and any draft model fit.
class Sizer {
 public:
  Sizer(const ModelProgram& model, const Backend& backend, const PlanOptions& options,
        const Plan& plan)
      : model_(model),
        backend_(backend),
        options_(options),
        draft_(plan.draft.get()),
        available_(plan.available),
        // A budget has its margin already.
        usable_(options.memory_budget > 0 ? available_ : available_ / 10 * 9) {}

  void settle(Plan& plan) {
    const uint64_t resident =
        needs(options_.context > 0 ? options_.context : kMinChosenContext, 0).total();
    const size_t least = backend_.min_expert_bytes(model_.program);
    if (options_.streams_experts.value_or(false) && least == 0) {
      fail(ErrorCode::kUnsupported,
           "--ssd-streaming needs a mixture of experts and a device that streams them, not {} on "
           "the {} ({})",
           model_.architecture, backend_.info().name, backend_.info().description);
    }
    if (options_.streams_experts.value_or(resident > available_)) expert_bytes_ = least;
    const int context = options_.context > 0 ? options_.context : choose_context();
    check_positions(model_.program, context);
    plan.checkpoints = choose_checkpoints(context);
    if (expert_bytes_ > 0)
      expert_bytes_ +=
          static_cast<size_t>(std::min(spare(context, plan.checkpoints), 2 * resident));
    plan.limits = limits(context, plan.checkpoints);
    if (draft_ != nullptr) plan.draft_limits = draft_limits(context);
    plan.memory = needs(context, plan.checkpoints);
  }

 private:
  Limits limits(int context, int checkpoints) const {
    Limits made = limits_for(model_.program, context, checkpoints, backend_, options_);
    made.expert_bytes = expert_bytes_;
    return made;
  }
  Limits draft_limits(int context) const {
    return limits_for(draft_->graph.program, context, 0, backend_, options_);
  }

  MemoryNeeds needs(int context, int checkpoints) const {
    const MemoryNeeds own = backend_.needs(model_.program, limits(context, checkpoints));
    if (draft_ == nullptr) return own;
    const MemoryNeeds more = backend_.needs(draft_->graph.program, draft_limits(context));
    return {own.weights + more.weights, own.cache + more.cache, own.scratch + more.scratch};
  }
  uint64_t spare(int context, int checkpoints) const {
    return usable_ - std::min(usable_, needs(context, checkpoints).total());
  }

  // As many as kCheckpointBytes and half of the free memory hold.
  int choose_checkpoints(int context) const {
    if (options_.checkpoints) return *options_.checkpoints;
    if (model_.program.states.empty() && widest_window(model_.program) == 0) return 0;
    const uint64_t bare = needs(context, 0).total();
    const uint64_t budget = std::min(
        kCheckpointBytes, (available_ - std::min(available_, bare)) / (expert_bytes_ > 0 ? 8 : 2));
    const uint64_t each = std::max<uint64_t>(1, needs(context, 1).total() - bare);
    return static_cast<int>(
        std::min(budget / each, kCheckpointsPerSequence * (options_.sequences + uint64_t{1})));
  }

  // The model's whole context if that fits, else the most that does in steps of 512 tokens.
  // Streamed experts keep three quarters of the spare memory.
  int choose_context() const {
    const int checkpoints = options_.checkpoints.value_or(kCheckpointsPerSequence);
    const uint64_t room =
        usable_ - (expert_bytes_ > 0 ? spare(kMinChosenContext, checkpoints) / 4 * 3 : 0);
    const auto fits = [&](int context) { return needs(context, checkpoints).total() <= room; };
    if (model_.trained_context <= kMinChosenContext || fits(model_.trained_context))
      return model_.trained_context;
    int least = 1;
    for (int most = model_.trained_context / kMinChosenContext; least < most;) {
      const int middle = (least + most + 1) / 2;
      if (fits(middle * kMinChosenContext)) {
        least = middle;
      } else {
        most = middle - 1;
      }
    }
    return least * kMinChosenContext;
  }

  const ModelProgram& model_;
  const Backend& backend_;
  const PlanOptions& options_;
  const Model* draft_;
  const uint64_t available_;
  const uint64_t usable_;
  size_t expert_bytes_ = 0;
};

}  // namespace

Plan make_plan(const ModelProgram& model, const Backend& backend, const PlanOptions& options) {
  if (!backend.supports_cache(options.cache_type)) {
    fail(ErrorCode::kUnsupported, "the {} ({}) has no 8-bit cache", backend.info().name,
         backend.info().description);
  }
  Plan plan{.available = backend.available_bytes(), .kernels = place(model.program, backend)};
  if (options.memory_budget > 0) {
    plan.available =
        std::min(plan.available,
                 options.memory_budget - std::min(options.memory_budget / 4, kUnplannedBytes));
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
    place(plan.draft->graph.program, backend);
  }
  Sizer(model, backend, options, plan).settle(plan);
  return plan;
}

ProgramOptions program_options(const PlanOptions& options) {
  ProgramOptions made;
  made.context = options.context;
  made.drafting_head = options.speculation.kind == Speculation::Kind::kHead;
  return made;
}

std::string itemise(const MemoryNeeds& memory) {
  return fmt::format("weights {} + cache {} + scratch {} = {}", format_bytes(memory.weights),
                     format_bytes(memory.cache), format_bytes(memory.scratch),
                     format_bytes(memory.total()));
}

void require_fit(const Plan& plan, const Backend& backend) {
  if (plan.fits()) return;
  const bool weights_fit =
      plan.memory.weights < plan.available && plan.limits.context > kMinChosenContext;
  fail(ErrorCode::kOutOfMemory,
       "the model does not fit on the {} with a context of {} tokens: {}, but {} is free; try {}{}",
       backend.info().name, plan.limits.context, itemise(plan.memory), format_bytes(plan.available),
       weights_fit ? "a smaller context (-c)" : "a smaller model",
       backend.info().kind == DeviceKind::kCpu ? "" : ", or --device cpu");
}

}  // namespace onebit
