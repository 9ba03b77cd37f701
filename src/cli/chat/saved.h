#pragma once

// What a chat keeps on the disk, readable only by the user: the lines that were typed, and the
// conversations of /save. Both are in $XDG_STATE_HOME/onebit, or else ~/.local/state/onebit.

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "chat/conversation.h"

namespace onebit::cli {

// Oldest first. A line of the file that is damaged is skipped.
std::vector<std::string> read_history();

// Adds to what the file holds now, so that chats that run at once keep each other's lines.
void append_history(const std::string& line);

struct SavedChat {
  std::string model;
  std::optional<std::string> system;
  std::vector<Turn> turns;  // the user's and the assistant's by turns, the user's first
  std::map<std::string, double> parameters;  // by the names that /set takes
  std::vector<std::string> stop;
};

// A name that has a folder or ends in ".json" is a path. Any other is a file of the state folder.
std::string saved_chat_path(const std::string& name);
std::vector<std::string> saved_chat_names();

// Throws rather than replace a file that is not a saved chat.
void write_saved_chat(const std::string& path, const SavedChat& chat);
SavedChat read_saved_chat(const std::string& path);

}  // namespace onebit::cli
