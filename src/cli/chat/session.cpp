#include "cli/chat/session.h"

#include <algorithm>
#include <utility>

#include "base/fail.h"
#include "base/log.h"
#include "cli/chat/line_editor.h"
#include "cli/model_defaults.h"
#include "cli/platform.h"
#include "image/image.h"
#include "runtime/vision.h"

namespace onebit::cli {
namespace {

constexpr int kUsualAnswerTokens = 4096;

GenerationOptions with_defaults(const hub::ModelDefaults& defaults, ModelOptions& model,
                                GenerationOptions flags, bool removes_system) {
  apply_model_defaults(defaults, model, flags);
  if (removes_system) flags.system.reset();
  validate(flags.sampling);
  return flags;
}

// Throws if the turns have an image, and the model reads none.
void require_sight(const Model& model, const std::vector<Turn>& turns) {
  for (const Turn& turn : turns) {
    for (const ContentPart& part : turn.content.parts()) {
      if (!part.image || model.graph.vision) continue;
      fail(ErrorCode::kBadInput, "'{}' is an image, but this model reads only text: {}",
           printable(part.image->name, 400), model.graph.why_no_images);
    }
  }
}

}  // namespace

struct Session::Loaded {
  Loaded(const ModelOptions& options, hub::ModelDefaults manifest,
         const GenerationOptions& generation)
      : defaults(std::move(manifest)),
        runtime(options, platform()),
        format(open_chat_format(runtime.model(), generation)),
        opening(start_conversation(runtime, generation)) {
    OutputBinder(runtime.model().tokenizer).bind(opening.output);  // a bad grammar fails early
  }

  void load() {
    engine = runtime.load();
    runtime.plan_options.context = engine->limits().context;
  }

