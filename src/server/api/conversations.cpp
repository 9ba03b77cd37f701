#include "server/api/conversations.h"

#include "server/api/requests.h"

namespace onebit::server {

PreparedChat prepare(const Conversation& conversation, const Service& service) {
  if (!service.chat) throw ApiError(400, service.why_no_chat);
  const size_t max_tokens = token_count_limit(service);
  try {
    if (conversation.output.kind != OutputFormat::Kind::kText ||
        service.options.output.kind == OutputFormat::Kind::kText) {
      return service.chat->prepare(conversation, max_tokens);
    }
    Conversation with_default_format = conversation;
    with_default_format.output = service.options.output;
    return service.chat->prepare(with_default_format, max_tokens);
  } catch (const PromptTooLong&) {
    exceeds_context(max_tokens + 1, "tokens", "messages", service);
  }
}

void set_conversation(const Conversation& conversation, const Service& service, Task& task,
                      Warnings& warnings) {
  PreparedChat prepared = prepare(conversation, service);
  check_prompt(prepared.prompt.tokens, "messages", service);
  task.prompts = {std::move(prepared.prompt.tokens)};
  task.shown_tokens = std::move(prepared.shown_tokens);
  task.make_constraint = std::move(prepared.make_constraint);
  task.make_parser = std::move(prepared.make_parser);
  warnings.insert(warnings.end(), prepared.warnings.begin(), prepared.warnings.end());
}

}  // namespace onebit::server
