#pragma once

// How one model converses: from a Conversation to a prompt, and to what steers and reads the reply.

#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "chat/chat_template.h"
#include "chat/conversation.h"
#include "chat/reply.h"

namespace onebit {

class Constraint;

// Copyable. Its factories may be called from any thread, once for each choice, and outlive the
// ChatFormat.
struct PreparedChat {
  Prompt prompt;
  std::vector<Token>
      shown_tokens;  // for Request::shown_tokens: control tokens that the parser must see
  std::vector<std::string>
      warnings;  // each names something that is not enforced; the user must be told
  std::function<std::unique_ptr<Constraint>()>
      make_constraint;  // always set; gives null if the reply is free
  std::function<std::unique_ptr<ReplyParser>()> make_parser;
};

// What holds where a Conversation does not say.
struct ChatDefaults {
  Thinking thinking;
  std::string template_kwargs;
  bool split_reasoning = true;  // false: reasoning stays in the content, with its tags
};

// Const, cheap to copy and thread-safe.
class ChatFormat {
 public:
  // An empty `template_source` takes the model's own. Throws if there is none, if it does not
  // parse, or if it refuses the default kwargs.
  ChatFormat(const Metadata& metadata, const Tokenizer& tokenizer,
             std::string_view template_source = {}, const ChatDefaults& defaults = {});

  // Merges opening system turns, keeps late ones in place, pairs results with calls, and renders.
  // Throws kBadInput or kUnsupported, naming the cause, for what the request is to blame for.
  PreparedChat prepare(const Conversation& conversation) const;

  const std::string& source() const;
  std::string_view call_format() const;  // its name in docs/reference/tools.md
  bool thinks() const;                   // whether the template knows of reasoning

 private:
  struct State;
  std::shared_ptr<const State> state_;
};

// Output formats for prompts that are no conversations, so it needs no template. Const, cheap to
// copy and thread-safe. Keep one for each model: it indexes the vocabulary on first use.
class OutputBinder {
 public:
  explicit OutputBinder(const Tokenizer& tokenizer);

  // Sets only `warnings` and `make_constraint`, which binds the output from its first token. Throws
  // as prepare does.
  PreparedChat bind(const OutputFormat& format) const;

 private:
  struct State;
  std::shared_ptr<const State> state_;
};

}  // namespace onebit
