#include "cli/commands.h"
#include "cli/flags.h"
#include "cli/serve.h"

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
  add("--port", http.port, "0 for any free one")->check(CLI::Range(0, 65535))->capture_default_str();
  add_list("--api-key", access.api_keys, "Keys that clients must give, separated by commas");
  add("--api-key-file", options.api_key_file, "A file of such keys, one on each line");
  add_list("--allowed-hosts", access.hosts, "Further Host names that a server on loopback answers to");
  add_list("--cors-origins", access.cors_origins, "Origins whose pages may use the server, or *");
  add("--max-connections", http.connections, "Past this, idle ones are closed and new ones refused")
      ->check(CLI::Range(1, 1 << 20))
      ->capture_default_str();
  add("--timeout", http.timeout, "Seconds that a client may stay idle, take to send a request, or not read")
      ->check(CLI::Range(0.1, 1e9))
      ->capture_default_str();
  add("--sse-ping-interval", http.heartbeat, "Seconds of quiet before a stream gets a comment; 0 for never")
      ->check(CLI::Range(-1.0, 1e9))
      ->capture_default_str();
}

void add_scheduling_flags(CLI::App& command, ModelOptions& model, ServeOptions& options) {
  const auto add = [&](const char* name, int& value, const char* help, int least, int most) {
    return command.add_option(name, value, help)->check(CLI::Range(least, most))->group("Scheduling");
  };
  add("--parallel", options.sequences, "Sequences at once (also -np; default: 16 on a CPU, 32 on a GPU)", -1, 1024);
  add("--max-queue", options.server.queue, "Further requests that may wait", 0, 1 << 20)->capture_default_str();
  add("--cache-tokens", model.plan.cache_tokens, "Tokens that all sequences share (default: one context)", 0,
      kMostTokens);
  command.remove_option(command.get_option("--batch-size"));
  add("--ubatch-size", model.plan.batch_rows, "Tokens a step (also -ub; default: the device's choice)", 1, 16384);
  add("-b,--batch-size", options.most_rows, "A ceiling on that", 1, kMostTokens);
  add("--mixed-batch-size", options.mixed_rows,
      "Tokens a step while any sequence is generating (default: 32 on a CPU, 512 on a GPU)", 1, 16384);
  command.add_option("--stall-timeout", options.server.stall_seconds, "Seconds in one step before /health gives 503")
      ->check(CLI::Range(0.001, 1e9))
      ->capture_default_str()
      ->group("Scheduling");
  const CLI::IsMember cache_types({"f16", "q8_0"});
  command.add_option("--cache-type-k", options.key_type, "For cached keys (also -ctk)")->check(cache_types);
  command.add_option("--cache-type-v", options.value_type, "For cached values (also -ctv)")->check(cache_types);
}

}  // namespace

void add_serve_command(CLI::App& app) {
  static struct {
    ModelOptions model;
    GenerationOptions generation;
    ServeOptions serve;
  } options;
  ServeOptions& settings = options.serve;
  CLI::App& command = add_command(app, "serve", "Serve the OpenAI API over HTTP", options.model, [] {
    validate(options.generation.sampling);
    serve(options.model, options.generation, options.serve);
  });
  command.footer("llama-server's other flags are ignored, with a line in the log, or refused if they change results.");
  command.add_option("-a,--alias", settings.server.model_name, "The model's name in replies");
  add_generation_flags(command, options.generation);
  command.remove_option(command.get_option("--system"));
  command.add_option("--reasoning", settings.reasoning, "Sets the template's enable_thinking (also -rea)")
      ->check(CLI::IsMember({"on", "off", "auto"}));
  command.add_flag("--embeddings,--embedding", settings.embeddings, "Serve embeddings, and no text");
  command.add_option("--pooling", settings.pooling, "For embeddings (default: the model's own, else last)")
      ->check(CLI::IsMember({"mean", "cls", "last"}))
      ->needs("--embeddings");
  command.add_flag("--cache-prompt,!--no-cache-prompt", settings.server.defaults.reuse_prefix, "Reuse prefixes");
  command.add_flag("--slots,!--no-slots", settings.server.slots, "Serve /slots");
  add_device_flags(command, options.model);
  add_network_flags(command, settings);
  add_scheduling_flags(command, options.model, settings);
}

}  // namespace onebit::cli
