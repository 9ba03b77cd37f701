// The command `serve`.

#include <algorithm>
#include <atomic>
#include <sstream>

#include "backends/gpu/vendor/vendors.h"
#include "base/fail.h"
#include "base/file.h"
#include "base/log.h"
#include "cli/commands/serve_models.h"
#include "cli/session.h"
#include "os/memory.h"
#include "os/terminal.h"
#include "server/server.h"

namespace onebit::cli {
namespace {

constexpr size_t kMaxFileBytes = 1 << 20;

std::atomic<server::Server*> signalled_server = nullptr;

// While it lives, SIGTERM and SIGINT stop the server in good order. A second SIGINT ends the
// process.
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

// One key on each line, less the white space around it. A line that starts with # is a comment.
std::vector<std::string> read_key_file(const std::string& path) {
  std::string text = read_text_file(path, kMaxFileBytes);
  std::ranges::replace(text, '\r', '\n');
  std::vector<std::string> keys;
  std::istringstream lines(text);
  for (std::string line; std::getline(lines >> std::ws, line);) {
    if (line.starts_with('#')) continue;
    line.erase(line.find_last_not_of(" \t") + 1);
    if (std::ranges::any_of(line, [](unsigned char byte) { return byte < ' '; }))
      fail(ErrorCode::kUsage, "{} has a key with a control character", printable(path));
    keys.push_back(line);
  }
  if (keys.empty()) fail(ErrorCode::kUsage, "{} holds no API key", printable(path));
  return keys;
}

// In the form of llama-server's list, which launchers parse. That leaves the CPU out.
void list_devices() {
  print("Available devices:\n");
  for (const gpu::Sighting& gpu : gpu::all_gpus()) {
    if (!gpu.problem.empty()) {
      log_warning(fmt::format("{} cannot be used: {}", gpu.label, gpu.problem));
      continue;
    }
    const std::unique_ptr<Backend> backend = open_device({.device = gpu.label});
    print(fmt::format("  {}: {} ({} MiB free)\n", gpu.label, backend->info().description,
                      backend->available_bytes() >> 20));
  }
}

server::ServerOptions server_options(const ServeOptions& options, const server::Config& config) {
  server::ServerOptions result = options.server;
  for (const std::string& path : options.api_key_files)
    std::ranges::copy(read_key_file(path), std::back_inserter(result.access.api_keys));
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
  os::ignore_broken_pipes();  // the log's reader may go away
  const server::Config config =
      options.config.empty() ? server::Config() : server::read_config(options.config);
  const std::vector<ServedOptions> listed = list_models(options, config);
  server::ServerOptions settings = server_options(options, config);
  settings.has_prompt_cache = std::ranges::any_of(listed, [](const ServedOptions& model) {
    return !model.model.plan.state.cache_folder.empty();
  });
  server::Server server(settings);  // first, so that a port in use is found before a long load
  ServedModels served(listed, config.memory);
  const StopOnSignal stop_on_signal(server);
  server.run(served.models());
}

}  // namespace onebit::cli
