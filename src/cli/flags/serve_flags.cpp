// The flags of `serve`. llama_flags.h translates llama-server's spellings and variables into these.

#include <algorithm>
#include <set>

#include "base/fail.h"
#include "cli/commands/commands.h"
#include "cli/commands/serve.h"
#include "cli/flags/flags.h"
#include "cli/flags/llama_flags.h"
#include "cli/flags/metadata_overrides.h"
#include "os/environment.h"

namespace onebit::cli {
namespace {

using Strings = std::vector<std::string>;

// What a list flag does when it is given twice.
enum class Repeats { kAdd, kReplace };

// Declares a flag whose value is a comma-separated list.
CLI::Option* add_list(CLI::App& command, const char* name, Repeats repeats,
                      const std::function<void(Strings)>& set, const char* help) {
  const auto join = [repeats, set](const Strings& lists) {
    Strings items;
    for (const std::string& list : lists) {
      if (repeats == Repeats::kReplace) items.clear();
      std::ranges::copy(split_list(list), std::back_inserter(items));
    }
    set(items);
  };
  return command.add_option_function<Strings>(name, join, help)->allow_extra_args(false);
}

std::string without_last_slash(std::string text) {
  text.erase(text.find_last_not_of('/') + 1);
  return text;
}

void add_access_flags(CLI::App& command, ServeOptions& options) {
  server::AccessOptions& access = options.server.access;
  const auto set_keys = [&](Strings keys) {
    if (keys.empty()) fail(ErrorCode::kUsage, "--api-key or LLAMA_API_KEY holds no key");
    access.api_keys = std::move(keys);
  };
  const auto set_origins = [&](Strings origins) {
    std::erase(origins, "localhost");  // in llama-server this means the server's own page
    std::ranges::transform(origins, std::back_inserter(access.cors_origins), without_last_slash);
  };
  for (CLI::Option* option :
       {add_list(command, "--api-key", Repeats::kAdd, set_keys,
                 "Keys that clients must give, separated by commas (also LLAMA_API_KEY)"),
        command
            .add_option("--api-key-file", options.api_key_files,
                        "A file of API keys, one on each line")
            ->allow_extra_args(false),
        add_list(
            command, "--allowed-hosts", Repeats::kAdd,
            [&](Strings hosts) { access.hosts = std::move(hosts); },
            "Extra Host names to accept on a loopback address"),
        add_list(command, "--cors-origins", Repeats::kReplace, set_origins,
                 "Origins whose pages may use the server, or *"),
        command
            .add_option("--cors-methods", access.cors_methods,
                        "HTTP methods that those origins may use")
            ->capture_default_str(),
        command.add_option("--cors-headers", access.cors_headers,
                           "Headers that those origins may send (default: any)"),
        command
            .add_flag_function(
                "--cors-credentials,!--no-cors-credentials",
                [&](int64_t count) { access.cors_credentials = count > 0; },
                "Let those origins send cookies (default: if the origin is listed by name)")
            ->take_last()}) {
    option->group("Access");
  }
}

void add_network_flags(CLI::App& command, server::ServerOptions& options) {
  server::HttpOptions& http = options.http;
  const auto add = [&](const char* name, auto& value, const char* help) {
    return command.add_option(name, value, help)->group("Network");
  };
  const auto set_hosts = [&](Strings hosts) {
    if (hosts.empty()) fail(ErrorCode::kUsage, "--host names no address");
    http.hosts = std::move(hosts);
  };
  add_list(command, "--host", Repeats::kReplace, set_hosts,
           "Addresses to listen on, or paths that end in .sock (default: 127.0.0.1)")
      ->group("Network");
  add("--port", http.port, "The TCP port; 0 picks a free one")
      ->check(CLI::Range(0, 65535))
      ->capture_default_str();
  const auto set_prefix = [&](const std::string& prefix) {
    options.api_prefix = without_last_slash(prefix.starts_with('/') ? prefix : "/" + prefix);
  };
  command
      .add_option_function<std::string>("--api-prefix", set_prefix,
                                        "A path to put before every route, such as /llama")
      ->group("Network");
  command.add_flag("--ui,!--no-ui", options.page, "Serve the chat page (also --webui, --no-webui)")
      ->group("Network");
  add("--max-connections", http.connections,
      "Past this many, idle connections are closed and new ones refused")
      ->check(CLI::Range(1, 1 << 20))
      ->capture_default_str();
  add("--timeout", http.timeout,
      "Seconds that a client may stay idle, take to send a request, or not read")
      ->check(CLI::Range(0.1, 1e9))
      ->capture_default_str();
  add("--sse-ping-interval", http.heartbeat,
      "Seconds with no output before a stream gets a heartbeat; 0 for never")
      ->check(CLI::Range(-1.0, 1e9))
      ->capture_default_str();
}

void add_scheduling_flags(CLI::App& command, ServedOptions& options) {
  ModelOptions& model = options.model;
  const auto add = [&](const char* name, int& value, const char* help, int least, int most) {
    return command.add_option(name, value, help)
        ->check(CLI::Range(least, most))
        ->group("Scheduling");
  };
  add("--parallel", options.sequences,
      "Sequences that run in parallel (also -np; default: 16 on a CPU, 32 on a GPU)", -1, 1024);
  add("--cache-tokens", model.plan.cache_tokens,
      "Size in tokens of the shared KV cache (default: one context)", 0, kMaxTokens);
  command.remove_option(command.get_option("--batch-size"));
  add("--ubatch-size", model.plan.batch_rows,
      "Tokens in one forward pass (also -ub; default: the device's choice)", 1, 16384);
  add("-b,--batch-size", options.max_rows, "An upper limit on --ubatch-size", 1, kMaxTokens);
  add("--mixed-batch-size", options.mixed_rows,
      "Tokens in a pass while any sequence is decoding (default: 32 on a CPU, 512 on a GPU)", 1,
      16384);
}

// Declares the flags that apply to one model. A --config file can also give them to each of its
// models.
void add_model_flags(CLI::App& command, ServedOptions& options) {
  add_generation_flags(command, options.generation);
  command.remove_option(command.get_option("--system"));
  command
      .add_option("--reasoning", options.reasoning,
                  "Whether a reasoning model thinks first (also -rea)")
      ->check(CLI::IsMember({"on", "off", "auto"}));
  command.add_flag("--context-shift,!--no-context-shift", options.service.defaults.context_shift,
                   "When the context is full, drop its older half and keep generating");
  command
      .add_option("--keep", options.service.defaults.keep,
                  "Prompt tokens that a context shift keeps; -1 for all")
      ->check(CLI::Range(-1, 1 << 30));
  command.add_flag("--prefill-assistant,!--no-prefill-assistant", options.service.prefill_assistant,
                   "Continue a final assistant message (the default)");
  const auto set_effort = [&](const std::string& effort) {
    options.service.thinking.effort = effort == "default" ? "" : effort;
  };
  command
      .add_option_function<std::string>("--reasoning-effort", set_effort,
                                        "Reasoning effort for requests that give none")
      ->check(
          CLI::IsMember({"default", "none", "minimal", "low", "medium", "high", "xhigh", "max"}));
  command
      .add_option("--reasoning-format", options.service.reasoning_format,
                  "none leaves reasoning in the content, and deepseek-legacy does so in streams")
      ->check(CLI::IsMember({"auto", "none", "deepseek", "deepseek-legacy"}));
  command.add_flag("--spm-infill", options.service.suffix_first,
                   "For /infill, put the suffix before the prefix");
  command.add_flag("--embeddings,--embedding", options.embeddings,
                   "Serve the model for embeddings, and no text");
  command.add_flag("--reranking,--rerank", options.reranking,
                   "Serve the model, a cross-encoder, for reranking");
  command
      .add_option("--pooling", options.pooling,
                  "Pooling for embeddings (default: the model's own, else last)")
      ->check(CLI::IsMember({"none", "mean", "cls", "last", "rank"}));
  command
      .add_option(
          "--embd-normalize", options.service.embedding_norm,
          "The norm that embeddings are scaled by: -1 none, 0 largest magnitude, or a p-norm")
      ->check(CLI::Range(-1, 1024))
      ->capture_default_str();
  const auto set_tags = [&](const Strings& tags) {
    const std::set<std::string> sorted(tags.begin(), tags.end());
    options.service.tags = {sorted.begin(), sorted.end()};
  };
  add_list(command, "--tags", Repeats::kAdd, set_tags, "Labels that /v1/models shows");
  const auto set_overrides = [&](const Strings& overrides) {
    for (const std::string& each : overrides) parse_override(each, options.overrides);
  };
  add_list(command, "--override-kv", Repeats::kAdd, set_overrides,
           "Metadata to replace, as KEY=TYPE:VALUE with the type int, float, bool or str");
  command
      .add_option("--sleep-idle-seconds", options.service.sleep_seconds,
                  "Unload a model after this long without a request; -1 for never (default: never, "
                  "or 300 with no MODEL)")
      ->check(CLI::Range(-1.0, 1e9));
  command.add_flag("--cache-prompt,!--no-cache-prompt", options.service.defaults.reuse_prefix,
                   "Reuse the KV cache of a common prefix (the default)");
  command.add_flag("--verbose", options.service.defaults.verbose,
                   "Add llama-server's __verbose to replies (also -v)");
  add_device_flags(command, options.model);
  const auto switch_off_adapters = [&] {
    for (LoraOption& adapter : options.model.adapters) adapter.scale = 0;
  };
  command.add_flag_callback("--lora-init-without-apply", switch_off_adapters,
                            "Load the LoRA adapters at scale 0, for requests to choose among");
  add_vision_flags(command, options.model);
  add_reuse_flags(command, options.model);
  options.model.spec_is_optional = true;
  add_scheduling_flags(command, options);
}

void check(const ServedOptions& options) {
  validate(options.generation.sampling);
  if (options.pooling.empty() || options.embeddings || options.pooling == "rank") return;
  fail(ErrorCode::kUsage, "--pooling requires --embeddings (see --help)");
}

}  // namespace

void apply_model_flags(const std::vector<std::string>& flags, ServedOptions& options) {
  // The template, adapters, mmproj, tags and overrides describe the command line's MODEL, so a
  // model in the
  // --config file does not inherit them.
  options.overrides = {};
  options.model.adapters.clear();
  options.model.vision.mmproj.clear();
  options.generation.template_source.clear();
  options.service.tags.clear();
  CLI::App command;
  command.set_help_flag();
  command.add_option("--tokenizer", options.model.tokenizer);
  add_model_flags(command, options);
  for (CLI::Option* option : command.get_options()) {
    if (option->get_expected_max() == 1) option->take_last();
  }
  const std::vector<std::string> adapted =
      adapt_llama_flags(flags, command, LlamaSources::kArguments);
  try {
    command.parse(std::vector(adapted.rbegin(), adapted.rend()));
  } catch (const CLI::ParseError& error) {
    fail(ErrorCode::kUsage, "its 'flags': {}", error.what());
  }
  check(options);
}

void add_serve_command(CLI::App& app) {
  static ServeOptions options;
  CLI::App& command = add_command(
      app, "serve",
      "Serve one model, or all on this machine, over OpenAI's, Anthropic's and Ollama's APIs",
      options.first.model, [] {
        check(options.first);
        serve(options);
      });
  command.get_option("--model")->required(false);
  command.footer(
      "llama-server's LLAMA_ARG_* variables apply too. Its other flags are ignored, with a line in "
      "the log, or refused if they change results or security.");
  // As in llama-server, replies use the alias that comes first in alphabetical order.
  const auto set_names = [](const Strings& names) {
    const std::set<std::string> sorted(names.begin(), names.end());
    if (sorted.empty()) return;
    options.first.service.name = *sorted.begin();
    options.first.service.aliases = {std::next(sorted.begin()), sorted.end()};
  };
  add_list(command, "-a,--alias", Repeats::kAdd, set_names,
           "The model's names, separated by commas");
  command.add_option_function<std::string>(
      "--hf-token", [](const std::string& token) { os::set_variable("HF_TOKEN", token); },
      "A Hugging Face token; HF_TOKEN is safer, as other users can see flags");
  command.add_flag("--list-devices", options.list_devices, "Print the usable GPUs, and exit");
  add_model_flags(command, options.first);
  const auto add = [&](const char* name, std::string& value, const char* help) {
    command.add_option(name, value, help)->group("Several models");
  };
  add("--config", options.config, "A JSON file of models, a router and a project manager");
  command
      .add_option("--models-dir", options.models_folder,
                  "With no MODEL: a folder of GGUFs to serve beside the stored models")
      ->check(CLI::ExistingDirectory)
      ->group("Several models");
  command
      .add_option("--models-max", options.max_loaded,
                  "The most models that are loaded at once (default: as many as fit)")
      ->check(CLI::Range(0, 1 << 20))
      ->group("Several models");
  command
      .add_flag("--models-autoload,!--no-models-autoload", options.autoload,
                "With no MODEL: load a model when a request names it (the default)")
      ->group("Several models");
  add("--encoder", options.encoder, "An extra model, for embeddings");
  add("--reranker", options.reranker, "An extra model, for reranking");
  command
      .add_flag("--pm", options.manager, "Let the model delegate to the configuration's experts")
      ->group("Several models");
  command.add_option("--rag-store", options.rag.store, "An index for the /rag routes")
      ->group("Retrieval");
  command
      .add_option("--rag-root", options.rag.roots,
                  "A folder that /rag/index may read; may be repeated")
      ->allow_extra_args(false)
      ->group("Retrieval");
  command
      .add_option("--slot-save-path", options.server.slot_folder,
                  "A folder for /slots/ID?action=save and restore")
      ->check(CLI::ExistingDirectory);
  command.add_flag("--slots,!--no-slots", options.server.slots, "Serve GET /slots");
  command
      .add_option("--max-queue", options.server.queue, "Requests that may wait beyond --parallel")
      ->check(CLI::Range(0, 1 << 20))
      ->capture_default_str()
      ->group("Scheduling");
  command
      .add_option("--stall-timeout", options.server.stall_seconds,
                  "Seconds in one step before /health gives 503")
      ->check(CLI::Range(0.001, 1e9))
      ->capture_default_str()
      ->group("Scheduling");
  add_network_flags(command, options.server);
  add_access_flags(command, options);
}

}  // namespace onebit::cli
