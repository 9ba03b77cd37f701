#pragma once

// The options of the commands that open a model, as flags.cpp and main.cpp fill them, and those
// commands' entry points.

#include <optional>
#include <string>
#include <vector>

#include "chat/conversation.h"
#include "cli/input.h"
#include "runtime/options.h"
#include "sampling/parameters.h"

namespace onebit::cli {

using runtime::ModelOptions;

// Throws kUsage for sampling flags that no model could take.
inline void validate(const SamplingOverrides& flags) { onebit::validate(flags.over({})); }

struct GenerationOptions {
  int max_tokens = -1;
  SamplingOverrides sampling;  // they override the model's own defaults
  std::vector<std::string> stop;
  bool ignore_eos = false;
  std::optional<std::string> system;
  std::string system_file;
  std::vector<Turn> messages;       // from the model's manifest; they follow the system message
  std::vector<std::string> images;  // paths; they go before the first message's text
  std::string template_source;      // Jinja, or the name of a built-in template
  std::string template_file;
  std::string template_kwargs;
  std::string grammar;  // at most one of grammar, json_schema and their files is given
  std::string grammar_file;
  std::string json_schema;
  std::string json_schema_file;
  int reasoning_budget = -1;
};

struct RunOptions {
  PromptOptions prompt;
  bool raw = false;
  bool json = false;
  int logprobs = 0;
};

struct ChatOptions {
  bool no_history = false;
};

struct TokenizeOptions {
  PromptOptions prompt;
  bool no_bos = false;
  bool no_parse_special = false;
};

struct PrefillOptions {
  std::string ids_file = "-";
  std::string output;
};

struct InfoOptions {
  bool json = false;
  bool plan = false;
};

void run(ModelOptions model, GenerationOptions generation, const RunOptions& options);
void chat(const ModelOptions& model, const GenerationOptions& generation,
          const ChatOptions& options);
void tokenize(const ModelOptions& model, const TokenizeOptions& options);
void prefill(const ModelOptions& model, const PrefillOptions& options);
void info(ModelOptions model, const InfoOptions& options);
void doctor(const ModelOptions& model, bool gate);

}  // namespace onebit::cli
