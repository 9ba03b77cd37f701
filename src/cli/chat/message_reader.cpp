#include "cli/chat/message_reader.h"

#include <fmt/core.h>

#include <utility>

#include "base/error.h"
#include "base/log.h"
#include "cli/chat/saved.h"
#include "hub/strings.h"
#include "os/terminal.h"

namespace onebit::cli {
namespace {

constexpr std::string_view kQuotes = R"(""")";
constexpr size_t kFirstCheckBytes = size_t{16} << 10;

// Where the quotes that open a block are in a message's first line: at its start, or at the start
// of a system message.
std::optional<size_t> opening_quotes(const InputLine& line) {
  for (const std::string_view before : {"", "/system ", "/set system "}) {
    if (!line.starts_in_paste && line.text.starts_with(std::string(before).append(kQuotes)))
      return before.size();
  }
  return std::nullopt;
}

void warn_of_history(const Error& error) {
  log_warning(fmt::format("the history is not kept: {}", error.what()));
}

}  // namespace

MessageReader::MessageReader(LengthCheck check, bool keeps)
    : check_(std::move(check)), keeps_history_(keeps && LineEditor::recalls_lines()) {
  if (!os::is_terminal(stdin)) {
    pipe_.emplace(check_);
    return;
  }
  editor_.emplace();
  try {
    if (!keeps_history_) return;
    for (const std::string& line : read_history()) editor_->remember(line);
  } catch (const Error& error) {
    warn_of_history(error);
    keeps_history_ = false;
  }
}

std::optional<InputLine> MessageReader::read_line(const char* prompt) {
  if (pipe_) {
    const std::optional<std::string> text = pipe_->next();
    return text ? std::optional(InputLine{*text}) : std::nullopt;
  }
  std::optional<InputLine> line = editor_->read_line(prompt);
  try {
    if (keeps_history_ && line && !line->text.empty()) append_history(line->text);
  } catch (const Error& error) {
    warn_of_history(error);
    keeps_history_ = false;
  }
  return line;
}

std::optional<MessageReader::Message> MessageReader::next() {
  std::optional<Message> message;
  bool in_block = false;
  size_t next_check = kFirstCheckBytes;
  for (;;) {
    std::optional<InputLine> line = read_line(message ? ". " : "> ");
    if (take_interrupt()) return Message{};
    if (!line) return message;
    const std::optional<size_t> quotes = message ? std::nullopt : opening_quotes(*line);
    if (!message) message = Message{.is_quoted = quotes == size_t{0}};
    std::string& text = message->text;
    if (quotes) {
      in_block = true;
      text = line->text.substr(0, *quotes);
      line->text.erase(0, *quotes + kQuotes.size());
      if (hub::trim(line->text).empty()) continue;
    }
    if (in_block && !line->ends_in_paste && hub::trim(line->text).ends_with(kQuotes))
      line->text.erase(line->text.rfind('"') + 1);  // spaces after the closing quotes
    text += line->text;
    const std::string_view mark = in_block ? kQuotes : "\\";
    const bool is_marked = line->text.ends_with(mark) && !line->ends_in_paste;
    if (is_marked) text.erase(text.size() - mark.size());
    if (is_marked == in_block) {
      if (in_block && line->text == kQuotes && text.ends_with('\n')) text.pop_back();
      return message;
    }
    text += '\n';
    if (pipe_ && text.size() >= next_check) {
      check_(text);
      next_check = 2 * text.size();
    }
  }
}

}  // namespace onebit::cli
