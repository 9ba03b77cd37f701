#pragma once

// From a prepared prompt to a reply: ReplyDriver parses a request's tokens into reasoning, content
// and tool calls, and Generation steps an engine for one such request.

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "chat/chat_format.h"
#include "engine/core/engine.h"

namespace onebit::runtime {

// A raw prompt, with no chat template, whose output follows `format`. Spellings of control tokens
// in `text` become those tokens. Throws PromptTooLong past `max_tokens`.
PreparedChat prepare_completion(const Tokenizer& tokenizer, const OutputBinder& binder,
                                std::string_view text, const OutputFormat& format,
                                size_t max_tokens = kNoTokenLimit);

// Connects one request's callbacks to its ReplyParser. It never steps the engine, so the server,
// which steps it for many requests at once, uses it too.
class ReplyDriver {
 public:
  // Moves the stop strings that apply only to the answer from `request` to the parser. With a null
  // parser, as for a raw prompt, all text is content.
  ReplyDriver(std::unique_ptr<ReplyParser> parser, Request& request);

  // For Request::on_token. Returns the token's events, and sets `event.stop` at a stop string.
  std::vector<ReplyEvent> push(TokenEvent& event);

  // For Request::on_finish. Returns the events that the parser held back, and makes
  // `outcome.stop_string` an index into the request's original stop strings.
  std::vector<ReplyEvent> finish(Outcome& outcome);

 private:
  std::unique_ptr<ReplyParser> parser_;
};

// One reply, generated on the caller's thread by an engine that serves nothing else.
class Generation {
 public:
  // Both run between engine steps, so they may take their time.
  struct Callbacks {
    std::function<bool(const ReplyEvent&)> on_event;  // returning false cancels
    std::function<bool()> interrupted;                // returning true cancels
  };

  // Submits `request` with the prompt and the constraint of `prepared`, whose warnings it logs.
  // The request's own on_token is still called. Either callback may be empty.
  Generation(Engine& engine, Request request, const PreparedChat& prepared, Callbacks callbacks);
  Generation(const Generation&) = delete;
  Generation& operator=(const Generation&) = delete;
  ~Generation() { engine_.cancel(id_); }

  // Runs one engine step, which is a chunk of the prefill or a decode step, and delivers its
  // events. Call it until there is an outcome. If it throws, the reply has ended.
  void step();

  // The reply so far. After a cancellation it holds only the events that were delivered before it.
  const Reply& reply() const { return reply_; }
  const std::optional<Outcome>& outcome() const { return outcome_; }

 private:
  bool is_cancelled();
  void deliver();

  Engine& engine_;
  const Callbacks callbacks_;
  ReplyDriver driver_;
  Engine::RequestId id_ = 0;
  bool cancelled_ = false;
  std::vector<ReplyEvent> undelivered_;
  Reply reply_;
  std::optional<Outcome> outcome_;
};

}  // namespace onebit::runtime
