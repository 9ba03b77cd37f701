#include "server/api/rag_routes.h"

#include <algorithm>
#include <mutex>

#include "base/fail.h"
#include "server/api/rag_json.h"
#include "server/routing/route_context.h"

namespace onebit::server {
namespace {

struct Shared {
  RagOptions options;
  std::mutex indexing;
};

rag::Store open_store(const RagOptions& options) {
  if (options.store.empty())
    throw ApiError(501,
                   "this server has no index; start it with --rag-store FILE and --encoder MODEL");
  return {options.store, false};
}

rag::Encoder encoder_of(RouteContext& route, const RagOptions& options) {
  HostedModel& hosted = route.models.choose(Purpose::kEmbedding);
  const EncoderInputs& inputs = *hosted.service().encoder;
  return {
      options.encoder.empty() ? hosted.service().model.file.path : options.encoder,
      hosted.service().model.tokenizer,
      inputs.window(),
      inputs.query_prefix(),
      inputs.document_prefix(),
      [&](std::span<const std::string> texts) { return embed(hosted, texts, route.responder); }};
}

Json remarks_json(const std::vector<rag::Remark>& remarks, const char* key) {
  Json list = Json::array();
  for (const auto& [file, text] : remarks) list.push(Json::object({{"file", file}, {key, text}}));
  return list;
}

std::string event(const Json& data) { return "data: " + data.text() + "\n\n"; }

// A client can only choose among the roots, so it learns nothing of other folders.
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

Json index_folders(RouteContext& route, rag::Store& store, const std::vector<std::string>& folders,
                   const rag::Encoder& encoder, rag::IndexOptions settings, bool streams) {
  Json reports = Json::array();
  for (const std::string& folder : folders) {
    uint64_t told = UINT64_MAX;  // percent
    settings.progress = [&](uint64_t done, uint64_t total) {
      if (route.responder.gone()) throw ApiError(499, "the client has gone");
      if (!streams || total == 0 || std::exchange(told, done * 100 / total) == done * 100 / total)
        return;
      route.responder.write(
          event(Json::object({{"path", folder}, {"done", done}, {"total", total}})));
    };
    reports.push(Json::object({{"path", folder}})
                     .add_all(report_json(rag::index_folder(store, folder, encoder, settings))));
  }
  return Json::object({{"folders", reports}});
}

void index(RouteContext& route, Shared& shared) {
  rag::Store store = open_store(shared.options);
  const std::vector<std::string> folders = folders_to_index(route.body["path"], shared.options);
  const bool streams = route.body["stream"].boolean().value_or(false);
  const rag::Encoder encoder = encoder_of(route, shared.options);
  rag::IndexOptions settings;
  for (const Field& pattern : route.body["exclude"]) settings.excluded.push_back(pattern.text());
  std::unique_lock turn(shared.indexing, std::try_to_lock);
  if (!turn) throw ApiError(409, "another request is indexing");
  if (streams)
    route.responder.begin_stream(
        {":\n\n", "data: " + error_response(stopping_error()).body + "\n\n"});
  try {
    const Json result = index_folders(route, store, folders, encoder, settings, streams);
    turn.unlock();
    streams ? route.responder.end(event(result) + "data: [DONE]\n\n")
            : route.responder.send(json_response(result));
  } catch (const std::exception&) {
    if (!streams) throw;
    route.responder.end("data: " + error_response(current_error()).body + "\n\n");
  }
}

std::vector<rag::Hit> find(RouteContext& route, const RagOptions& options) {
  const Field& body = route.body;
  const rag::Store store = open_store(options);
  rag::SearchOptions settings{
      static_cast<int>(body["k"].integer(1, rag::SearchOptions::kMaxHits).value_or(5)),
      rag::parse_mode(body["mode"].string().value_or("fused"))};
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
  const rag::Encoder encoder = encoder_of(route, options);
  return rag::search(store, body["query"].text(), &encoder, settings);
}

void query(RouteContext& route, Shared& shared) {
  const bool answers = route.body["answer"].boolean().value_or(false);
  const bool prompts = route.body["prompt"].boolean().value_or(false);
  if (!answers && route.body["stream"].boolean() == true)
    throw ApiError(400, "'stream' needs 'answer'", "stream");
  std::vector<rag::Hit> hits = find(route, shared.options);
  if (!answers && !prompts)
    return route.responder.send(json_response(Json::object({{"results", hits_json(hits)}})));

  const Service& chat =
      route.models.choose(Purpose::kText, route.body["model"].string().value_or("")).service();
  const std::string message = rag::grounded_question(route.body["query"].text(), hits,
                                                     chat.model.tokenizer, chat.limits.context);
  if (answers)
    return route.answer({.turns = {{Role::kUser, message}}},
                        Json::object({{"sources", hits_json(hits)}}));
  route.responder.send(
      json_response(Json::object({{"results", hits_json(hits)}, {"prompt", message}})));
}

void stats(RouteContext& route, Shared& shared) {
  route.responder.send(json_response(
      stats_json(open_store(shared.options).stats()).add("roots", shared.options.roots)));
}

}  // namespace

Json hits_json(std::span<const rag::Hit> hits) {
  Json list = Json::array();
  for (const rag::Hit& hit : hits) {
    Json entry = Json::object({{"file", hit.file}, {"name", hit.name}, {"place", hit.place()}});
    hit.paged ? entry.add("page", hit.first)
              : entry.add("first_line", hit.first).add("last_line", hit.last);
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
                       {"notes", remarks_json(report.notes, "note")}});
}

Json stats_json(const rag::Stats& stats) {
  return Json::object({{"version", rag::Store::kVersion},
                       {"files", stats.files},
                       {"skipped", stats.skipped},
                       {"chunks", stats.chunks},
                       {"bytes", stats.bytes},
                       {"encoder", stats.encoder},
                       {"dimensions", stats.dimensions}});
}

std::vector<Extension> rag_routes(const RagOptions& options) {
  if (options.store.empty() && !options.roots.empty())
    fail(ErrorCode::kUsage, "--rag-root needs --rag-store");
  const auto shared = std::make_shared<Shared>();
  shared->options = {options.store, {}, rag::lasting_name(options.encoder)};
  for (const std::string& root : options.roots)
    shared->options.roots.push_back(rag::real_folder(root));
  if (!options.store.empty()) {
    const rag::Store checked(options.store, !options.roots.empty());
  }
  const auto route = [&](const char* method, const char* path,
                         void (*work)(RouteContext&, Shared&)) {
    return Extension{method, path, [shared, work](RouteContext& route) { work(route, *shared); }};
  };
  return {route("POST", "/rag/index", index), route("POST", "/rag/query", query),
          route("GET", "/rag/stats", stats)};
}

}  // namespace onebit::server
