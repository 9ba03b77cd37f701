#include "server/api/ollama/store.h"

#include <mutex>

#include "base/clock.h"
#include "base/fail.h"
#include "base/log.h"
#include "base/memory.h"
#include "server/api/ollama/ollama.h"

namespace onebit::server::ollama {
namespace {

// Writes a pull's progress as NDJSON: each task's first and last report, and ten a second between.
class ProgressStream {
 public:
  explicit ProgressStream(Responder& responder) : responder_(responder) {}

  void report(const Progress& progress) {
    constexpr double kInterval = 0.1;
    const std::lock_guard lock(mutex_);
    const bool is_due = progress.task != task_ || progress.done == progress.total ||
                        seconds_since(written_) >= kInterval;
    if (!is_due) return;
    task_ = progress.task;
    written_ = std::chrono::steady_clock::now();
    Json json = Json::object({{"status", progress.task}});
    // Clients draw one bar for each digest, and cut its first 12 digits out for a label.
    if (!progress.digest.empty()) json.add("digest", fmt::format("sha256:{}", progress.digest));
    if (progress.in_bytes) json.add("total", progress.total).add("completed", progress.done);
    responder_.write(line(json));
  }

 private:
  Responder& responder_;
  std::mutex mutex_;
  std::string task_;
  std::chrono::steady_clock::time_point written_;
};

// Converts the exception that is being handled.
ApiError store_error() {
  try {
    throw;
  } catch (const Error& error) {
    const ErrorCode code = error.code();
    if (code == ErrorCode::kNotFound) return {404, error.what(), "model", "model_not_found"};
    return code == ErrorCode::kIo ? ApiError(500, error.what()) : current_error();
  } catch (const std::exception&) {
    return current_error();
  }
}

}  // namespace

std::string model_name(const Field& body) {
  const std::string name = body["model"].string().value_or("");
  return name.empty() ? body["name"].string().value_or("") : name;
}

void pull(ModelPool& pool, const Field& body, Responder& responder) {
  const std::string name = model_name(body);
  if (name.empty() || name.size() > kMaxNameBytes) body["model"].must_be("the name of a model");
  const bool streams = body["stream"].boolean().value_or(true);
  ProgressStream progress(responder);
  ResolveOptions options{.cancelled = [&] { return responder.gone(); }};
  if (streams) {
    responder.begin_stream({.abort_event = error_line(stopping_error()), .type = kStreamType});
    responder.write(line(Json::object({{"status", "pulling manifest"}})));
    options.progress = [&](const Progress& now) { progress.report(now); };
  }
  try {
    std::optional<hub::StoredModel> model = pool.index().find_in_folder(name);
    if (!model) model = hub::pull_by_name(std::string(without_latest(name)), options);
    pool.note_store_change();
    log_info("pulled " + printable(model->name));
    const Json success = Json::object({{"status", "success"}, {"model", model->name}});
    streams ? responder.end(line(success)) : responder.send(json_response(success));
  } catch (const std::exception& error) {
    log_info(fmt::format("cannot pull {}: {}", printable(name), error.what()));
    if (!streams) throw store_error();
    responder.end(error_line(store_error()));
  }
}

void remove(ModelPool& pool, const Field& body) {
  const std::string name = model_name(body);
  if (pool.index().find_in_folder(name)) {
    throw ApiError(400,
                   fmt::format("{} is in --models-dir, and onebit removes only what it fetched",
                               printable(name)));
  }
  const std::string listed_name = pool.index().find(name).name;
  try {
    const uint64_t freed = hub::remove_fetched_model(listed_name);
    log_info(fmt::format("removed {}, freeing {}", printable(listed_name), format_bytes(freed)));
  } catch (const Error&) {
    throw store_error();
  }
  pool.note_store_change();
}

}  // namespace onebit::server::ollama