  const hub::ModelDefaults defaults;
  Runtime runtime;
  const ChatFormat format;
  Conversation opening;  // the system message and the manifest's messages, which are never dropped
  std::unique_ptr<Engine> engine;
};

Session::Session(ModelOptions model, GenerationOptions generation)
    : model_flags_(std::move(model)), chosen_(std::move(generation)) {
  // Files are read once, since one may be a pipe.
  if (!chosen_.system_file.empty())
    chosen_.system = read_message(std::exchange(chosen_.system_file, ""));
  const OutputFormat output = output_format(chosen_);
  chosen_.grammar_file = chosen_.json_schema_file = "";
  (output.kind == OutputFormat::Kind::kGrammar ? chosen_.grammar : chosen_.json_schema) =
      output.source;
  model_flags_.vision.wanted = true;
  open(model_flags_);
  for (const std::string& path : chosen_.images) attach(path);
}

Session::~Session() = default;

void Session::open(const ModelOptions& flags) {
  ModelOptions options = flags;
  const hub::ModelDefaults defaults = defaults_of(options.model);
  GenerationOptions generation = with_defaults(defaults, options, chosen_, removed_system_);
  auto next = std::make_unique<Loaded>(options, defaults, generation);
  Request request = make_request(next->runtime.model(), generation);
  require_sight(next->runtime.model(), turns_);
  if (loaded_) loaded_->engine.reset();  // both may not fit
  next->load();
  loaded_ = std::move(next);
  model_flags_ = flags;
  settings_ = std::move(generation);
  request_ = std::move(request);
  first_seen_ = 0;
}

void Session::switch_model(const std::string& name) {
  ModelOptions flags = model_flags_;
  flags.model = name;
  flags.tokenizer = flags.draft_model = flags.vision.mmproj = "";
  flags.adapters.clear();
  if (flags.spec_type != "none") flags.spec_type.clear();
  open(flags);
}

void Session::set_context(int tokens) {
  ModelOptions flags = model_flags_;
  flags.plan.context = tokens;
  open(flags);
}

int Session::context() const { return loaded_->runtime.plan_options.context; }

void Session::require_prompt_fits(std::string_view text) const {
  loaded_->runtime.require_prompt_fits(text);
}

void Session::set_system(std::optional<std::string> text) {
  GenerationOptions generation = chosen_;
  const bool removes = !text;
  generation.system = std::move(text);
  apply(std::move(generation), removes);
}

void Session::apply(GenerationOptions generation, bool removes_system) {
  ModelOptions unused = model_flags_;
  GenerationOptions effective =
      with_defaults(loaded_->defaults, unused, generation, removes_system);
  Request request = make_request(loaded_->runtime.model(), effective);
  loaded_->opening = start_conversation(loaded_->runtime, effective);
  chosen_ = std::move(generation);
  removed_system_ = removes_system;
  settings_ = std::move(effective);
  request_ = std::move(request);
}

PreparedChat Session::prepare(size_t first_turn, size_t max_tokens) const {
  Conversation conversation = loaded_->opening;
  conversation.thinking.enabled = thinks_;
  conversation.turns.insert(conversation.turns.end(),
                            turns_.begin() + static_cast<ptrdiff_t>(first_turn), turns_.end());
  return loaded_->format.prepare(conversation, max_tokens);
}

// The earliest user's turn, from first_seen_ on, from which the prompt has at most `max_tokens`.
std::optional<size_t> Session::first_turn_within(size_t max_tokens) const {
  const size_t exchanges = (turns_.size() + 1) / 2;
  size_t low = first_seen_ / 2;
  for (size_t high = exchanges; low < high;) {
    const size_t middle = (low + high) / 2;
    try {
      prepare(2 * middle, max_tokens);
      high = middle;
    } catch (const PromptTooLong&) {
      low = middle + 1;
    }
  }
  return low < exchanges ? std::optional(2 * low) : std::nullopt;
}

void Session::answer() {
  if (!loaded_->engine) loaded_->load();  // another model failed to take its place
  const int wanted = settings_.max_tokens >= 0 ? settings_.max_tokens : kUsualAnswerTokens;
  const auto room = static_cast<size_t>(context() - std::min(wanted, context() / 4));
  size_t first = first_seen_;
  PreparedChat prepared;
  try {
    prepared = prepare(first, room);
  } catch (const PromptTooLong&) {
    // Each drop costs a prefill of all that stays, so it frees room for several turns.
    std::optional<size_t> found = first_turn_within(room / 3 * 2);
    if (!found) found = first_turn_within(room);
    first = found.value_or(turns_.size() - 1);
    try {
      prepared = prepare(first, context());
    } catch (const PromptTooLong&) {
      fail(ErrorCode::kBadInput, "the message is longer than the context of {} tokens; see -c",
           context());
    }
  }
  if (first > first_seen_) {
    log_info(fmt::format(
        "The context of {} tokens is nearly full, so the model no longer sees the oldest {} of {} "
        "messages.",
        context(), first, turns_.size()));
  }
  const Reply reply = stream_reply(*loaded_->engine, request_, prepared, take_interrupt);
  turns_.push_back({Role::kAssistant, reply.content, reply.reasoning});
  first_seen_ = first;
}

void Session::attach(const std::string& path) {
  const image::SharedFile file = runtime::read_image(path);
  Turn next{Role::kUser, attached_};
  next.content.add_image(file);
  require_sight(loaded_->runtime.model(), {next});
  image::decode(*file);  // so that damage is reported now
  attached_ = std::move(next.content);
}

void Session::send(const std::string& text) {
  turns_.push_back({Role::kUser, std::exchange(attached_, {})});
  turns_.back().content.add(text);
  try {
    answer();
  } catch (const Error&) {
    turns_.pop_back();
    throw;
  }
}

void Session::retry() {
  if (turns_.empty()) fail(ErrorCode::kUsage, "there is no answer to retry");
  Turn last = std::move(turns_.back());
  turns_.pop_back();
  try {
    answer();
  } catch (const Error&) {
    turns_.push_back(std::move(last));
    throw;
  }
}

void Session::clear() {
  turns_.clear();
  attached_ = {};
  first_seen_ = 0;
}

SavedChat Session::save() const {
  SavedChat chat{model_name(), settings_.system, turns_, {}, chosen_.stop};
  chat.parameters.insert(chosen_.sampling.numbers.begin(), chosen_.sampling.numbers.end());
  if (chosen_.max_tokens >= 0) chat.parameters["num_predict"] = chosen_.max_tokens;
  if (const std::optional<uint64_t> seed = chosen_.sampling.seed.value_or(std::nullopt);
      seed && *seed <= kMaxExactSeed) {
    chat.parameters["seed"] = static_cast<double>(*seed);
  }
  return chat;
}

void Session::restore(SavedChat chat) {
  require_sight(loaded_->runtime.model(), chat.turns);
  GenerationOptions generation = chosen_;
  generation.system = chat.system;
  if (!chat.stop.empty()) generation.stop = chat.stop;
  for (const auto& [name, value] : chat.parameters) {
    if (!set_parameter(name, value, generation))
      fail(ErrorCode::kBadInput, "the chat has the unknown parameter '{}'", printable(name));
  }
  apply(std::move(generation), !chat.system);
  turns_ = std::move(chat.turns);
  first_seen_ = 0;
}

}  // namespace onebit::cli
