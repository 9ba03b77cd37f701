
#include "base/fail.h"
#include "base/log.h"
#include "cli/answer.h"
#include "cli/line_editor.h"
#include "os/terminal.h"

namespace onebit::cli {
namespace {

// Streams the reply to the last message.
Turn reply(Engine& engine, const ChatFormat& format, const Conversation& conversation,
           const GenerationOptions& generation) {
  const PreparedChat prepared = format.prepare(conversation);
  const Answer answer =
      generate(engine, make_request(prepared, generation), prepared, true, take_interrupt);
  log_outcome(answer.outcome);
  return {Role::kAssistant, answer.reply.content, answer.reply.reasoning};
}

}  // namespace

void chat(const ModelOptions& model_options, const GenerationOptions& generation) {
  const auto backend = open_device(model_options.device);
  PlanOptions plan = model_options.plan;
  const Model model = open_model(model_options, plan);
  const ChatFormat format = open_chat_format(model, generation);
  const Conversation opening = start_conversation(generation);
  if (opening.output.kind != OutputFormat::Kind::kText)
    OutputBinder(model.tokenizer).bind(opening.output);  // a check
  const auto engine = start_engine(model, *backend, plan);
  const bool terminal = os::is_terminal(stdin);
  if (terminal) {
    log_info(
        "Ctrl-C stops an answer, /clear starts afresh, Ctrl-D or /exit leaves. End a line with \\ "
        "to go on.");
    catch_interrupts();
  }

  Conversation conversation = opening;
  while (const std::optional<std::string> text = read_message()) {
    if (*text == "/exit") return;
    if (*text == "/clear") conversation = opening;
    if (*text == "/clear" || text->empty()) continue;
    conversation.turns.push_back({Role::kUser, *text});
    try {
      conversation.turns.push_back(reply(*engine, format, conversation, generation));
    } catch (const Error& error) {
      if (!terminal || error.code() != ErrorCode::kBadInput) throw;
      conversation.turns.pop_back();
      log_error(
          fmt::format("{}. The conversation is kept without that message; /clear starts afresh.",
                      error.what()));
    }
  }
}

}  // namespace onebit::cli
