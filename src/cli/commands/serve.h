#pragma once

// The options of `serve`, as flags/serve_flags.cpp fills them, and the command itself.

#include "cli/flags/options.h"
#include "server/api/rag_routes.h"

namespace onebit::cli {

// What the flags say of one model.
struct ServedOptions {
  ModelOptions model;
  GenerationOptions generation;
  server::ServiceOptions service;  // as far as flags fill it directly
  int sequences = 0;               // 0 or less: the device's choice
  int max_rows = 0;                // llama-server's -b, a ceiling on its -ub
  int mixed_rows = 0;              // 0: the device's choice
  std::string key_type = "f16";
  std::string value_type = "f16";
  bool embeddings = false;
  bool reranking = false;
  std::string pooling;
  std::string reasoning = "auto";
  bool preload = true;
};

struct ServeOptions {
  server::ServerOptions server;  // as far as flags fill it directly
  ServedOptions first;  // MODEL, if it is given, and what the configuration's models start from
  server::RagOptions rag;
  std::vector<std::string> api_key_files;
  std::string config;
  std::string encoder;
  std::string reranker;
  bool manager = false;
  bool list_devices = false;
};

// Reads the flags that concern one model over what `options` holds. Throws kUsage for any other.
void apply_model_flags(const std::vector<std::string>& flags, ServedOptions& options);

void serve(const ServeOptions& options);

}  // namespace onebit::cli
