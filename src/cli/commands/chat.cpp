// The command `chat`.

#include "base/fail.h"
#include "base/log.h"
#include "cli/chat/slash_commands.h"
#include "os/system.h"
#include "os/terminal.h"

namespace onebit::cli {

// At a terminal, a bad message or command is reported and the chat goes on. In a script it is
// fatal.
void chat(const ModelOptions& model, const GenerationOptions& generation,
          const ChatOptions& options) {
  Session session(model, generation);
  const bool terminal = os::is_terminal(stdin);
  if (terminal) catch_interrupts();
  MessageReader reader([&](std::string_view start) { session.require_prompt_fits(start); },
                       !options.no_history && os::variable("OLLAMA_NOHISTORY").empty());
  SlashCommands commands(session, reader);
  if (terminal)
    log_info("/help lists the commands. Ctrl-C stops an answer; Ctrl-D or /bye leaves.");

  using enum SlashCommands::Result;
  while (const std::optional<MessageReader::Message> message = reader.next()) {
    if (message->text.empty()) continue;
    try {
      const auto result = message->is_quoted ? kIsMessage : commands.run(message->text, terminal);
      if (result == kLeave) return;
      if (result == kDone) continue;
    } catch (const Error& error) {
      if (!terminal) throw;
      log_error(error.what());
      continue;
    }
    try {
      session.send(message->text);
    } catch (const Error& error) {
      if (!terminal || error.code() != ErrorCode::kBadInput) throw;
      log_error(
          fmt::format("{}. The conversation is kept without that message; /clear starts afresh.",
                      error.what()));
    }
  }
}

}  // namespace onebit::cli
