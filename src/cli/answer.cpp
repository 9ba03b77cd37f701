#include "cli/answer.h"

#include <algorithm>
#include <cstdio>
#include <iterator>
#include <nlohmann/json.hpp>

#include "base/fail.h"
#include "base/log.h"
#include "cli/output.h"
#include "jinja/template.h"
#include "runtime/vision.h"

namespace onebit::cli {
namespace {

using Json = nlohmann::ordered_json;

constexpr size_t kMaxGrammarBytes = size_t{4} << 20;

// Logs the speed, and a warning if a limit cut the answer short.
void log_outcome(const Outcome& outcome, const PreparedChat& prepared) {
  if (outcome.reason == FinishReason::kLength && prepared.make_constraint())
    log_warning("the answer is unfinished; see -n");
  if (outcome.reason == FinishReason::kContext)
    log_warning("the context is full, so the answer is cut short; see -c");
  const std::string cached =
      outcome.cached_tokens > 0 ? fmt::format(" ({} cached)", outcome.cached_tokens) : "";
  const std::string drafts = outcome.drafted_tokens > 0
                                 ? fmt::format(" ({} of {} draft tokens accepted)",
                                               outcome.accepted_tokens, outcome.drafted_tokens)
                                 : "";
  log_info(fmt::format("prompt: {} tokens{}, {:.1f} tokens/s; answer: {} tokens, {:.1f} tokens/s{}",
                       outcome.prompt_tokens, cached, outcome.prompt_rate(), outcome.tokens.size(),
                       outcome.generation_rate(), drafts));
}

// Generates the whole reply, and prints the object of `run --json`.
void print_reply_as_json(Engine& engine, Request request, const PreparedChat& prepared,
                         int logprobs, const std::string& device) {
  Json top = Json::array();
  request.wants_logits = logprobs > 0;
  if (logprobs > 0) {
    request.on_token = [&](const TokenEvent& event) {
      Json& entry = top.emplace_back(Json::array());
      for (const auto [id, logprob] : top_logprobs(event.logits, logprobs))
        entry.push_back({{"id", id}, {"logprob", logprob}});
    };
  }
  runtime::Generation generation(engine, std::move(request), prepared, {});
  while (!generation.outcome()) generation.step();
  const Outcome& outcome = *generation.outcome();
  const Reply& reply = generation.reply();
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
              {"prompt_tokens", prepared.prompt.tokens},
              {"tokens", outcome.tokens},
              {"logprobs", top},
              {"finish_reason", outcome.reason == FinishReason::kStop ? "stop" : "length"},
              {"device", device},
              {"timings", timings}};
  if (!reply.reasoning.empty()) result["reasoning"] = reply.reasoning;
  print(result.dump() + "\n");
  log_outcome(outcome, prepared);
}

PreparedChat prepare(const runtime::Runtime& runtime, const std::string& text,
                     const GenerationOptions& generation, bool raw) {
  const Model& model = runtime.model();
  Conversation conversation = start_conversation(runtime, generation);
  if (!raw) {
    Content& content = conversation.turns.emplace_back().content;
    for (const std::string& path : generation.images) content.add_image(runtime::read_image(path));
    content.add(text);
    return open_chat_format(model, generation).prepare(conversation);
  }
  if (conversation.thinking.budget)
    fail(ErrorCode::kUsage, "--reasoning-budget needs the chat template, so not --raw");
  return runtime::prepare_completion(model.tokenizer, OutputBinder(model.tokenizer), text,
                                     conversation.output);
}

}  // namespace

OutputFormat output_format(const GenerationOptions& options) {
  using Kind = OutputFormat::Kind;
  if (!options.grammar.empty()) return {Kind::kGrammar, options.grammar};
  if (!options.grammar_file.empty())
    return {Kind::kGrammar, read_plain_text(options.grammar_file, kMaxGrammarBytes)};
  if (!options.json_schema.empty()) return {Kind::kJsonSchema, options.json_schema};
  if (options.json_schema_file.empty()) return {};
  return {Kind::kJsonSchema, read_plain_text(options.json_schema_file, kMaxGrammarBytes)};
}

ChatFormat open_chat_format(const Model& model, const GenerationOptions& options) {
  std::string source = options.template_source;
  if (!options.template_file.empty()) {
    source = read_plain_text(options.template_file, jinja::kMaxSourceBytes);
    if (source.empty())
      fail(ErrorCode::kBadInput, "the chat template {} is empty", options.template_file);
  }
  return {model.file.metadata,
          model.tokenizer,
          source,
          {.template_kwargs = options.template_kwargs, .images = runtime::image_markup(model)}};
}

Conversation start_conversation(const runtime::Runtime& runtime, const GenerationOptions& options) {
  Conversation conversation{.output = output_format(options)};
  const std::optional<std::string> system =
      options.system_file.empty() ? options.system : read_message(options.system_file);
  if (system) runtime.require_prompt_fits(*system);
  if (system) conversation.turns.push_back({Role::kSystem, *system});
  std::ranges::copy(options.messages, std::back_inserter(conversation.turns));
  if (options.reasoning_budget >= 0) conversation.thinking.budget = options.reasoning_budget;
  conversation.split_reasoning = conversation.output.kind != OutputFormat::Kind::kText;
  return conversation;
}

Request make_request(const Model& model, const GenerationOptions& options) {
  Request request{.sampling = options.sampling.over(model_sampling_defaults(model.file.metadata)),
                  .stop = options.stop,
                  .ignore_eos = options.ignore_eos};
  if (options.max_tokens >= 0) request.max_tokens = options.max_tokens;
  return request;
}

Reply stream_reply(Engine& engine, const Request& request, const PreparedChat& prepared,
                   const std::function<bool()>& interrupted) {
  bool in_reasoning = false;
  const auto show = [&](const ReplyEvent& event) {
    const bool is_reasoning = event.kind == ReplyEvent::Kind::kReasoning;
    if (std::exchange(in_reasoning, is_reasoning) && !is_reasoning) std::fputc('\n', stderr);
    if (is_reasoning) {
      std::fwrite(event.text.data(), 1, event.text.size(), stderr);
    } else {
      print(event.text);
    }
    return true;
  };
  runtime::Generation generation(engine, request, prepared, {show, interrupted});
  while (!generation.outcome()) generation.step();
  if (in_reasoning) std::fputc('\n', stderr);
  if (!generation.reply().content.ends_with('\n')) print("\n");
  log_outcome(*generation.outcome(), prepared);
  return generation.reply();
}

void answer_prompt(const runtime::Runtime& runtime, const std::string& text,
                   const GenerationOptions& generation, const RunOptions& options) {
  const PreparedChat prepared = prepare(runtime, text, generation, options.raw);
  const Request request = make_request(runtime.model(), generation);
  const auto engine = runtime.load();
  if (options.json) {
    print_reply_as_json(*engine, request, prepared, options.logprobs, runtime.device().name);
  } else {
    stream_reply(*engine, request, prepared);
  }
}

}  // namespace onebit::cli
