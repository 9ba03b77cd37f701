#include "capi/session.h"

#include <algorithm>

#include "base/fail.h"
#include "base/log.h"
#include "gate/gate.h"
#include "sampling/constraint.h"

namespace onebit::capi {
namespace {

constexpr size_t kTextsAtOnce = 256;  // bounds the tokens held, however many texts there are

Model open_model(const std::string& path, const SessionOptions& options) {
  ProgramOptions wanted = program_options(options.plan);
  wanted.hidden_states = options.embeddings;
  return make_model(open_model_file(path), wanted);
}

}  // namespace

Session::Session(const std::string& path, SessionOptions options)
    : chat_template_(options.chat_template),
      backend_(open_device(options.device)),
      model_(open_model(path, options)),
      name_(model_.file.metadata.string("general.name").value_or("")),
      device_(fmt::format("{}, {}", backend_->info().name, backend_->info().description)) {
  PlanOptions& wanted = options.plan;
  if (options.embeddings || !is_causal(model_.graph.program)) {
    inputs_.emplace(model_, std::nullopt,
                    wanted.context > 0 ? wanted.context : options.most_context);
    inputs_->require_embeddings();
    wanted = encoder_plan(*inputs_, wanted);
  } else {
    wanted.speculation.kind = Speculation::Kind::kLookup;
    if (!chat_template_.empty())
      format_.emplace(model_.file.metadata, model_.tokenizer, chat_template_);
  }
  Plan plan = make_plan(model_.graph, *backend_, wanted);
  if (wanted.context == 0 && options.most_context > 0 &&
      plan.limits.context > options.most_context) {
    wanted.context = options.most_context;
    plan = make_plan(model_.graph, *backend_, wanted);
  }
  require_fit(plan, *backend_);
  if (const int trained = model_.graph.trained_context; plan.limits.context > trained) {
    log_warning(fmt::format("the model was trained on {} tokens, and its answers degrade past them",
                            trained));
  }
  if (plan.limits.expert_bytes > 0)
    log_info("the experts do not fit in memory, so they are read from the disk");
  if (!backend_->info().proven) gate::check_once(*backend_, {}, {});
  memory_ = plan.memory.total();
  engine_ = make_engine(model_, *backend_, plan);
}

void Session::require_text() const {
  if (inputs_)
    fail(ErrorCode::kUnsupported, "this model ({}) gives embeddings, not text",
         model_.graph.architecture);
}

PreparedChat Session::prepare(const Conversation& conversation) {
  require_text();
  if (!format_) format_.emplace(model_.file.metadata, model_.tokenizer);
  return format_->prepare(conversation);
}

PreparedChat Session::prepare(std::string_view text, const OutputFormat& format) {
  require_text();
  if (!binder_) binder_.emplace(model_.tokenizer);
  PreparedChat prepared = binder_->bind(format);
  prepared.prompt.tokens = model_.tokenizer.encode(text, {.add_bos = true, .parse_special = true});
  return prepared;
}

void Session::begin(const PreparedChat& prepared, Request request, OnText on_text) {
  for (const std::string& warning : prepared.warnings) log_warning(warning);
  request.prompt = prepared.prompt.tokens;
  request.constraint = prepared.make_constraint();
  request.shown_tokens = prepared.shown_tokens;
  request.on_token = [this](const TokenEvent& event) {
    take(parser_ ? parser_->push(event.token, event.text)
                 : std::vector<ReplyEvent>{{.text = event.text}});
  };
  request.on_finish = [this](Outcome outcome) {
    if (parser_) take(parser_->finish(outcome.reason == FinishReason::kStop));
    outcome_ = std::move(outcome);
  };
  parser_ = prepared.make_parser ? prepared.make_parser() : nullptr;
  on_text_ = std::move(on_text);
  request_ = engine_->submit(std::move(request));
  undelivered_.clear();
  reply_ = {};
  outcome_.reset();
}

void Session::take(std::vector<ReplyEvent> events) {
  for (ReplyEvent& event : events) {
    const bool is_text =
        event.kind == ReplyEvent::Kind::kContent || event.kind == ReplyEvent::Kind::kReasoning;
    if (is_text && !event.text.empty()) undelivered_.push_back(std::move(event));
  }
}

// The caller's code runs between steps, where it cannot harm the engine. The reply is just what it
// has been given.
bool Session::deliver() {
  return std::ranges::all_of(std::exchange(undelivered_, {}), [&](const ReplyEvent& event) {
    if (cancelled) return false;
    reply_.add(event);
    return !on_text_ || on_text_(event);
  });
}

void Session::advance() {
  if (!cancelled) engine_->step();
  if (!deliver() || (cancelled && !outcome_)) {
    engine_->cancel(*request_);
    outcome_->reason = FinishReason::kCancelled;
  }
  if (outcome_ && outcome_->reason == FinishReason::kFailed)
    throw Error(ErrorCode::kBadInput, outcome_->error);
}

void Session::step() {
  try {
    advance();
  } catch (...) {
    engine_->cancel(*std::exchange(request_, std::nullopt));
    throw;
  }
  if (outcome_) request_.reset();
}

bool Session::embed(std::span<const char* const> texts, std::span<float> vectors) {
  for (size_t first = 0; first < texts.size(); first += kTextsAtOnce) {
    std::vector<Request> requests;
    for (size_t i = first; i < std::min(first + kTextsAtOnce, texts.size()); ++i) {
      try {
        requests.push_back(inputs_->embedding(texts[i]));
      } catch (const Error& error) {
        fail(error.code(), "text {}: {}", i, error.what());
      }
    }
    auto results = encode_all(*engine_, std::move(requests), [this] { return cancelled.load(); });
    if (cancelled) return false;
    for (size_t i = 0; i < results.size(); ++i) {
      normalise(results[i]);
      std::ranges::copy(results[i], vectors.subspan((first + i) * embedding_size()).begin());
    }
  }
  return true;
}

}  // namespace onebit::capi
