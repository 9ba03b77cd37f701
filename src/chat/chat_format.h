#pragma once

// The entry point of src/chat. ChatFormat turns a Conversation into a prompt, a sampling constraint
// and a parser for the reply.

#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "chat/chat_template.h"
#include "chat/conversation.h"
#include "chat/reply.h"

namespace onebit {

class Constraint;

// All that is needed to generate a reply: the prompt, and factories for the sampling constraint and
// the reply parser. Copyable. The factories outlive the ChatFormat, and may be called from any
// thread, once for each reply that is generated.
struct PreparedChat {
  Prompt prompt;
  // For Request::shown_tokens: the control tokens whose text the parser must see.
  std::vector<Token> shown_tokens;
  // Each names something that is ignored or not enforced. The caller must pass them on to the user.
  std::vector<std::string> warnings;
  // Always set. It returns null if the reply is unconstrained.
  std::function<std::unique_ptr<Constraint>()> make_constraint;
  // Unset for a raw prompt, whose output is not parsed.
  std::function<std::unique_ptr<ReplyParser>()> make_parser;
};

// How a model's prompts show an image.
struct ImageMarkup {
  std::string mark = {};  // what the model's template writes for an image part
  // Returns the text of the image's tokens. Empty if the model reads none, for the reason below.
  std::function<std::string(const image::File&)> expand = {};
  std::string why_none = "it was loaded without a vision tower";
};

// Defaults for the settings that a Conversation leaves unset.
struct ChatDefaults {
  Thinking thinking;
  std::string template_kwargs;
  bool split_reasoning = true;  // false: reasoning stays in the content, with its tags
  ImageMarkup images = {};
};

// Thrown by ChatFormat::prepare for a prompt of more than its `max_tokens`.
class PromptTooLong : public Error {
 public:
  explicit PromptTooLong(size_t max_tokens);
};

// A model's chat template, with its tool call and reasoning formats. Immutable, cheap to copy and
// thread-safe.
class ChatFormat {
 public:
  // `template_source` is Jinja, the name of a built-in template, or empty for the model's own.
  // Throws if there is no such template, if it does not parse, or if it refuses the default kwargs.
  ChatFormat(const Metadata& metadata, const Tokenizer& tokenizer,
             std::string_view template_source = {}, const ChatDefaults& defaults = {});

  // Throws kBadInput or kUnsupported for a conversation that is invalid, or that the template
  // refuses or would not show whole. Past `max_tokens` it throws PromptTooLong, at a cost in time
  // and memory that follows the limit and not the conversation.
  PreparedChat prepare(const Conversation& conversation, size_t max_tokens = kNoTokenLimit) const;

  const std::string& source() const;
  std::string_view call_format() const;  // the name of the tool call format, such as "qwen-xml"
  bool thinks() const;                   // whether the template has marks for reasoning

 private:
  struct State;
  std::shared_ptr<const State> state_;
};

// Constrains the output of raw prompts, for which no template is needed. Const, cheap to copy and
// thread-safe. Keep one for each model, since it indexes the vocabulary on first use.
class OutputBinder {
 public:
  explicit OutputBinder(const Tokenizer& tokenizer);

  // Sets only `warnings` and `make_constraint`, which applies from the first generated token.
  // Throws for a schema or grammar that is invalid, or strict and not enforceable.
  PreparedChat bind(const OutputFormat& format) const;

 private:
  struct State;
  std::shared_ptr<const State> state_;
};

}  // namespace onebit
