#pragma once

// Renders conversations with one chat template. At construction it renders test conversations
// ("probes") to learn what the template can show: system messages, content parts, tools, tool calls
// and reasoning efforts.

#include <array>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "chat/chat_template.h"
#include "chat/turns.h"

namespace onebit {

class Tracer;

constexpr std::array<std::string_view, 6> kEfforts = {"minimal", "low",   "medium",
                                                      "high",    "xhigh", "max"};

class PromptWriter {
 public:
  struct Settings {
    bool add_generation_prompt = true;
    std::optional<bool> thinking;
    std::optional<size_t> effort;   // an index into kEfforts
    std::string_view kwargs;        // the request's template variables, as JSON
    std::string_view image_prefix;  // see ImageMarkers::prefix()
  };

  struct Written {
    MarkedText prompt;
    const CallMarkup* calls = nullptr;  // the prompt's tool call format; the writer owns it
    std::vector<std::string> warnings;
  };

  // `source` is the Jinja source of `renderer`, followed by that of the model's separate tool-use
  // template if it has one.
  PromptWriter(const ChatTemplate& renderer, std::string_view source, const Tokenizer& tokenizer,
               std::string default_kwargs);

  // Renders the prompt, trying several arrangements of the messages (see TurnStyle). Throws if the
  // template refuses the conversation, or drops part of it, in all of them.
  Written write(const PromptInput& input, const Settings& settings) const;

  // Renders sample prompts that contain the template's reasoning tags, even tags that its source
  // builds from pieces.
  std::string sample_prompts() const;

  std::string_view call_format() const {
    return style_.tools == TurnStyle::kGeneric ? "generic" : calls_.format->name;
  }

 private:
  MarkedText render(const PromptInput& input, const TurnStyle& style,
                    const Settings& settings) const;
  nlohmann::ordered_json variables(const Settings& settings) const;
  void trust_own_tokens(MarkedText& marked, const CallMarkup& markup) const;
  std::vector<TurnStyle> styles_for(const PromptInput& input) const;
  Written write_whole(const PromptInput& input, const Tracer& tracer, TurnStyle style,
                      const Settings& settings) const;

  std::string probe(const std::vector<Turn>& turns, std::span<const Tool> tools,
                    const TurnStyle& style, const Settings& settings) const;
  bool shows(const std::vector<Turn>& turns, std::span<const Tool> tools,
             const TurnStyle& style) const;
  void probe_messages();
  void probe_images(std::string_view source);
  void probe_thinking(std::string_view source);
  void probe_efforts(std::string_view source);
  void probe_tools(std::string_view source, const Tokenizer& tokenizer);
  void probe_calls(std::string_view source);

  ChatTemplate renderer_;
  std::string default_kwargs_;
  // When tool calls are written into a message's text, this precedes each of their special tokens,
  // so that it is still tokenized as one. It is random, so that no message can forge it.
  std::string token_prefix_;
  CallMarkup generic_;
  CallMarkup calls_;
  TurnStyle style_;
  bool takes_image_parts_ = false;  // in a user's message
  bool shows_calls_without_tools_ = false;
  bool keeps_system_with_tools_ = true;
  // The template variable that turns reasoning on and off, or empty if there is none.
  std::string_view thinking_variable_;
  // For each index into kEfforts, that of the nearest effort that the template supports.
  std::array<size_t, kEfforts.size()> efforts_{};
};

}  // namespace onebit
