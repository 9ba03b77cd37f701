#pragma once

// The command `bench`: llama-bench's prefill and decode tests, optionally against a second program
// or configuration.

#include "cli/flags/options.h"

namespace onebit::cli {

struct BenchOptions {
  std::vector<int> prompts{512};
  std::vector<int> generations{128};
  std::vector<int> depths{0};
  std::vector<int> parallels{1};
  int runs = 5;
  std::string output = "md";
  std::string peer;                   // the path of a llama-bench to compare with, or empty
  std::string peer_arguments;         // extra arguments for it, separated by spaces
  std::optional<ModelOptions> rival;  // --vs: a second configuration of onebit to compare with
};

void bench(const ModelOptions& model, const BenchOptions& options);

}  // namespace onebit::cli
