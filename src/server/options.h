#pragma once

#include <array>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "chat/conversation.h"
#include "server/hosting/task.h"
#include "server/http/access.h"
#include "server/http/http.h"

namespace onebit::server {

enum class Purpose { kText, kEmbedding, kRanking };

// How one model is served.
struct ServiceOptions {
  std::string name;
  std::vector<std::string> aliases;  // a last * stands for any ending
  std::vector<std::string> tags;     // shown in /v1/models
  Purpose purpose = Purpose::kText;
  std::optional<Pooling> pooling;  // in place of the model's own
  int embedding_norm = 2;  // --embd-normalize: -1 none, 0 largest magnitude, otherwise a p-norm

  Generation defaults;  // these are for whatever a request leaves out
  Thinking thinking;
  OutputFormat output;
  std::string reasoning_format = "auto";  // llama-server's names
  std::string template_kwargs;            // a JSON object, or empty
  std::string template_source;            // empty: the model's own
  bool suffix_first = false;              // in a prompt for infill
  bool prefill_assistant = true;          // a last message of the assistant's is continued
};

// The router's classes. Length alone decides the last.
constexpr std::array<std::string_view, 4> kClasses{"code", "prose", "short", "long_document"};

struct Example {
  int label = 0;  // in kClasses
  std::string text;
};

struct RouterOptions {
  std::string encoder;                              // these are names of models
  std::array<std::string, kClasses.size()> policy;  // empty: the default model
  float threshold = 0.5F;                           // a lower confidence takes the default model
  int long_bytes = 4000;
  std::vector<Example> examples;  // besides those that are built in
};

struct Expert {
  std::string name;
  std::string description;
  std::string model;
  std::string url;  // of an OpenAI-compatible API, such as http://host/v1; empty for one of this
                    // server's models
  std::string api_key;
};

struct ManagerOptions {
  std::string model;  // empty: the default model
  std::vector<Expert> experts;
  int rounds = 4;
  int result_bytes = 8000;
  int timeout_seconds = 300;  // for one delegation to a URL
};

struct RouteContext;

// A further route.
struct Extension {
  std::string method;
  std::string path;
  std::function<void(RouteContext&)> work;  // any number may run at once
};

struct ServerOptions {
  HttpOptions http;
  AccessOptions access;
  int queue = 256;  // requests that may be open beyond the number of sequences that run at once
  double stall_seconds = 60;      // a step that takes longer counts as stalled
  std::string api_prefix;         // before every path, such as "/llama"
  bool page = true;               // whether the chat page is served
  bool slots = true;              // whether GET /slots is served
  std::string slot_folder;        // for saved slots; empty for none
  bool has_prompt_cache = false;  // some model saves prompts on disk (--cache-dir)

  std::optional<RouterOptions> router;
  std::optional<ManagerOptions> manager;
  std::vector<Extension> extensions;
};

}  // namespace onebit::server
