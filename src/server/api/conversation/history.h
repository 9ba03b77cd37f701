#pragma once

// Reads the messages and content blocks of Chat Completions, Responses and Anthropic's Messages
// into turns. Text is read wherever it is, and images in the user's messages and tool results.
// Anything else becomes a bracketed note in the prompt, with a warning: an agent resends its
// history with every request, so refusing one block would end its session.

#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "server/api/dialect.h"

namespace onebit::server {

// Marks members of `object` as read, so that the client gets no "is ignored" warning for them. Use
// it for members that cannot change the answer.
void accept_fields(const Field& object, std::initializer_list<std::string_view> names);

Role read_role(const Field& role);

class HistoryReader {
 public:
  explicit HistoryReader(Warnings& warnings) : warnings_(warnings) {}

  // Adds a string, or an array of content blocks, to `turn`. Absent content adds nothing.
  void read_content(const Field& content, Turn& turn);
  void read_block(const Field& block, Turn& turn);

  // Renders as text a block or item that only a provider's own models understand, such as the
  // result of a hosted tool. Ids and encrypted or binary members are left out.
  std::string describe(const Field& block);

  // Adds a warning that `what` is dropped, and returns the note that tells the model so.
  std::string leave_out(std::string_view what, const std::string& name = {});

  void add(Turn turn);
  // Adds text to the last turn if that has the same role and no calls, and otherwise as a new turn.
  void add_note(Role role, std::string text);
  size_t size() const { return turns_.size(); }

  // Returns the turns. The user's latest request, unless it directly follows a tool's result, must
  // be read whole: its images are ContentPart::required, and audio or video in it gets a 400.
  std::vector<Turn> finish();

 private:
  std::string block_text(const Field& block);
  std::string content_text(const Field& content);
  std::string read_document(const Field& block);
  std::string read_file(const Field& file);
  void describe_members(const Field& value, const std::string& key, std::string& text);

  Warnings& warnings_;
  std::vector<Turn> turns_;
  std::optional<Field> media_;  // the latest audio or video block in a user's message
  size_t media_turn_ = 0;       // the index of the turn that holds `media_`
};

}  // namespace onebit::server
