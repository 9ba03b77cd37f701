#pragma once

#include "cli/options.h"
#include "server/options.h"

namespace onebit::cli {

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

void serve(const ModelOptions& model, const GenerationOptions& generation, const ServeOptions& options);

}  // namespace onebit::cli
