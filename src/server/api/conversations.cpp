#include "server/api/conversations.h"

#include "server/api/requests.h"

namespace onebit::server {

namespace {

// Returns the conversation with the model's own system prompt, opening turns and output format.
Conversation with_defaults(Conversation conversation, const ServiceOptions& options) {
  std::vector<Turn>& turns = conversation.turns;
  const auto has_system = [&] { return !turns.empty() && turns.front().role == Role::kSystem; };
  if (!options.system.empty() && !has_system())
    turns.insert(turns.begin(), Turn{Role::kSystem, options.system});
  turns.insert(turns.begin() + (has_system() ? 1 : 0), options.opening_turns.begin(),
               options.opening_turns.end());
  if (conversation.output.kind == OutputFormat::Kind::kText) conversation.output = options.output;
  return conversation;
}

}  // namespace

PreparedChat prepare(const Conversation& conversation, const Service& service) {
  if (!service.chat) throw ApiError(400, service.why_no_chat);
  const size_t max_tokens = token_count_limit(service);
  const ServiceOptions& options = service.options;
  const bool has_defaults = !options.system.empty() || !options.opening_turns.empty() ||
                            options.output.kind != OutputFormat::Kind::kText;
  try {
    return has_defaults ? service.chat->prepare(with_defaults(conversation, options), max_tokens)
                        : service.chat->prepare(conversation, max_tokens);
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

void ResponseWriter::set_prompt(Conversation& conversation) {
  set_conversation(conversation, service, task, warnings);
}

}  // namespace onebit::server
