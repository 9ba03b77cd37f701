#include <unistd.h>

#include "base/fail.h"
#include "base/log.h"
#include "cli/line_editor.h"
#include "cli/session.h"

namespace onebit::cli {
namespace {

// Streams the reply to the last message.
std::string reply(Engine& engine, const ChatTemplate& format, const std::vector<Message>& messages,
                  const GenerationOptions& generation) {
  Request request = make_request(format.apply(messages, {.kwargs = generation.template_kwargs}).tokens, generation);
  request.on_token = [](const TokenEvent& event) { print(event.text); };
  const Outcome outcome = engine.run(std::move(request), take_interrupt);
  if (!outcome.text.ends_with('\n')) print("\n");
  log_outcome(outcome);
  return outcome.text;
}

}  // namespace

void chat(const ModelOptions& model_options, const GenerationOptions& generation) {
  const auto backend = open_device(model_options.device);
  const Model model = make_model(fetch_and_open(model_options));
  const ChatTemplate format = chat_template(model, generation);
  const auto engine = start_engine(model, *backend, model_options.plan);
  const bool terminal = isatty(STDIN_FILENO) != 0;
  if (terminal) {
    log_info("Ctrl-C stops an answer, /clear starts afresh, Ctrl-D or /exit leaves. End a line with \\ to go on.");
    catch_interrupts();
  }

  std::vector<Message> messages = opening_messages(generation);
  while (const std::optional<std::string> text = read_message()) {
    if (*text == "/exit") return;
    if (*text == "/clear") messages = opening_messages(generation);
    if (*text == "/clear" || text->empty()) continue;
    messages.push_back({"user", *text});
    try {
      messages.push_back({"assistant", reply(*engine, format, messages, generation)});
    } catch (const Error& error) {
      if (!terminal || error.code() != ErrorCode::kBadInput) throw;
      messages.pop_back();
      log_error(fmt::format("{}. The conversation is kept without that message; /clear starts afresh.", error.what()));
    }
  }
}

}  // namespace onebit::cli
