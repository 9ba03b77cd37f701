#include "server/api/rag_routes.h"

#include <algorithm>
#include <functional>
#include <memory>
#include <mutex>
#include <utility>

#include "base/base64.h"
#include "base/fail.h"
#include "base/log.h"
#include "rag/extract.h"
#include "rag/index/schema.h"
#include "rag/index/vectors.h"
#include "server/api/rag_json.h"
#include "server/routing/route_context.h"

namespace onebit::server {
namespace {

// Caches the hash of the embedding model's weights, which takes too long to compute for every
// query, for as long as Encoder::stamp is unchanged.
class FingerprintCache {
 public:
  std::string get(const std::string& stamp, const std::function<std::string()>& compute) {
    const std::lock_guard lock(mutex_);
    if (stamp != stamp_) value_ = compute();
    stamp_ = stamp;
    return value_;
  }

 private:
  std::mutex mutex_;
  std::string stamp_;
  std::string value_;
};

// The state that all requests to /rag/* share.
struct Shared {
  RagOptions options;
  std::mutex indexing;  // held by the one request that is indexing
  FingerprintCache fingerprint;
};

rag::Store open_store(const RagOptions& options) {
  if (options.store.empty())
    throw ApiError(501,
                   "this server has no index; start it with --rag-store FILE and --encoder MODEL");
  return {options.store, false};
}

// The server's embedding model, wrapped for the length of one request.
rag::Encoder encoder_of(RouteContext& route, Shared& shared) {
  HostedModel& hosted = route.models.choose(Purpose::kEmbedding);
  const Service& service = hosted.service();
  const std::string& given = shared.options.encoder;
  rag::Encoder encoder = rag::make_encoder(
      given.empty() ? rag::absolute_model_name(service.model.file.path) : given, service.model,
      *service.encoder,
      [&](std::span<const std::string> texts) { return embed(hosted, texts, route.responder); });
  encoder.fingerprint = [&shared, stamp = encoder.stamp, compute = encoder.fingerprint] {
    return shared.fingerprint.get(stamp(), compute);
  };
  return encoder;
}

Json remarks_json(const std::vector<rag::Remark>& remarks, const char* key) {
  Json list = Json::array();
  for (const auto& [file, text] : remarks) list.push(Json::object({{"file", file}, {key, text}}));
  return list;
}

std::string event(const Json& data) { return "data: " + data.text() + "\n\n"; }

// The folders that a request to /rag/index names. `path` must be one of the --rag-root folders, so
// a client can neither index another folder nor learn whether it exists.
std::vector<std::string> folders_to_index(const Field& path, const RagOptions& options) {
  if (options.roots.empty())
    throw ApiError(403, "this server indexes no folder; start it with --rag-root DIR");
  if (!path) return options.roots;
  std::string wanted = path.text();
  while (wanted.size() > 1 && wanted.ends_with('/')) wanted.pop_back();
  if (std::ranges::count(options.roots, wanted) == 0)
    throw ApiError(403, "'path' is none of the roots that /rag/stats lists", "path");
  return {wanted};
}

// The progress callback for a request. It stops the indexing if the client has disconnected, and
// if `streams` is set it sends a server-sent event for each percent.
rag::IndexProgress progress_of(RouteContext& route, const std::string& folder, bool streams) {
  return
      [&route, folder, streams, last_percent = UINT64_MAX](uint64_t done, uint64_t total) mutable {
        if (route.responder.gone()) throw ApiError(499, "the client has gone");
        if (!streams || total == 0) return;
        const uint64_t percent = done * 100 / total;
        if (std::exchange(last_percent, percent) == percent) return;
        route.responder.write(
            event(Json::object({{"path", folder}, {"done", done}, {"total", total}})));
      };
}

Json index_folders(RouteContext& route, rag::Store& store, const std::vector<std::string>& folders,
                   const rag::Encoder& encoder, bool streams) {
  const std::string fingerprint = rag::adopt_encoder(store, encoder);
  Json reports = Json::array();
  for (const std::string& folder : folders) {
    const std::string root = rag::indexable_path(folder);
    const rag::IndexReport report = rag::index_paths(store, {&root, 1}, encoder, fingerprint,
                                                     {progress_of(route, folder, streams)});
    reports.push(Json::object({{"path", folder}}).add_all(report_json(report)));
  }
  return Json::object({{"folders", reports}});
}

void index(RouteContext& route, Shared& shared) {
  rag::Store store = open_store(shared.options);
  if (route.body["exclude"]) {
    throw ApiError(400,
                   "'exclude' cannot be set by a request; exclusions are stored with the folder, "
                   "by `onebit rag index DIR --exclude PATTERN`",
                   "exclude");
  }
  const std::vector<std::string> folders = folders_to_index(route.body["path"], shared.options);
  const bool streams = route.body["stream"].boolean().value_or(false);
  const rag::Encoder encoder = encoder_of(route, shared);
  std::unique_lock lock(shared.indexing, std::try_to_lock);
  if (!lock) throw ApiError(409, "another request is indexing");
  if (streams)
    route.responder.begin_stream(
        {":\n\n", "data: " + error_response(stopping_error()).body + "\n\n"});
  try {
    const Json result = index_folders(route, store, folders, encoder, streams);
    lock.unlock();
    streams ? route.responder.end(event(result) + "data: [DONE]\n\n")
            : route.responder.send(json_response(result));
  } catch (const std::exception&) {
    if (!streams) throw;
    route.responder.end("data: " + error_response(current_error()).body + "\n\n");
  }
}

// The turns of the conversation before the query.
struct History {
  std::vector<Turn> turns;
  std::vector<std::string> questions;
};

History history_of(const Field& list) {
  History history;
  for (const Field message : list) {
    const Field role = message["role"];
    if (!role.is("user") && !role.is("assistant") && !role.is("system"))
      role.must_be("user, assistant or system");
    const std::string content = message["content"].text();
    history.turns.push_back({role.is("user")     ? Role::kUser
                             : role.is("system") ? Role::kSystem
                                                 : Role::kAssistant,
                             content});
    if (role.is("user")) history.questions.push_back(content);
  }
  return history;
}

std::vector<rag::Hit> find(RouteContext& route, Shared& shared, const rag::Store& store,
                           const History& history) {
  const Field& body = route.body;
  rag::SearchOptions settings{
      static_cast<int>(body["k"].integer(1, rag::SearchOptions::kMaxHits).value_or(5)),
      rag::parse_mode(body["mode"].string().value_or("fused")), history.questions};
  const bool has_reranker = std::ranges::any_of(route.models.all(), [](const HostedModel& each) {
    return each.service().options.purpose == Purpose::kRanking;
  });
  if (body["rerank"].boolean().value_or(has_reranker)) {
    settings.rerank = [&route, &model = route.models.choose(Purpose::kRanking)](
                          const std::string& query, std::span<const std::string> passages) {
      return rerank(model, query, passages, route.responder);
    };
  }
  if (settings.mode == rag::Mode::kKeyword)
    return rag::search(store, body["query"].text(), nullptr, settings);
  const rag::Encoder encoder = encoder_of(route, shared);
  return rag::search(store, body["query"].text(), &encoder, settings);
}

void query(RouteContext& route, Shared& shared) {
  const bool answers = route.body["answer"].boolean().value_or(false);
  const bool prompts = route.body["prompt"].boolean().value_or(false);
  if (!answers && route.body["stream"].boolean() == true)
    throw ApiError(400, "'stream' needs 'answer'", "stream");
  const rag::Store store = open_store(shared.options);
  History history = history_of(route.body["history"]);
  std::vector<rag::Hit> hits = find(route, shared, store, history);
  const auto with_hits = [&hits, missing = store.missing_folders()](const char* key) {
    Json reply = Json::object({{key, hits_json(hits)}});
    if (!missing.empty()) reply.add("missing_folders", missing);
    return reply;
  };
  if (!answers && !prompts) return route.responder.send(json_response(with_hits("results")));

  const Service& chat =
      route.models.choose(Purpose::kText, route.body["model"].string().value_or("")).service();
  const std::string message = rag::grounded_question(route.body["query"].text(), hits,
                                                     chat.model.tokenizer, chat.limits.context);
  history.turns.push_back({Role::kUser, message});
  if (answers) return route.answer({.turns = history.turns}, with_hits("sources"));
  route.responder.send(json_response(with_hits("results").add("prompt", message)));
}

// Turns an uploaded file into text. Its name only chooses the reader, and is never opened.
void extract(RouteContext& route, Shared& /*shared*/) {
  const std::string name = route.body["name"].string().value_or("");
  const Field data = route.body["data"];
  std::optional<std::string> bytes = decode_base64(data.text());
  if (!bytes) data.must_be("Base64");
  rag::Extracted result;
  try {
    result = rag::extract_text(name, std::move(*bytes));
  } catch (const Error& error) {
    throw ApiError(400,
                   fmt::format("{}: {}", name.empty() ? "the file" : printable(name), error.what()),
                   "data");
  }
  route.responder.send(json_response(Json::object({{"text", result.text}, {"note", result.note}})));
}

void stats(RouteContext& route, Shared& shared) {
  route.responder.send(json_response(
      stats_json(open_store(shared.options).stats()).add("roots", shared.options.roots)));
}

}  // namespace

Json hits_json(std::span<const rag::Hit> hits) {
  Json list = Json::array();
  for (const rag::Hit& hit : hits) {
    const rag::Place& place = hit.place;
    Json entry = Json::object({{"file", hit.file}, {"name", hit.name}, {"place", place.text()}});
    if (!place.part.empty()) entry.add("part", place.part);
    if (place.unit == "page" || place.unit == "slide") {
      entry.add(place.unit, place.first);
    } else if (!place.unit.empty()) {
      entry.add("first_" + place.unit, place.first).add("last_" + place.unit, place.last);
    }
    list.push(entry.add("title", hit.title).add("text", hit.text).add("score", hit.score));
  }
  return list;
}

Json report_json(const rag::IndexReport& report) {
  return Json::object({{"added", report.added},
                       {"changed", report.changed},
                       {"removed", report.removed},
                       {"unchanged", report.unchanged},
                       {"chunks", report.chunks},
                       {"skipped", remarks_json(report.skipped, "reason")},
                       {"notes", remarks_json(report.notes, "note")},
                       {"warnings", report.warnings}});
}

Json stats_json(const rag::Stats& stats) {
  Json folders = Json::array();
  for (const rag::Folder& folder : stats.folders) {
    Json exclude = Json::array();
    for (const rag::Exclusion& exclusion : folder.exclusions) exclude.push(exclusion.argument);
    folders.push(Json::object({{"path", folder.path},
                               {"exclude", exclude},
                               {"missing", rag::is_missing(folder.path)},
                               {"frozen", folder.frozen}}));
  }
  return Json::object({{"version", rag::kIndexVersion},
                       {"files", stats.files},
                       {"skipped", stats.skipped},
                       {"chunks", stats.chunks},
                       {"bytes", stats.bytes},
                       {"encoder", stats.encoder},
                       {"dimensions", stats.dimensions},
                       {"folders", folders}});
}

std::vector<Extension> rag_routes(const RagOptions& options) {
  if (options.store.empty() && !options.roots.empty())
    fail(ErrorCode::kUsage, "--rag-root needs --rag-store");
  const auto shared = std::make_shared<Shared>();
  shared->options = {options.store, {}, rag::absolute_model_name(options.encoder)};
  for (const std::string& root : options.roots)
    shared->options.roots.push_back(rag::indexable_path(root));
  if (!options.store.empty()) {
    rag::Store store(options.store, !options.roots.empty());
    for (const std::string& root : shared->options.roots) store.ensure_folder(root);
    for (const std::string& folder : store.missing_folders())
      log_warning(rag::missing_folder_warning(folder));
  }
  const auto make_route = [&](const char* method, const char* path,
                              void (*work)(RouteContext&, Shared&)) {
    return Extension{method, path, [shared, work](RouteContext& route) { work(route, *shared); }};
  };
  return {make_route("POST", "/rag/index", index), make_route("POST", "/rag/query", query),
          make_route("GET", "/rag/stats", stats), make_route("POST", "/extract", extract)};
}

}  // namespace onebit::server
