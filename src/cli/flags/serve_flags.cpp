#include "base/fail.h"
#include "cli/commands/commands.h"
#include "cli/commands/serve.h"
#include "cli/flags/flags.h"
#include "cli/flags/llama_flags.h"

namespace onebit::cli {

namespace {

void add_network_flags(CLI::App& command, ServeOptions& options) {
  server::HttpOptions& http = options.server.http;
  server::AccessOptions& access = options.server.access;
  const auto add = [&](const char* name, auto& value, const char* help) {
    return command.add_option(name, value, help)->group("Network");
  };
  const auto add_list = [&](const char* name, std::vector<std::string>& values, const char* help) {
    add(name, values, help)->delimiter(',')->allow_extra_args(false);
  };
  add("--host", http.host, "The address to listen on")->capture_default_str();
  add("--port", http.port, "0 for any free one")
      ->check(CLI::Range(0, 65535))
      ->capture_default_str();
  add_list("--api-key", access.api_keys, "Keys that clients must give, separated by commas");
  add("--api-key-file", options.api_key_file, "A file of such keys, one on each line");
  add_list("--allowed-hosts", access.hosts,
           "Further Host names that a server on loopback answers to");
  add_list("--cors-origins", access.cors_origins, "Origins whose pages may use the server, or *");
  add("--max-connections", http.connections, "Past this, idle ones are closed and new ones refused")
      ->check(CLI::Range(1, 1 << 20))
      ->capture_default_str();
  add("--timeout", http.timeout,
      "Seconds that a client may stay idle, take to send a request, or not read")
      ->check(CLI::Range(0.1, 1e9))
      ->capture_default_str();
  add("--sse-ping-interval", http.heartbeat,
      "Seconds of quiet before a stream gets a heartbeat; 0 for never")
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
      "Sequences at once (also -np; default: 16 on a CPU, 32 on a GPU)", -1, 1024);
  add("--cache-tokens", model.plan.cache_tokens,
      "Tokens that all sequences share (default: one context)", 0, kMaxTokens);
  command.remove_option(command.get_option("--batch-size"));
  add("--ubatch-size", model.plan.batch_rows,
      "Tokens a step (also -ub; default: the device's choice)", 1, 16384);
  add("-b,--batch-size", options.max_rows, "A ceiling on that", 1, kMaxTokens);
  add("--mixed-batch-size", options.mixed_rows,
      "Tokens a step while any sequence is generating (default: 32 on a CPU, 512 on a GPU)", 1,
      16384);
  const CLI::IsMember cache_types({"f16", "q8_0"});
  command.add_option("--cache-type-k", options.key_type, "For cached keys (also -ctk)")
      ->check(cache_types);
  command.add_option("--cache-type-v", options.value_type, "For cached values (also -ctv)")
      ->check(cache_types);
}

// Those that a configuration can also give to each of its models.
void add_model_flags(CLI::App& command, ServedOptions& options) {
  add_generation_flags(command, options.generation);
  command.remove_option(command.get_option("--system"));
  command
      .add_option("--reasoning", options.reasoning,
                  "Whether a model that can think does (also -rea)")
      ->check(CLI::IsMember({"on", "off", "auto"}));
  command
      .add_option("--reasoning-effort", options.service.thinking.effort,
                  "For requests that give none")
      ->check(CLI::IsMember({"none", "minimal", "low", "medium", "high", "xhigh", "max"}));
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
                  "For embeddings (default: the model's own, else last)")
      ->check(CLI::IsMember({"mean", "cls", "last", "rank"}));
  command.add_flag("--cache-prompt,!--no-cache-prompt", options.service.defaults.reuse_prefix,
                   "Reuse prefixes");
  add_device_flags(command, options.model);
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
  CLI::App command;
  command.set_help_flag();
  command.add_option("--tokenizer", options.model.tokenizer);
  add_model_flags(command, options);
  for (CLI::Option* option : command.get_options()) {
    if (option->get_expected_max() == 1) option->take_last();
  }
  const std::vector<std::string> adapted = adapt_llama_flags(flags);
  try {
    command.parse(std::vector(adapted.rbegin(), adapted.rend()));
  } catch (const CLI::ParseError& error) {
    fail(ErrorCode::kUsage, "its 'flags': {}", error.what());
  }
  check(options);
}

void add_serve_command(CLI::App& app) {
  static ServeOptions options;
  CLI::App& command = add_command(app, "serve", "Serve OpenAI's and Anthropic's APIs over HTTP",
                                  options.first.model, [] {
                                    check(options.first);
                                    serve(options);
                                  });
  command.get_option("--model")->required(false);
  command.footer(
      "llama-server's other flags are ignored, with a line in the log, or refused if they change "
      "results.");
  command.add_option("-a,--alias", options.first.service.name, "The model's name in replies");
  add_model_flags(command, options.first);
  const auto add = [&](const char* name, std::string& value, const char* help) {
    command.add_option(name, value, help)->group("Several models");
  };
  add("--config", options.config, "A JSON file of models, a router and a project manager");
  add("--encoder", options.encoder, "A further model, for embeddings");
  add("--reranker", options.reranker, "A further model, for reranking");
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
  command.add_flag("--slots,!--no-slots", options.server.slots, "Serve /slots");
  command.add_option("--max-queue", options.server.queue, "Further requests that may wait")
      ->check(CLI::Range(0, 1 << 20))
      ->capture_default_str()
      ->group("Scheduling");
  command
      .add_option("--stall-timeout", options.server.stall_seconds,
                  "Seconds in one step before /health gives 503")
      ->check(CLI::Range(0.001, 1e9))
      ->capture_default_str()
      ->group("Scheduling");
  add_network_flags(command, options);
}

}  // namespace onebit::cli
