#pragma once

// One conversation in the terminal, with its model and its settings.

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "cli/answer.h"
#include "cli/chat/saved.h"

namespace onebit::cli {

// A method that throws leaves the session as it was.
class Session {
 public:
  // Loads the model. The options are the command line's, without the model's own defaults.
  Session(ModelOptions model, GenerationOptions generation);
  ~Session();

  // Prints the answer. If the context is nearly full, the model no longer sees the oldest turns.
  void send(const std::string& text);
  void attach(const std::string& path);  // adds an image to the next message
  void retry();                          // replaces the last answer
  void clear();

  const std::string& model_name() const { return model_flags_.model; }
  int context() const;
  void require_prompt_fits(std::string_view text) const;
  // These load a model again, and keep the conversation and what the user has set.
  void switch_model(const std::string& name);
  void set_context(int tokens);

  // What the flags and /set ask for, and that with the model's own defaults.
  const GenerationOptions& chosen() const { return chosen_; }
  const GenerationOptions& settings() const { return settings_; }
  const SamplingOptions& sampling() const { return request_.sampling; }
  void choose(GenerationOptions generation) { apply(std::move(generation), removed_system_); }
  void set_system(std::optional<std::string> text);  // nothing removes the manifest's too
  void set_thinking(bool enabled) { thinks_ = enabled; }

  SavedChat save() const;  // with the turns that no longer fit
  void restore(SavedChat chat);

 private:
  struct Loaded;

  void open(const ModelOptions& flags);
  void apply(GenerationOptions generation, bool removes_system);
  PreparedChat prepare(size_t first_turn, size_t max_tokens) const;
  std::optional<size_t> first_turn_within(size_t max_tokens) const;
  void answer();

  ModelOptions model_flags_;
  GenerationOptions chosen_;
  GenerationOptions settings_;
  bool removed_system_ = false;
  std::optional<bool> thinks_;
  std::unique_ptr<Loaded> loaded_;
  Request request_;
  std::vector<Turn> turns_;  // the user's and the assistant's by turns
  Content attached_;         // the images of the next message
  size_t first_seen_ = 0;    // the model does not see the turns before this one
};

}  // namespace onebit::cli
