#pragma once

#include "cli/flags/options.h"

namespace onebit::cli {

struct BenchOptions {
  std::vector<int> prompts{512};
  std::vector<int> generations{128};
  std::vector<int> depths{0};
  std::vector<int> parallels{1};
  int runs = 5;
  std::string output = "md";
  std::string peer;                   // a llama-bench
  std::string peer_arguments;         // further ones, separated by spaces
  std::optional<ModelOptions> rival;  // another configuration of onebit, to run in turn
};

void bench(const ModelOptions& model, const BenchOptions& options);

}  // namespace onebit::cli
