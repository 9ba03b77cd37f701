#include "cli/answer.h"

#include <cstdio>

#include "base/fail.h"
#include "base/log.h"
#include "cli/output_format.h"
#include "jinja/template.h"

namespace onebit::cli {

constexpr size_t kMaxSystemBytes = size_t{16} << 20;

ChatFormat open_chat_format(const Model& model, const GenerationOptions& options) {
  std::string source;
  if (!options.template_file.empty()) {
    source = read_plain_text(options.template_file, jinja::kMaxSourceBytes);
    if (source.empty())
      fail(ErrorCode::kBadInput, "the chat template {} is empty", options.template_file);
  }
  return {
      model.file.metadata, model.tokenizer, source, {.template_kwargs = options.template_kwargs}};
}

Conversation start_conversation(const GenerationOptions& options) {
  Conversation conversation{.output = output_format(options)};
  const std::optional<std::string> system =
      options.system_file.empty() ? options.system
                                  : read_plain_text(options.system_file, kMaxSystemBytes);
  if (system) conversation.turns.push_back({Role::kSystem, *system});
  if (options.reasoning_budget >= 0) conversation.thinking.budget = options.reasoning_budget;
  conversation.split_reasoning = conversation.output.kind != OutputFormat::Kind::kText;
  return conversation;
}

Request make_request(const PreparedChat& prepared, const SamplingOptions& defaults,
                     const GenerationOptions& options) {
  for (const std::string& warning : prepared.warnings) log_warning(warning);
  Request request{.prompt = prepared.prompt.tokens,
                  .sampling = options.sampling.over(defaults),
                  .stop = options.stop,
                  .ignore_end = options.ignore_end};
  if (options.max_tokens >= 0) request.max_tokens = options.max_tokens;
  request.constraint = prepared.make_constraint();
  request.shown_tokens = prepared.shown_tokens;
  return request;
}

Answer generate(Engine& engine, Request request, const PreparedChat& prepared, bool streams,
                const std::function<bool()>& interrupted) {
  Answer answer;
  const std::unique_ptr<ReplyParser> parser =
      prepared.make_parser ? prepared.make_parser() : nullptr;
  bool reasoning_is_open = false;
  const auto show = [&](const std::vector<ReplyEvent>& events) {
    for (const ReplyEvent& event : events) {
      answer.reply.add(event);
      if (!streams) continue;
      const bool is_reasoning = event.kind == ReplyEvent::Kind::kReasoning;
      if (std::exchange(reasoning_is_open, is_reasoning) && !is_reasoning) std::fputc('\n', stderr);
      if (is_reasoning) {
        std::fwrite(event.text.data(), 1, event.text.size(), stderr);
      } else {
        print(event.text);
      }
    }
  };
  request.on_token = [&, own = request.on_token](TokenEvent& event) {
    if (own) own(event);
    show(parser ? parser->push(event.token, event.text)
                : std::vector<ReplyEvent>{{.text = event.text}});
  };
  answer.outcome = engine.run(std::move(request), interrupted);
  if (parser) show(parser->finish(answer.outcome.reason == FinishReason::kStop));
  if (reasoning_is_open) std::fputc('\n', stderr);
  if (streams && !answer.reply.content.ends_with('\n')) print("\n");
  return answer;
}

}  // namespace onebit::cli
