// The commands `run` and `tokenize`.

#include <nlohmann/json.hpp>

#include "base/fail.h"
#include "base/log.h"
#include "cli/answer.h"

namespace onebit::cli {
namespace {

using Json = nlohmann::ordered_json;

PreparedChat prepare(const Model& model, const std::string& text,
                     const GenerationOptions& generation, bool raw) {
  Conversation conversation = start_conversation(generation);
  if (!raw) {
    conversation.turns.push_back({Role::kUser, text});
    return open_chat_format(model, generation).prepare(conversation);
  }
  if (conversation.thinking.budget)
    fail(ErrorCode::kUsage, "--reasoning-budget needs the chat template, so not --raw");
  PreparedChat prepared = OutputBinder(model.tokenizer).bind(conversation.output);
  prepared.prompt.tokens = model.tokenizer.encode(text, {.add_bos = true, .parse_special = true});
  return prepared;
}

Outcome answer_as_json(Engine& engine, Request request, const PreparedChat& prepared, int logprobs,
                       const std::string& device) {
  Json likeliest = Json::array();
  request.wants_logits = logprobs > 0;
  if (logprobs > 0) {
    request.on_token = [&](const TokenEvent& event) {
      Json& entry = likeliest.emplace_back(Json::array());
      for (const auto [id, logprob] : top_logprobs(event.logits, logprobs)) {
        entry.push_back({{"id", id}, {"logprob", logprob}});
      }
    };
  }
  const auto [outcome, reply] = generate(engine, request, prepared, false);
  const Json timings{{"cache_n", outcome.cached_tokens},
                     {"prompt_n", outcome.prompt_tokens - outcome.cached_tokens},
                     {"prompt_ms", outcome.prompt_seconds * 1000},
                     {"prompt_per_second", outcome.prompt_rate()},
                     {"predicted_n", outcome.tokens.size()},
                     {"predicted_ms", outcome.generation_seconds * 1000},
                     {"predicted_per_second", outcome.generation_rate()},
                     {"draft_n", outcome.drafted_tokens},
                     {"draft_n_accepted", outcome.accepted_tokens}};
  Json result{{"text", reply.content},
              {"prompt_tokens", request.prompt},
              {"tokens", outcome.tokens},
              {"logprobs", likeliest},
              {"finish_reason", outcome.reason == FinishReason::kStop ? "stop" : "length"},
              {"device", device},
              {"timings", timings}};
  if (!reply.reasoning.empty()) result["reasoning"] = reply.reasoning;
  print(result.dump() + "\n");
  return outcome;
}

}  // namespace

void run(const ModelOptions& model_options, const GenerationOptions& generation,
         const RunOptions& options) {
  // The model is opened before the prompt's end only to count the tokens of a long one.
  PlanOptions plan = model_options.plan;
  std::optional<Model> opened;
  const auto open = [&]() -> const Model& {
    if (!opened) opened = open_model(model_options, plan);
    return *opened;
  };
  const std::string text =
      read_prompt(options.prompt, options.raw ? PromptStyle::kPlain : PromptStyle::kMessage,
                  [&](std::string_view start) { require_fit(open(), plan.context, start); });
  if (text.empty() && !options.raw) fail(ErrorCode::kUsage, "the prompt is empty");
  const auto backend = open_device(model_options.device);
  const Model& model = open();
  const PreparedChat prepared = prepare(model, text, generation, options.raw);
  const Request request =
      make_request(prepared, model_sampling_defaults(model.file.metadata), generation);
  const auto engine = start_engine(model, *backend, plan);
  const Outcome outcome = options.json ? answer_as_json(*engine, request, prepared,
                                                        options.logprobs, backend->info().name)
                                       : generate(*engine, request, prepared, true).outcome;
  if (request.constraint && outcome.reason == FinishReason::kLength)
    log_warning("the answer is unfinished; see -n");
  log_outcome(outcome);
}

void tokenize(const ModelOptions& model_options, const TokenizeOptions& options) {
  const std::string text = read_prompt(options.prompt, PromptStyle::kExact);
  const Tokenizer tokenizer = Tokenizer::from_metadata(fetch_and_open(model_options).metadata);
  std::string ids;
  for (const Token token : tokenizer.encode(
           text, {.add_bos = !options.no_bos, .parse_special = !options.no_parse_special})) {
    ids += (ids.empty() ? "" : ", ") + std::to_string(token);
  }
  print("[" + ids + "]\n");
}

}  // namespace onebit::cli
