// The command `chat`.

#include "base/fail.h"
#include "base/log.h"
#include "cli/answer.h"
#include "cli/line_editor.h"
#include "os/terminal.h"

namespace onebit::cli {
namespace {

// Messages from standard input, one for each line. A line that ends in a backslash goes on to the
// next.
class MessageReader {
 public:
  explicit MessageReader(LengthCheck check) {
    if (os::is_terminal(stdin)) {
      editor_.emplace();
    } else {
      pipe_.emplace(std::move(check));
    }
  }

  // Returns nothing at the end of the input, and an empty message after Ctrl-C.
  std::optional<std::string> next() {
    std::optional<std::string> message;
    for (;;) {
      const std::optional<InputLine> line = read_line(message ? ". " : "> ");
      if (take_interrupt()) return "";
      if (!line) return message;
      message = std::move(message).value_or("") + line->text;
      if (!line->continues) return message;
      message->back() = '\n';
    }
  }

 private:
  std::optional<InputLine> read_line(const char* prompt) {
    if (editor_) return editor_->read_line(prompt);
    const std::optional<std::string> text = pipe_->next();
    if (!text) return std::nullopt;
    return InputLine{*text, text->ends_with('\\')};
  }

  std::optional<LineEditor> editor_;
  std::optional<PipedLines> pipe_;
};

// Streams the reply to the last message.
Turn reply(Engine& engine, const SamplingOptions& defaults, const ChatFormat& format,
           const Conversation& conversation, const GenerationOptions& generation) {
  const PreparedChat prepared = format.prepare(conversation);
  const Answer answer = generate(engine, make_request(prepared, defaults, generation), prepared,
                                 true, take_interrupt);
  log_outcome(answer.outcome);
  return {Role::kAssistant, answer.reply.content, answer.reply.reasoning};
}

}  // namespace

void chat(const ModelOptions& model_options, const GenerationOptions& generation) {
  const auto backend = open_device(model_options.device);
  PlanOptions plan = model_options.plan;
  const Model model = open_model(model_options, plan);
  const ChatFormat format = open_chat_format(model, generation);
  const SamplingOptions defaults = model_sampling_defaults(model.file.metadata);
  const Conversation opening = start_conversation(generation);
  if (opening.output.kind != OutputFormat::Kind::kText)
    OutputBinder(model.tokenizer).bind(opening.output);  // a check
  const auto engine = start_engine(model, *backend, plan);
  const bool terminal = os::is_terminal(stdin);
  if (terminal) catch_interrupts();
  MessageReader messages(
      [&](std::string_view start) { require_fit(model, engine->limits().context, start); });
  if (terminal) {
    log_info(
        "Ctrl-C stops an answer, /clear starts afresh, Ctrl-D or /exit leaves. End a line with \\ "
        "to go on.");
  }

  Conversation conversation = opening;
  while (const std::optional<std::string> text = messages.next()) {
    if (*text == "/exit") return;
    if (*text == "/clear") conversation = opening;
    if (*text == "/clear" || text->empty()) continue;
    conversation.turns.push_back({Role::kUser, *text});
    try {
      conversation.turns.push_back(reply(*engine, defaults, format, conversation, generation));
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
