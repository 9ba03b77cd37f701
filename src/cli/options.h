#pragma once

// What the command line says, for the commands that open a model. main.cpp has the flags.

#include <optional>
#include <string>
#include <vector>

#include "engine/device.h"
#include "engine/plan.h"
#include "server/options.h"
#include "text/sampler.h"

namespace onebit::cli {

struct ModelOptions {
  std::string model;
  std::string tokenizer;
  DeviceOptions device;
  PlanOptions plan;
};

struct GenerationOptions {
  int max_tokens = -1;
  SamplingOptions sampling;
  std::vector<std::string> stop;
  bool ignore_end = false;
  std::optional<std::string> system;
  std::string template_file;
  std::string template_kwargs;
};

struct PromptOptions {
  std::optional<std::string> text;
  std::string file;
};

struct RunOptions {
  PromptOptions prompt;
  bool raw = false;
  bool json = false;
  int logprobs = 0;
};

struct TokenizeOptions {
  PromptOptions prompt;
  bool no_bos = false;
  bool no_parse_special = false;
};

struct InfoOptions {
  bool json = false;
  bool plan = false;
};

struct BenchOptions {
  std::vector<int> prompts{512};
  std::vector<int> generations{128};
  std::vector<int> depths{0};
  std::vector<int> parallels{1};
  int runs = 5;
  std::string output = "md";
  std::string peer;            // a llama-bench
  std::string peer_arguments;  // further ones, separated by spaces
};

struct ServeOptions {
  server::ServerOptions server;  // as far as flags fill it directly
  std::string api_key_file;
  int sequences = 0;   // 0 or less: the device's choice
  int most_rows = 0;   // llama-server's -b, a ceiling on its -ub
  int mixed_rows = 0;  // 0: the device's choice
  std::string key_type = "f16";
  std::string value_type = "f16";
  bool embeddings = false;
  std::string pooling;
  std::string reasoning = "auto";
};

void run(const ModelOptions& model, const GenerationOptions& generation, const RunOptions& options);
void chat(const ModelOptions& model, const GenerationOptions& generation);
void tokenize(const ModelOptions& model, const TokenizeOptions& options);
void info(const ModelOptions& model, const InfoOptions& options);
void doctor(const ModelOptions& model, bool gate);
void bench(const ModelOptions& model, const BenchOptions& options);
void serve(const ModelOptions& model, const GenerationOptions& generation, const ServeOptions& options);

}  // namespace onebit::cli
