// The commands `run` and `tokenize`.

#include <nlohmann/json.hpp>

#include "base/fail.h"
#include "cli/session.h"

namespace onebit::cli {
namespace {

using Json = nlohmann::ordered_json;

std::vector<Token> prompt_tokens(const Model& model, const std::string& text, const GenerationOptions& generation,
                                 bool raw) {
  if (raw) return model.tokenizer.encode(text, {.add_bos = true, .parse_special = true});
  std::vector<Message> messages = opening_messages(generation);
  messages.push_back({"user", text});
  return chat_template(model, generation).apply(messages, {.kwargs = generation.template_kwargs}).tokens;
}

void answer_as_text(Engine& engine, Request request) {
  request.on_token = [](const TokenEvent& event) { print(event.text); };
  const Outcome outcome = engine.run(std::move(request));
  if (!outcome.text.ends_with('\n')) print("\n");
  log_outcome(outcome);
}

void answer_as_json(Engine& engine, Request request, int logprobs, const std::string& device) {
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
  const Outcome outcome = engine.run(request);
  const Json timings{{"cache_n", outcome.cached_tokens},
                     {"prompt_n", outcome.prompt_tokens - outcome.cached_tokens},
                     {"prompt_ms", outcome.prompt_seconds * 1000},
                     {"prompt_per_second", outcome.prompt_rate()},
                     {"predicted_n", outcome.tokens.size()},
                     {"predicted_ms", outcome.generation_seconds * 1000},
                     {"predicted_per_second", outcome.generation_rate()}};
  const Json result{{"text", outcome.text},
                    {"prompt_tokens", request.prompt},
                    {"tokens", outcome.tokens},
                    {"logprobs", likeliest},
                    {"finish_reason", outcome.reason == FinishReason::kStop ? "stop" : "length"},
                    {"device", device},
                    {"timings", timings}};
  print(result.dump() + "\n");
  log_outcome(outcome);
}

}  // namespace

void run(const ModelOptions& model_options, const GenerationOptions& generation, const RunOptions& options) {
  const std::string text = read_prompt(options.prompt);
  if (text.empty() && !options.raw) fail(ErrorCode::kUsage, "the prompt is empty");
  const auto backend = open_device(model_options.device);
  const Model model = make_model(fetch_and_open(model_options));
  Request request = make_request(prompt_tokens(model, text, generation, options.raw), generation);
  const auto engine = start_engine(model, *backend, model_options.plan);
  if (options.json) return answer_as_json(*engine, std::move(request), options.logprobs, backend->device());
  answer_as_text(*engine, std::move(request));
}

void tokenize(const ModelOptions& model_options, const TokenizeOptions& options) {
  const std::string text = read_prompt(options.prompt);
  const Tokenizer tokenizer = Tokenizer::from_metadata(fetch_and_open(model_options).metadata);
  std::string ids;
  for (const Token token :
       tokenizer.encode(text, {.add_bos = !options.no_bos, .parse_special = !options.no_parse_special})) {
    ids += (ids.empty() ? "" : ", ") + std::to_string(token);
  }
  print("[" + ids + "]\n");
}

}  // namespace onebit::cli
