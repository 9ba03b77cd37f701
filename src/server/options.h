#pragma once

// The settings of the server, of each model that it serves, of the router (which picks a model for
// "auto") and of the project manager (a model that delegates to others).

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

// What a model is served for: text generation, embeddings or reranking.
enum class Purpose { kText, kEmbedding, kRanking };

// How one model is served.
struct ServiceOptions {
  std::string name;
  std::vector<std::string> aliases;  // a trailing * is a wildcard
  std::vector<std::string> tags;     // shown in /v1/models
  Purpose purpose = Purpose::kText;
  std::optional<Pooling> pooling;  // overrides the model's own pooling
  int embedding_norm = 2;  // --embd-normalize: -1 none, 0 largest magnitude, otherwise a p-norm

  // `defaults`, `thinking` and `output` stand in for fields that a request leaves out.
  Generation defaults;
  Thinking thinking;
  OutputFormat output;
  std::string reasoning_format = "auto";  // a value of --reasoning-format
  std::string template_kwargs;            // extra template variables as a JSON object, or empty
  std::string template_source;            // a chat template; empty for the model's own
  bool suffix_first = false;              // /infill puts the suffix before the prefix
  bool prefill_assistant = true;          // continue a final assistant message
  double sleep_seconds = 0;  // the idle time after which the model is unloaded, if positive

  // From an Ollama manifest: the system prompt for a conversation that opens with none, and the
  // turns that follow the system prompt in every conversation.
  std::string system;
  std::vector<Turn> opening_turns;
  std::string digest;  // hub::StoredModel::digest; empty for a model that is not served on demand
};

// The classes that the router sorts requests for the model "auto" into. The last is decided by
// length alone.
constexpr std::array<std::string_view, 4> kClasses{"code", "prose", "short", "long_document"};

// A training example for the router's classifier.
struct Example {
  int label = 0;  // an index into kClasses
  std::string text;
};

struct RouterOptions {
  std::string encoder;  // the name of the embedding model
  // The name of the model for each of kClasses; empty for the default model.
  std::array<std::string, kClasses.size()> policy;
  float threshold = 0.5F;  // below this class probability, the default model answers
  // The bytes of opening user messages from which a request is a "long_document".
  int long_bytes = 4000;
  std::vector<Example> examples;  // added to the built-in examples
};

// A model, local or remote, that the project manager (--pm) can delegate a task to. It has nothing
// to do with the experts of an MoE layer.
struct Expert {
  std::string name;
  std::string description;
  std::string model;
  // The base URL of an OpenAI-compatible API, such as http://host/v1. Empty for one of this
  // server's models.
  std::string url;
  std::string api_key;
};

struct ManagerOptions {
  std::string model;  // the model that delegates; empty for the default model
  std::vector<Expert> experts;
  // The most turns in which the model may delegate, for one request.
  int rounds = 4;
  // An expert's answer is cut to this length.
  int result_bytes = 8000;
  int timeout_seconds = 300;  // for one request to a remote expert
};

struct RouteContext;

// A route that is added from outside the route table, such as /rag/query.
struct Extension {
  std::string method;
  std::string path;
  std::function<void(RouteContext&)> work;  // gets a thread for each request
};

// The paths that Vertex AI calls, from its AIP_* variables. Each is empty if it is not served.
struct VertexPaths {
  std::string predict;
  std::string health;
};

struct ServerOptions {
  HttpOptions http;
  AccessOptions access;
  int queue = 256;  // requests that may be open beyond the number of sequences that run at once
  double stall_seconds = 60;      // /health fails while a forward pass has run longer than this
  std::string api_prefix;         // before every path, such as "/llama"
  bool page = true;               // whether the chat page is served
  bool slots = true;              // whether GET /slots is served
  std::string slot_folder;        // for saved slots; empty for none
  bool has_prompt_cache = false;  // some model saves prompts on disk (--cache-dir)
  bool on_demand = false;  // no model was named, so the machine's are served through a ModelPool

  VertexPaths vertex;
  std::optional<RouterOptions> router;
  std::optional<ManagerOptions> manager;
  std::vector<Extension> extensions;
};

}  // namespace onebit::server
