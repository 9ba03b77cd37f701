#include "engine/core/engine.h"

#include <optional>
#include <utility>

#include "base/fail.h"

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
