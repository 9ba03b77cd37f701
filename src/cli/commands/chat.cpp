// The command `chat`.

#include "base/fail.h"
#include "base/log.h"
#include "cli/answer.h"
#include "cli/line_editor.h"
#include "cli/platform.h"
#include "os/terminal.h"

namespace onebit::cli {
namespace {

// Reads the user's messages from standard input, one a line. A line that ends in a backslash
// continues on the next.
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

}  // namespace

void chat(const ModelOptions& model_options, const GenerationOptions& generation) {
  Runtime runtime(model_options, platform());
  const Model& model = runtime.model();
  const ChatFormat format = open_chat_format(model, generation);
  const Request request = make_request(model, generation);
  const Conversation opening = start_conversation(runtime, generation);
  OutputBinder(model.tokenizer).bind(opening.output);  // a bad grammar fails before the load
  const auto engine = runtime.load();
  runtime.plan_options.context = engine->limits().context;
  const bool terminal = os::is_terminal(stdin);
  if (terminal) catch_interrupts();
  MessageReader messages([&](std::string_view start) { runtime.require_prompt_fits(start); });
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
      const Reply reply =
          stream_reply(*engine, request, format.prepare(conversation), take_interrupt);
      conversation.turns.push_back({Role::kAssistant, reply.content, reply.reasoning});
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
