#include "capi/model.h"

#include <algorithm>

#include "base/fail.h"
#include "sampling/parameters.h"

namespace onebit::capi {
namespace {

constexpr size_t kTextsAtOnce = 256;  // texts that embed() tokenizes at a time, to bound memory

}  // namespace

LoadedModel::LoadedModel(const LoadOptions& options)
    : runtime_(options.model),
      name(model().file.metadata.string("general.name").value_or("")),
      device(fmt::format("{}, {}", runtime_.device().name, runtime_.device().description)),
      sampling(model_sampling_defaults(model().file.metadata)),
      binder_(model().tokenizer) {
  PlanOptions& plan = runtime_.plan_options;
  if (options.model.hidden_states || !is_causal(model().graph.program)) {
    inputs_.emplace(model(), std::nullopt, plan.context > 0 ? plan.context : options.max_context);
    inputs_->require_embeddings();
    plan = encoder_plan(*inputs_, plan);
  } else {
    plan.speculation.kind = Speculation::Kind::kLookup;
    if (!options.chat_template.empty())
      format_.emplace(model().file.metadata, model().tokenizer, options.chat_template);
  }
  memory_ = runtime_.fit({.context = options.max_context}).memory.total();
  engine_ = runtime_.load();
}

void LoadedModel::require_text() const {
  if (!inputs_) return;
  fail(ErrorCode::kUnsupported, "this model ({}) gives embeddings, not text",
       model().graph.architecture);
}

PreparedChat LoadedModel::prepare(const Conversation& conversation) {
  require_text();
  if (!format_) format_.emplace(model().file.metadata, model().tokenizer);
  return format_->prepare(conversation, context());
}

PreparedChat LoadedModel::prepare(std::string_view text, const OutputFormat& format) const {
  require_text();
  return runtime::prepare_completion(model().tokenizer, binder_, text, format, context());
}

void LoadedModel::begin_reply(const PreparedChat& prepared, Request request,
                              std::function<bool(const ReplyEvent&)> on_event) {
  runtime::Generation::Callbacks callbacks{std::move(on_event),
                                           [this] { return cancelled.load(); }};
  generation_ = std::make_unique<runtime::Generation>(*engine_, std::move(request), prepared,
                                                      std::move(callbacks));
}

bool LoadedModel::embed(std::span<const char* const> texts, std::span<float> vectors) {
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
