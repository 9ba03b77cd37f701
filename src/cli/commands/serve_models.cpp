#include "cli/commands/serve_models.h"

#include <algorithm>
#include <filesystem>

#include "base/fail.h"
#include "base/log.h"
#include "base/memory.h"
#include "cli/answer.h"
#include "cli/flags/metadata_overrides.h"
#include "cli/model_defaults.h"
#include "cli/platform.h"
#include "cli/progress.h"
#include "server/hosting/model_pool.h"

namespace onebit::cli {
namespace {

namespace fs = std::filesystem;
using server::Purpose;

constexpr size_t kMaxFileBytes = 1 << 20;

// The defaults of a model that is served on demand. Its context is at most kUsualContext, and is
// lowered as far as kModestContext to leave memory for other models.
constexpr double kIdleSeconds = 300;
constexpr int kUsualContext = 32768;
constexpr int kModestContext = 8192;

// A local model is named after its file or folder. Any other keeps the name that it was given by.
std::string default_name(const std::string& model) {
  std::error_code ignored;
  const fs::path path = fs::absolute(model, ignored).lexically_normal();
  return fs::exists(path, ignored)
             ? (path.has_filename() ? path : path.parent_path()).filename().string()
             : model;
}

// Returns the options of a model in the --config file. It inherits the command line's `options`,
// except those that describe the command-line MODEL's own files or output format. Its paths are
// relative to `folder`.
ServedOptions from_entry(const server::ModelEntry& entry, ServedOptions options,
                         const fs::path& folder) {
  GenerationOptions& generation = options.generation;
  const std::array files{&options.model.tokenizer, &generation.template_file,
                         &generation.grammar_file, &generation.json_schema_file,
                         &options.model.vision.mmproj};
  for (std::string* file : files) file->clear();
  generation.grammar = generation.json_schema = options.pooling = "";
  generation.sampling.logit_bias.reset();
  options.embeddings = options.reranking = false;
  StateOptions& state = options.model.plan.state;
  options.model.draft_model = state.provider = "";
  if (options.model.spec_type != "none") options.model.spec_type.clear();
  const auto names_device = [](const std::string& flag) {
    return flag.starts_with("--device") || flag == "-dev";
  };
  if (std::ranges::any_of(entry.flags, names_device)) state.prefill_device.reset();
  apply_model_flags(entry.flags, options);
  for (std::string* file : files) {
    if (!file->empty()) *file = (folder / *file).string();
  }
  for (LoraOption& adapter : options.model.adapters)
    adapter.path = (folder / adapter.path).string();
  options.model.model = entry.model;
  for (std::string* model : {&options.model.model, &options.model.draft_model}) {
    if (std::error_code ignored; !model->empty() && fs::exists(folder / *model, ignored))
      *model = (folder / *model).string();
  }
  options.service.name = entry.name;
  options.service.aliases = entry.aliases;
  options.preload = entry.preload;
  return options;
}

// Runs `work`, and puts the model's name in front of any error message.
void naming_model_in_errors(const std::string& name, const std::function<void()>& work) {
  try {
    work();
  } catch (const Error& error) {
    fail(error.code(), "the model '{}': {}", printable(name), error.what());
  }
}

// Returns the pooling that --pooling gives as `name`. Without that flag, returns nothing if the
// model has a pooling of its own, and last-token pooling if not.
std::optional<Pooling> choose_pooling(const Model& model, const std::string& name) {
  if (name == "none") return Pooling::kPerToken;
  if (!name.empty())
    return name == "mean" ? Pooling::kMean : name == "cls" ? Pooling::kFirst : Pooling::kLast;
  const EncoderInputs inputs(model);
  if (inputs.pooling()) return std::nullopt;
  if (const auto type = model.file.metadata.integer(model.graph.architecture + ".pooling_type");
      type.value_or(0) != 0) {
    fail(ErrorCode::kUnsupported,
         "the model's pooling_type, {}, is not for embeddings; see --pooling", *type);
  }
  log_info("pooling: last, as the model names none; see --pooling");
  return Pooling::kLast;
}

// An encoder model either embeds or reranks, so it needs no flag to say which.
Purpose choose_purpose(const ServedOptions& options, const Model& model) {
  if (options.reranking || options.pooling == "rank") return Purpose::kRanking;
  if (options.embeddings) return Purpose::kEmbedding;
  if (is_causal(model.graph.program)) return Purpose::kText;
  return EncoderInputs(model).ranks() ? Purpose::kRanking : Purpose::kEmbedding;
}

server::ServiceOptions service_options(const ServedOptions& options, const Model& model) {
  const GenerationOptions& generation = options.generation;
  server::ServiceOptions result = options.service;
  result.purpose = choose_purpose(options, model);
  if (result.purpose == Purpose::kEmbedding)
    result.pooling = choose_pooling(model, options.pooling);
  if (generation.max_tokens >= 0) result.defaults.max_tokens = generation.max_tokens;
  result.defaults.sampling = generation.sampling.over(model_sampling_defaults(model.file.metadata));
  result.defaults.stop = generation.stop;
  result.system = generation.system.value_or("");
  result.opening_turns = generation.messages;
  result.defaults.ignore_eos = generation.ignore_eos;
  result.template_source = generation.template_source;
  if (!generation.template_file.empty()) {
    result.template_source = read_plain_text(generation.template_file, kMaxFileBytes);
    if (result.template_source.empty())
      fail(ErrorCode::kUsage, "{} is empty", printable(generation.template_file));
  }
  result.template_kwargs = generation.template_kwargs;
  if (options.reasoning != "auto") result.thinking.enabled = options.reasoning == "on";
  if (generation.reasoning_budget >= 0) result.thinking.budget = generation.reasoning_budget;
  result.output = output_format(generation);
  return result;
}

PlanOptions plan_options(const ServedOptions& options, const Runtime& runtime) {
  const Model& model = runtime.model();
  PlanOptions plan = runtime.plan_options;
  plan.sequences = runtime.device().kind == DeviceKind::kCpu ? 16 : 32;
  if (is_causal(model.graph.program)) {
    if (plan.batch_rows == 0) plan.batch_rows = runtime.device().preferred_rows;
    if (options.max_rows > 0) plan.batch_rows = std::min(plan.batch_rows, options.max_rows);
  } else {
    plan.speculation = {};
    plan.state = {};
    plan = encoder_plan(EncoderInputs(model, {}, plan.context), plan);
  }
  if (options.sequences > 0) plan.sequences = options.sequences;
  return plan;
}

// Opens the model's file with --override-kv applied. With no overrides it returns nothing, which
// leaves the opening to the Runtime.
std::optional<ModelFile> overridden_file(const ServedOptions& options) {
  if (options.overrides.entries().empty()) return std::nullopt;
  if (options.model.device.device == "npu")
    fail(ErrorCode::kUsage, "--override-kv cannot change a model that the NPU's runtime reads");
  ModelFile file = runtime::open_file(options.model, platform());
  apply_overrides(options.overrides, file.metadata);
  return file;
}

// The key under which the server's memory budget counts a device's memory, such as "cpu" or "gpu0".
// Models with the same key share that memory.
std::string memory_name(const DeviceInfo& info, const std::string& device) {
  const std::string number = device.substr(device.find_last_not_of("0123456789") + 1);
  return info.kind == DeviceKind::kCpu ? "cpu" : info.name + (number.empty() ? "0" : number);
}

// Opens a model for serving. The caller plans its memory, and then calls set_plan().
server::OpenedModel open_model(const ServedOptions& options, std::shared_ptr<Runtime>& runtime,
                               std::optional<ModelFile> file) {
  ModelOptions model_options = options.model;
  model_options.hidden_states =
      options.embeddings || options.reranking || options.pooling == "rank";
  model_options.vision.wanted = true;
  runtime = std::make_shared<Runtime>(model_options, platform(), std::move(file));
  const DeviceInfo device = runtime->device();
  server::Service service =
      server::make_service(service_options(options, runtime->model()), runtime->model());
  service.device = device.name;
  runtime->plan_options = plan_options(options, *runtime);
  server::MemoryClaim claim{.name = service.options.name,
                            .device = memory_name(device, options.model.device.device)};
  const int default_mixed_rows = device.kind == DeviceKind::kCpu ? 32 : 512;
  const int mixed_rows = options.mixed_rows > 0 ? options.mixed_rows : default_mixed_rows;
  const auto load = [runtime, mixed_rows] {
    std::unique_ptr<Engine> engine = runtime->load();
    engine->limit_mixed_steps(mixed_rows);
    // Requests are checked against this context, so a later load must not choose another.
    runtime->plan_options.context = engine->limits().context;
    return engine;
  };
  return {std::move(service), std::move(claim), load, runtime};
}

// Fixes the model's context, which routes report before it is loaded, and its share of the budget.
void set_plan(server::OpenedModel& opened, const Plan& plan) {
  set_limits(opened.service, plan.limits);
  opened.service.memory_bytes = opened.claim.bytes = plan.memory.total();
  opened.claim.device_bytes = std::max(plan.available / 10 * 9, opened.claim.bytes);
}

void log_plan(const server::OpenedModel& opened) {
  log_info(fmt::format("model {}: {} on the {}, with a context of {} tokens",
                       printable(opened.claim.name), format_bytes(opened.claim.bytes),
                       opened.service.device, opened.service.limits.context));
}

// Plans a model that is served on demand, within `memory` bytes. If nothing asks for a `context`,
// it leaves a quarter of that to other models, such as the embedding model of the same app.
Plan fit_on_demand(Runtime& runtime, int context, size_t memory) {
  if (context > 0 || runtime.plan_options.context > 0) return runtime.fit({context, memory});
  const PlanOptions unplanned = runtime.plan_options;
  Plan plan = runtime.fit({kUsualContext, memory / 4 * 3});
  if (plan.limits.context >= kModestContext) return plan;
  runtime.plan_options = unplanned;
  return runtime.fit({kModestContext, memory});
}

// Throws for a flag that means nothing without a model of its own.
void check_on_demand(const ServeOptions& options) {
  const ServedOptions& flags = options.first;
  const std::pair<const char*, bool> given[] = {
      {"--alias", !flags.service.name.empty()},
      {"--tokenizer", !flags.model.tokenizer.empty()},
      {"--override-kv", !flags.overrides.entries().empty()},
      {"--lora", !flags.model.adapters.empty()},
      {"--mmproj", !flags.model.vision.mmproj.empty()},
      {"--model-draft", !flags.model.draft_model.empty()},
      {"--prefill-provider", !flags.model.plan.state.provider.empty()},
      {"--rag-store", !options.rag.store.empty()}};
  for (const auto& [flag, is_given] : given) {
    if (is_given)
      fail(ErrorCode::kUsage, "MODEL is required with {}, or a --config that names models", flag);
  }
}

}  // namespace

std::vector<ServedOptions> list_models(const ServeOptions& options, const server::Config& config) {
  std::vector<ServedOptions> listed;
  if (!options.first.model.model.empty()) listed.push_back(options.first);
  for (const server::ModelEntry& entry : config.models) {
    naming_model_in_errors(
        entry.name, [&] { listed.push_back(from_entry(entry, options.first, config.folder)); });
  }
  DeviceOptions device = options.first.model.device;
  if (device.device == "npu") device.device = "auto";  // the NPU runs no encoder models
  const server::ServiceOptions service{.sleep_seconds = options.first.service.sleep_seconds};
  if (!options.encoder.empty())
    listed.push_back({.model = {.model = options.encoder, .device = device},
                      .service = service,
                      .embeddings = true});
  if (!options.reranker.empty())
    listed.push_back({.model = {.model = options.reranker, .device = device},
                      .service = service,
                      .reranking = true});
  if (listed.empty()) check_on_demand(options);
  if (!listed.empty() && !options.models_folder.empty()) {
    fail(ErrorCode::kUsage, "--models-dir is for a server with no model, but '{}' is named",
         printable(listed[0].model.model));
  }
  for (ServedOptions& each : listed) {
    if (each.service.name.empty()) each.service.name = default_name(each.model.model);
    apply_model_defaults(each.model, each.generation);
  }
  return listed;
}

// Every model is planned before any is loaded, so that each plan sees the device's memory still
// free.
ServedModels::ServedModels(const ServeOptions& options, const std::vector<ServedOptions>& listed,
                           std::optional<size_t> memory)
    : has_budget_(listed.size() != 1 || memory || !listed[0].preload ||
                  listed[0].service.sleep_seconds > 0),
      memory_(memory.value_or(SIZE_MAX)),
      models_(memory_, options.max_loaded) {
  if (listed.empty()) serve_on_demand(options);
  for (const ServedOptions& each : listed)
    has_budget_ ? naming_model_in_errors(each.service.name, [&] { add(each); }) : add(each);
  auto next = listed.begin();
  for (server::HostedModel& hosted : models_.all()) {
    if (!(next++)->preload) continue;
    if (const std::optional<Limits> limits = hosted.runner.preload()) {
      hosted.set_limits(*limits);
    } else {
      log_info(fmt::format("{} is not loaded yet: it does not fit beside the others",
                           hosted.service().options.name));
    }
  }
}

void ServedModels::add(const ServedOptions& options) {
  models_.add(open_listed(options), [this, options] { return open_listed(options); });
}

server::OpenedModel ServedModels::open_listed(const ServedOptions& options) {
  const std::lock_guard lock(opening_);
  std::shared_ptr<Runtime> runtime;
  server::OpenedModel opened = open_model(options, runtime, overridden_file(options));
  if (has_budget_) {
    set_plan(opened, runtime->fit({.memory = memory_}));
    log_plan(opened);
  } else {
    const Plan plan = runtime->plan();
    set_limits(opened.service, plan.limits);
    opened.service.memory_bytes = plan.memory.total();
  }
  if (opened.service.chat)
    log_info(fmt::format("format of tool calls: {}", opened.service.chat->call_format()));
  return opened;
}

void ServedModels::serve_on_demand(const ServeOptions& options) {
  ServedOptions flags = options.first;
  // A wrong device stops the start, rather than failing every request.
  if (flags.model.device.device != "npu" && flags.model.device.device != "hybrid")
    open_device(flags.model.device);
  if (flags.service.sleep_seconds == 0 && options.autoload)
    flags.service.sleep_seconds = kIdleSeconds;
  models_.serve_on_demand({.folder = options.models_folder,
                           .autoload = options.autoload,
                           .open = [this, flags](const hub::StoredModel& stored, int context) {
                             return open_stored(flags, stored, context);
                           }});
  log_info(
      "serving every model on this machine, each loaded when a request names it; `onebit list` "
      "shows them");
}

size_t ServedModels::free_when_empty(const std::string& device, const Runtime& runtime) {
  const size_t free_now = runtime.plan().available;
  size_t& known = free_bytes_[device];
  known = models_.budget().count_resident(device) == 0 ? free_now : std::max(known, free_now);
  return known;
}

server::OpenedModel ServedModels::open_stored(ServedOptions options, const hub::StoredModel& stored,
                                              int wanted_context) {
  options.model.model = options.service.name = stored.name;
  options.service.digest = stored.digest;
  // -c is exact. A larger wish of a request's, or a manifest's, is met as far as memory allows.
  const int flag_context = options.model.plan.context;
  apply_model_defaults(stored.defaults, options.model, options.generation);
  int context = std::exchange(options.model.plan.context, flag_context);
  if (wanted_context > (context > 0 ? context : kModestContext)) {
    context = wanted_context;
    options.model.plan.context = 0;
  }

  options.model.model = hub::loadable_path(stored, {progress_bar()});
  ModelFile file = runtime::open_file(options.model, platform());
  const Purpose purpose = server::stated_purpose(file);
  if (purpose == Purpose::kEmbedding) options.embeddings = true;
  if (purpose == Purpose::kRanking) options.reranking = true;
  if (purpose != Purpose::kText && options.model.device.device == "npu")
    options.model.device.device = "auto";  // the NPU runs no encoder models

  const std::lock_guard lock(opening_);
  std::shared_ptr<Runtime> runtime;
  server::OpenedModel opened = open_model(options, runtime, std::move(file));
  // The plan counts on the memory of the other models, which the budget unloads to make room.
  const size_t free_bytes = free_when_empty(opened.claim.device, *runtime);
  runtime->plan_options.assumed_free_bytes = free_bytes;
  try {
    set_plan(opened, fit_on_demand(*runtime, context, std::min(free_bytes / 10 * 9, memory_)));
    models_.budget().require_fit_alone(opened.claim);
    log_plan(opened);
  } catch (const Error& error) {
    if (error.code() != ErrorCode::kOutOfMemory) throw;
    set_limits(opened.service, runtime->plan().limits);
    opened.fits = false;
    opened.claim.bytes = 0;
    opened.load = [reason = std::string(error.what())]() -> std::unique_ptr<Engine> {
      throw server::ApiError(500, reason);
    };
  }
  runtime->plan_options.assumed_free_bytes = 0;
  return opened;
}

}  // namespace onebit::cli
