#pragma once

// The options of `serve`, as flags/serve_flags.cpp fills them, and the command itself.

#include "cli/flags/options.h"
#include "server/api/rag_routes.h"

namespace onebit::cli {

// The flags that apply to one served model.
struct ServedOptions {
  ModelOptions model;
  Metadata overrides;  // --override-kv
  GenerationOptions generation;
  server::ServiceOptions service;  // those of its fields that a flag sets directly
  int sequences = 0;               // --parallel; 0 or less means the device's default
  int max_rows = 0;                // -b, an upper limit on the tokens in a step (-ub)
  int mixed_rows = 0;              // --mixed-batch-size; 0 means the device's default
  bool embeddings = false;
  bool reranking = false;
  std::string pooling;
  std::string reasoning = "auto";
  bool preload = true;
};

struct ServeOptions {
  server::ServerOptions server;  // those of its fields that a flag sets directly
  // The command line's model flags. They describe MODEL, if there is one, and are the defaults for
  // the models in --config.
  ServedOptions first;
  server::RagOptions rag;
  std::vector<std::string> api_key_files;
  std::string config;
  std::string models_folder;  // --models-dir
  int max_loaded = 0;         // --models-max; 0 for any number
  bool autoload = true;
  std::string encoder;
  std::string reranker;
  bool manager = false;
  bool list_devices = false;
};

// Applies the `flags` of a model in the --config file on top of `options`. Throws kUsage for a flag
// that does not apply to a single model.
void apply_model_flags(const std::vector<std::string>& flags, ServedOptions& options);

void serve(const ServeOptions& options);

}  // namespace onebit::cli
