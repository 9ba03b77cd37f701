#include "engine/core/engine.h"

#include <optional>
#include <utility>

#include "base/fail.h"
#include "engine/core/lora.h"

namespace onebit {

Engine::RequestId Engine::submit(Request request) {
  if (request.prompt.empty()) fail(ErrorCode::kBadInput, "the prompt is empty");
  if (std::ssize(request.prompt) > limits_.context) {
    fail(ErrorCode::kBadInput,
         "the prompt ({} tokens) exceeds the available context size ({} tokens)",
         request.prompt.size(), limits_.context);
  }
  for (const Token token : request.prompt) {
    if (token >= 0 && token < model_.graph.vocabulary) continue;
    fail(ErrorCode::kBadInput, "token {} is outside the vocabulary of {}", token,
         model_.graph.vocabulary);
  }
  if (request.max_tokens.value_or(0) < 0)
    fail(ErrorCode::kBadInput, "max_tokens is {}", *request.max_tokens);
  if (!request.images.empty() && !model_.graph.vision)
    fail(ErrorCode::kUnsupported, "this model reads only text: {}", model_.graph.why_no_images);
  if (request.lora.empty()) request.lora = default_lora_scales(model_);
  if (request.lora.size() != model_.adapters.size()) {
    fail(ErrorCode::kBadInput, "there are {} LoRA scales for {} adapters", request.lora.size(),
         model_.adapters.size());
  }
  for (const float scale : request.lora) check_lora_scale(scale);
  request.cache_scope.adapters = lora_digest(model_, request.lora);
  const RequestId id = ++last_id_;
  enqueue(id, std::move(request));
  return id;
}

Outcome Engine::run(Request request, const std::function<bool()>& interrupted) {
  std::optional<Outcome> result;
  request.on_finish = [&](Outcome outcome) { result = std::move(outcome); };
  const RequestId id = submit(std::move(request));
  try {
    while (!result && !(interrupted && interrupted())) step();
  } catch (...) {
    cancel(id);
    throw;
  }
  cancel(id);
  if (result->reason == FinishReason::kFailed) throw Error(ErrorCode::kBadInput, result->error);
  return std::move(*result);
}

StatePort& Engine::state() {
  fail(ErrorCode::kUnsupported, "this model and device have no KV cache that could be saved");
}

}  // namespace onebit
