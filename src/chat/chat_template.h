#pragma once

#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "formats/metadata.h"
#include "tokenizer/tokenizer.h"

namespace onebit {

struct Message {
  std::string role;
  std::string content;
};

struct ChatOptions {
  bool add_generation_prompt = true;
  std::optional<bool> enable_thinking;  // unset: the template's own default
  // Further variables, as the text of a JSON object (--chat-template-kwargs). Empty for none.
  std::string kwargs;
};

struct Prompt {
  std::string text;
  std::vector<Token> tokens;  // ready for the model: they start with one BOS if the model wants one
};

// A prompt before it is tokenized.
struct MarkedText {
  std::string text;
  std::vector<TextRange>
      untrusted;  // in order: what came from the conversation, and so is never a control token
};

// Turns a conversation into a prompt. Text from the conversation is never run as a template, nor
// read as control tokens. Const, cheap to copy and thread-safe.
class ChatTemplate {
 public:
  // The model's own template. Throws if it has none, or if the template does not parse.
  static ChatTemplate from_metadata(const Metadata& metadata, const Tokenizer& tokenizer);
  static ChatTemplate from_source(std::string_view source, const Tokenizer& tokenizer);

  // Both throw kBadInput for a conversation that is malformed or that the template refuses.
  Prompt apply(std::span<const Message> messages, const ChatOptions& options = {}) const;

  // `messages` and `tools` are arrays in transformers' form, and `kwargs` is an object of further
  // variables, which override those of `options`. `tools` and `kwargs` may be null.
  Prompt apply(const nlohmann::ordered_json& messages, const nlohmann::ordered_json& tools,
               const nlohmann::ordered_json& kwargs, const ChatOptions& options = {}) const;

  // The two halves of that.
  MarkedText render(const nlohmann::ordered_json& messages, const nlohmann::ordered_json& tools,
                    const nlohmann::ordered_json& kwargs, const ChatOptions& options) const;
  Prompt encode(MarkedText marked) const;

 private:
  struct State;
  explicit ChatTemplate(std::shared_ptr<const State> state) : state_(std::move(state)) {}

  std::shared_ptr<const State> state_;
};

}  // namespace onebit
