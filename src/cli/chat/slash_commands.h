#pragma once

// A chat's commands: /help, /set, /save and the others.

#include <set>
#include <string>
#include <string_view>

#include "cli/chat/message_reader.h"
#include "cli/chat/session.h"

namespace onebit::cli {

class SlashCommands {
 public:
  enum class Result { kIsMessage, kDone, kLeave };

  SlashCommands(Session& session, MessageReader& reader) : session_(session), reader_(reader) {}

  // Runs `text` if it is a command. With `is_typed`, what looks like an unknown command throws;
  // otherwise it is a message. Replies go to standard error.
  Result run(std::string_view text, bool is_typed);

 private:
  void set_system(std::string_view text);
  void set(std::string_view arguments);
  void show() const;
  void save(std::string_view arguments);
  void load(std::string_view name);

  Session& session_;
  MessageReader& reader_;
  std::set<std::string> own_files_;  // the chats that this one was loaded from or saved to
};

}  // namespace onebit::cli
