// The command `serve`.

#include <algorithm>
#include <atomic>
#include <csignal>
#include <filesystem>
#include <sstream>

#include "base/fail.h"
#include "base/log.h"
#include "cli/serve.h"
#include "cli/session.h"
#include "server/server.h"

namespace onebit::cli {
namespace {

constexpr size_t kMostFileBytes = 1 << 20;

std::atomic<server::Server*> signalled_server = nullptr;

// While it lives, SIGTERM and SIGINT stop the server in good order. A second SIGINT ends the process.
class StopOnSignal {
 public:
  explicit StopOnSignal(server::Server& server) {
    signalled_server = &server;
    struct sigaction action{};
    action.sa_handler = [](int) {
      if (server::Server* target = signalled_server) target->request_stop();
    };
    action.sa_flags = SA_RESTART;
    sigaction(SIGTERM, &action, nullptr);
    action.sa_flags |= SA_RESETHAND;
    sigaction(SIGINT, &action, nullptr);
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
  std::istringstream lines(read_text_file(options.api_key_file, kMostFileBytes));
  for (std::string line; std::getline(lines >> std::ws, line);) {
    if (!line.starts_with('#')) keys.push_back(line.substr(0, line.find_last_not_of(" \t\r") + 1));
  }
  if (keys.size() == given) fail(ErrorCode::kUsage, "{} holds no API key", printable(options.api_key_file));
  return keys;
}

server::ServerOptions server_options(const std::string& model, const GenerationOptions& generation,
                                     const ServeOptions& options) {
  server::ServerOptions result = options.server;
  result.access.api_keys = api_keys(options);
  if (result.model_name.empty()) {
    std::error_code ignored;
    const std::filesystem::path path = std::filesystem::absolute(model, ignored).lexically_normal();
    const bool is_local = std::filesystem::exists(path, ignored);
    result.model_name = is_local ? (path.has_filename() ? path : path.parent_path()).filename().string() : model;
  }
  if (generation.max_tokens >= 0) result.defaults.max_tokens = generation.max_tokens;
  result.defaults.sampling = generation.sampling;
  result.defaults.stop = generation.stop;
  result.defaults.ignore_end = generation.ignore_end;
  if (!generation.template_file.empty()) {
    result.template_source = read_text_file(generation.template_file, kMostFileBytes);
    if (result.template_source.empty()) fail(ErrorCode::kUsage, "{} is empty", printable(generation.template_file));
  }
  result.template_kwargs = generation.template_kwargs;
  if (options.reasoning != "auto") result.thinking = options.reasoning == "on";
  return result;
}

Pooling choose_pooling(const Model& model, std::string name) {
  if (name.empty()) {
    const std::vector<std::string> names{"", "mean", "cls", "last"};  // by GGUF's numbers
    const int64_t type = model.file.metadata.integer(model.graph.architecture + ".pooling_type").value_or(0);
    if (type < 0 || type >= std::ssize(names)) {
      fail(ErrorCode::kUnsupported, "the model's pooling_type, {}, is not for embeddings; see --pooling", type);
    }
    name = type == 0 ? "last" : names[type];
    log_info(
        fmt::format("pooling: {}, {}", name, type == 0 ? "as the model names none; see --pooling" : "the model's own"));
  }
  return name == "mean" ? Pooling::kMean : name == "cls" ? Pooling::kFirst : Pooling::kLast;
}

PlanOptions plan_options(PlanOptions plan, const ServeOptions& options, const Backend& backend) {
  plan.sequences = options.sequences > 0 ? options.sequences : backend.device() == "cpu" ? 16 : 32;
  if (plan.batch_rows == 0) plan.batch_rows = backend.preferred_rows();
  if (options.most_rows > 0) plan.batch_rows = std::min(plan.batch_rows, options.most_rows);
  if (options.key_type != options.value_type) {
    log_warning("keys and values share one type, so both stay f16; for 8 bits give both -ctk q8_0 and -ctv q8_0");
  } else if (options.key_type == "q8_0") {
    plan.cache_type = CacheType::kQ8;
  }
  return plan;
}

}  // namespace

void serve(const ModelOptions& model_options, const GenerationOptions& generation, const ServeOptions& options) {
  std::signal(SIGPIPE, SIG_IGN);  // the log's reader may go away
  server::ServerOptions settings = server_options(model_options.model, generation, options);
  server::Server server(settings);  // first, so that a port in use is found before a long load
  const auto backend = open_device(model_options.device);
  const Model model = make_model(fetch_and_open(model_options), {.hidden_states = options.embeddings});
  if (options.embeddings) settings.pooling = choose_pooling(model, options.pooling);
  server::Service service = server::make_service(settings, model);

  const auto engine = start_engine(model, *backend, plan_options(model_options.plan, options, *backend));
  engine->limit_mixed_steps(options.mixed_rows > 0 ? options.mixed_rows : backend->device() == "cpu" ? 32 : 512);
  service.limits = engine->limits();
  service.device = backend->device();
  const StopOnSignal stop_on_signal(server);
  server.run(service, *engine);
}

}  // namespace onebit::cli
