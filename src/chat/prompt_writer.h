#pragma once

// Renders conversations with one template, having found out by trial what that template can show.

#include <array>
#include <nlohmann/json_fwd.hpp>

#include "chat/chat_template.h"
#include "chat/turns.h"

namespace onebit {

constexpr std::array<std::string_view, 6> kEfforts = {"minimal", "low",   "medium",
                                                      "high",    "xhigh", "max"};

class PromptWriter {
 public:
  struct Settings {
    bool add_generation_prompt = true;
    std::optional<bool> thinking;
    std::optional<size_t> effort;  // in kEfforts
    std::string_view kwargs;       // the request's
  };

  struct Written {
    MarkedText prompt;
    const CallMarkup* calls = nullptr;  // the writer's own: what the prompt asks for
    std::string warning;
  };

  // `source` is that of `renderer`, with that of its template for tools if it has one.
  PromptWriter(const ChatTemplate& renderer, std::string_view source, const Tokenizer& tokenizer,
               std::string default_kwargs);

  // Each tool's parameters are a JSON object.
  Written write(const std::vector<Turn>& turns, std::span<const Tool> tools,
                const Settings& settings) const;

  std::string_view call_format() const {
    return style_.tools == TurnStyle::kGeneric ? "generic" : calls_.format->name;
  }

 private:
  MarkedText render(const std::vector<Turn>& turns, std::span<const Tool> tools,
                    const TurnStyle& style, const Settings& settings) const;
  nlohmann::ordered_json variables(const Settings& settings) const;
  void trust_own_tokens(MarkedText& marked, const CallMarkup& markup) const;

  std::string probe(const std::vector<Turn>& turns, std::span<const Tool> tools,
                    const TurnStyle& style, const Settings& settings) const;
  bool shows(const std::vector<Turn>& turns, std::span<const Tool> tools,
             const TurnStyle& style) const;
  void probe_thinking(std::string_view source);
  void probe_efforts(std::string_view source);
  void probe_tools(std::string_view source, const Tokenizer& tokenizer);
  void probe_calls(std::string_view source);

  ChatTemplate renderer_;
  std::string default_kwargs_;
  std::string token_prefix_;  // random, so that no message can hold it
  CallMarkup generic_;
  CallMarkup calls_;
  TurnStyle style_;
  bool shows_calls_without_tools_ = false;
  bool keeps_system_with_tools_ = true;
  std::string_view switch_;  // the variable that switches reasoning, if there is one
  std::array<size_t, kEfforts.size()> efforts_{};  // the template's nearest to each
};

}  // namespace onebit
