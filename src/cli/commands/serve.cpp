// The command `serve`.

#include <algorithm>
#include <atomic>
#include <sstream>

#include "base/fail.h"
#include "base/file.h"
#include "base/log.h"
#include "cli/commands/serve_models.h"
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

std::vector<std::string> api_keys(const ServeOptions& options) {
  std::vector<std::string> keys = options.server.access.api_keys;
  if (std::ranges::count(keys, "") > 0) fail(ErrorCode::kUsage, "--api-key is empty");
  if (options.api_key_file.empty()) return keys;
  const size_t given = keys.size();
  std::istringstream lines(read_text_file(options.api_key_file, kMaxFileBytes));
  for (std::string line; std::getline(lines >> std::ws, line);) {
    if (!line.starts_with('#')) keys.push_back(line.substr(0, line.find_last_not_of(" \t\r") + 1));
  }
  if (keys.size() == given)
    fail(ErrorCode::kUsage, "{} holds no API key", printable(options.api_key_file));
  return keys;
}

server::ServerOptions server_options(const ServeOptions& options, const server::Config& config) {
  server::ServerOptions result = options.server;
  result.access.api_keys = api_keys(options);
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
  os::use_one_heap();
  os::ignore_broken_pipes();  // the log's reader may go away
  const server::Config config =
      options.config.empty() ? server::Config() : server::read_config(options.config);
  const std::vector<ServedOptions> listed = list_models(options, config);
  const server::ServerOptions settings = server_options(options, config);
  server::Server server(settings);  // first, so that a port in use is found before a long load
  ServedModels served(listed, config.memory);
  const StopOnSignal stop_on_signal(server);
  server.run(served.models());
}

}  // namespace onebit::cli
