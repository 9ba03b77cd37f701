#pragma once

// Runs a model's Jinja chat template on messages in transformers' form, and tokenizes the result.

#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "formats/metadata.h"
#include "image/file.h"
#include "tokenizer/tokenizer.h"

namespace onebit {

struct ChatOptions {
  bool add_generation_prompt = true;
  std::optional<bool> enable_thinking;  // unset: undefined in the template
  // Extra variables, as the text of a JSON object (--chat-template-kwargs). Empty for none.
  std::string kwargs;
  bool allows_no_messages = false;  // transformers refuses an empty list; llama-server renders it
};

struct Prompt {
  std::string text;
  std::vector<Token> tokens;  // with exactly one leading BOS if the model uses one
  image::Files images = {};   // for Request::images
};

// A prompt before it is tokenized.
struct MarkedText {
  std::string text;
  // The bytes that came from the conversation, in order. They are never read as control tokens.
  std::vector<TextRange> untrusted;
};

// A parsed chat template with its tokenizer. Text from the conversation is never run as a template.
// Immutable, cheap to copy and thread-safe.
class ChatTemplate {
 public:
  // The model's own template. Throws if it has none, or if the template does not parse.
  static ChatTemplate from_metadata(const Metadata& metadata, const Tokenizer& tokenizer);
  static ChatTemplate from_source(std::string_view source, const Tokenizer& tokenizer);

  // `messages` and `tools` are arrays, and `kwargs` is an object of extra variables that override
  // those of `options`. `tools` and `kwargs` may be null. Throws kBadInput for a conversation that
  // is malformed or that the template refuses.
  MarkedText render(const nlohmann::ordered_json& messages, const nlohmann::ordered_json& tools,
                    const nlohmann::ordered_json& kwargs, const ChatOptions& options) const;

  // Tokenizes a rendered prompt. `max_tokens` limits the work on a long one, as in EncodeOptions.
  Prompt encode(MarkedText marked, size_t max_tokens = kNoTokenLimit) const;

 private:
  struct State;
  explicit ChatTemplate(std::shared_ptr<const State> state) : state_(std::move(state)) {}

  std::shared_ptr<const State> state_;
};

}  // namespace onebit
