// The `serve` command: reads the configuration and API keys, opens the models, and runs the server.

#include <algorithm>
#include <atomic>
#include <charconv>
#include <iterator>

#include "backends/gpu/vendor/vendors.h"
#include "base/fail.h"
#include "base/log.h"
#include "cli/commands/serve_models.h"
#include "cli/input.h"
#include "cli/output.h"
#include "os/memory.h"
#include "os/system.h"
#include "os/terminal.h"
#include "server/server.h"

namespace onebit::cli {
namespace {

constexpr size_t kMaxFileBytes = 1 << 20;

std::atomic<server::Server*> signalled_server = nullptr;

// While this object lives, SIGTERM and SIGINT stop the server gracefully. A second SIGINT ends the
// process at once.
class StopOnSignal {
 public:
  explicit StopOnSignal(server::Server& server) {
    signalled_server = &server;
    os::on_stop_request([] {
      if (server::Server* target = signalled_server) target->request_stop();
    });
  }
  StopOnSignal(const StopOnSignal&) = delete;
  StopOnSignal& operator=(const StopOnSignal&) = delete;
  ~StopOnSignal() { signalled_server = nullptr; }
};

// Prints the usable GPUs in the format of llama-server's --list-devices, which launchers parse.
// Like that list, it leaves out the CPU.
void list_devices() {
  print("Available devices:\n");
  for (const gpu::DetectedGpu& gpu : gpu::all_gpus()) {
    if (!gpu.problem.empty()) {
      log_warning(fmt::format("{} cannot be used: {}", gpu.label, gpu.problem));
      continue;
    }
    const std::unique_ptr<Backend> backend = open_device({.device = gpu.label});
    print(fmt::format("  {}: {} ({} MiB free)\n", gpu.label, backend->info().description,
                      backend->available_bytes() >> 20));
  }
}

// Applies the variables that Vertex AI sets in a container. As in llama-server, its port overrides
// --port.
void apply_vertex_variables(server::ServerOptions& options) {
  if (os::variable("AIP_MODE") != "PREDICTION") return;
  const auto path = [](const char* name, const char* fallback) {
    const std::string value = os::variable(name);
    return value.empty() ? fallback : value.starts_with('/') ? value : "/" + value;
  };
  options.vertex = {path("AIP_PREDICT_ROUTE", "/predict"), path("AIP_HEALTH_ROUTE", "")};
  uint16_t port = 8080;
  if (const std::string text = os::variable("AIP_HTTP_PORT"); !text.empty()) {
    const char* end = text.data() + text.size();
    const auto [stop, error] = std::from_chars(text.data(), end, port);
    if (error != std::errc() || stop != end)
      fail(ErrorCode::kUsage, "AIP_HTTP_PORT is '{}', which is not a port", printable(text));
  }
  options.http.port = port;
  log_info(fmt::format("AIP_MODE is PREDICTION: serving {} on port {}",
                       printable(options.vertex.predict), port));
}

server::ServerOptions server_options(const ServeOptions& options, const server::Config& config) {
  server::ServerOptions result = options.server;
  apply_vertex_variables(result);
  for (const std::string& path : options.api_key_files)
    std::ranges::copy(server::parse_key_file(read_plain_text(path, kMaxFileBytes), path),
                      std::back_inserter(result.access.api_keys));
  result.extensions = server::rag_routes({options.rag.store, options.rag.roots, options.encoder});
  result.router = config.router;
  if (options.manager && !config.manager)
    fail(ErrorCode::kUsage, "--pm needs a --config that has a 'manager'");
  if (options.manager) result.manager = config.manager;
  if (config.manager && !options.manager) log_info("the project manager is off; --pm turns it on");
  return result;
}

}  // namespace

void serve(const ServeOptions& options) {
  if (options.list_devices) return list_devices();
  os::use_one_heap();
  os::ignore_broken_pipes();  // the process that reads the log may exit
  const server::Config config =
      options.config.empty() ? server::Config() : server::read_config(options.config);
  const std::vector<ServedOptions> listed = list_models(options, config);
  server::ServerOptions settings = server_options(options, config);
  settings.has_prompt_cache = std::ranges::any_of(listed, [](const ServedOptions& model) {
    return !model.model.plan.state.cache_folder.empty();
  });
  settings.on_demand = listed.empty();
  if (settings.on_demand)
    settings.has_prompt_cache = !options.first.model.plan.state.cache_folder.empty();
  // Listen before loading, so that a port in use is reported at once.
  server::Server server(settings);
  ServedModels served(options, listed, config.memory);
  const StopOnSignal stop_on_signal(server);
  server.run(served.models());
}

}  // namespace onebit::cli
