#include "server/api/info_routes.h"

#include <algorithm>

#include "base/fail.h"
#include "server/api/requests.h"
#include "server/api/sampling_fields.h"
#include "server/hosting/model_pool.h"
#include "server/routing/router.h"
#include "tokenizer/text_stream.h"

namespace onebit::server {
namespace {

constexpr size_t kMaxPieces = 300'000;

Json model_entry(std::string_view name, std::time_t created) {
  return Json::object(
      {{"id", name}, {"object", "model"}, {"created", created}, {"owned_by", "onebit"}});
}

const char* purpose_name(Purpose purpose) {
  return purpose == Purpose::kText        ? "text"
         : purpose == Purpose::kEmbedding ? "embedding"
                                          : "ranking";
}

Json describe_status(const Statistics& now) {
  return Json::object({{"value", now.loaded ? "loaded" : now.loading ? "loading" : "unloaded"}});
}

// The entry of a model that is not open, whose context is not yet planned.
Json describe_closed(const ModelCard& card) {
  const Json meta = Json::object({{"architecture", card.architecture},
                                  {"n_ctx_train", card.trained_context},
                                  {"purpose", purpose_name(card.purpose)}});
  return model_entry(card.name, card.modified)
      .add("aliases", Json::array({card.name}))
      .add("tags", Json::array())
      .add("status", describe_status({}))
      .add("meta", meta);
}

Json describe_pool(ModelPool& pool) {
  const std::vector<ModelCard> cards = pool.index().list();
  const std::vector<ModelLease> open = pool.open_models();
  Json data = Json::array();
  for (const ModelCard& card : cards) {
    const auto hosted = std::ranges::find(
        open, card.name, [](const ModelLease& each) { return each->service().options.name; });
    data.push((hosted != open.end() ? describe_model(**hosted) : describe_closed(card))
                  .add("size", card.bytes)
                  .add("source", card.source)
                  .add("can_remove", card.removable));
  }
  return data;
}

Json with_warnings(Json reply, const Field& body) {
  Warnings warnings;
  warn_of_unread(body, warnings);
  if (!warnings.empty()) reply.add("warnings", warnings);
  return reply;
}

}  // namespace

Json describe_model(const HostedModel& hosted) {
  const Service& service = hosted.service();
  const ModelProgram& graph = service.model.graph;
  const Json meta = Json::object({{"architecture", graph.architecture},
                                  {"n_ctx", service.limits.context},
                                  {"n_ctx_train", graph.trained_context},
                                  {"n_vocab", graph.vocabulary},
                                  {"device", service.device},
                                  {"purpose", purpose_name(service.options.purpose)}});
  std::vector<std::string> names = service.options.aliases;
  if (std::ranges::count(names, service.options.name) == 0) names.push_back(service.options.name);
  return model_entry(service.options.name, service.created)
      .add("aliases", names)
      .add("tags", service.options.tags)
      .add("max_model_len", service.limits.context)
      .add("status", describe_status(hosted.runner.statistics()))
      .add("meta", meta);
}

Json describe_router() {
  return model_entry(kAutomatic, 0).add("meta", Json::object({{"purpose", "text"}}));
}

// The empty "models" array is for the Codex CLI, which reads its own model catalogue from that key
// and uses its defaults for a model that is not listed.
Json describe_models(Models& models, bool has_router) {
  ModelPool* pool = models.pool();
  Json data = pool != nullptr ? describe_pool(*pool) : Json::array();
  for (const HostedModel& hosted : models.all()) data.push(describe_model(hosted));
  if (has_router) data.push(describe_router());
  return Json::object({{"object", "list"},
                       {"data", data},
                       {"models", Json::array()},
                       {"on_demand", pool != nullptr}});
}

// llama-server calls a server that loads models on demand a router.
Json describe_pool_properties() {
  return Json::object({{"role", "router"}, {"build_info", "onebit " ONEBIT_VERSION}});
}

Json describe_properties(const HostedModel& hosted) {
  const Service& service = hosted.service();
  const Json params = describe_generation(service.options.defaults);
  const Tokenizer& tokenizer = service.model.tokenizer;
  return Json::object(
      {{"default_generation_settings",
        Json::object({{"n_ctx", service.limits.context}, {"params", params}})},
       {"total_slots", service.limits.sequences},
       {"model_alias", service.options.name},
       {"model_path", service.model.file.path},
       {"chat_template", service.chat ? service.chat->source() : ""},
       {"call_format", service.chat ? service.chat->call_format() : ""},
       {"thinks", service.chat && service.chat->thinks()},
       {"bos_token", tokenizer.bos() ? tokenizer.piece(*tokenizer.bos()) : ""},
       {"eos_token", tokenizer.eos() ? tokenizer.piece(*tokenizer.eos()) : ""},
       {"modalities",
        Json::object({{"vision", service.model.graph.vision != nullptr}, {"audio", false}})},
       {"embeddings", service.options.purpose != Purpose::kText},
       {"device", service.device},
       {"is_sleeping", hosted.runner.statistics().sleeping},
       {"build_info", "onebit " ONEBIT_VERSION}});
}

// Sequences share one paged KV cache and own no slot, so with N sequences running, the first N
// slots are reported as busy.
Json describe_slots(const HostedModel& hosted) {
  const Limits& limits = hosted.service().limits;
  const int running = hosted.runner.statistics().running;
  Json slots = Json::array();
  for (int id = 0; id < limits.sequences; ++id) {
    slots.push(
        Json::object({{"id", id}, {"n_ctx", limits.context}, {"is_processing", id < running}}));
  }
  return slots;
}

Json tokenize(const Field& body, const Service& service) {
  const Tokenizer& tokenizer = service.model.tokenizer;
  const std::vector<Token> tokens =
      read_tokens(body["content"], tokenizer,
                  {.add_bos = body["add_special"].boolean().value_or(false),
                   .parse_special = body["parse_special"].boolean().value_or(true)});
  if (!body["with_pieces"].boolean().value_or(false))
    return with_warnings(Json::object({{"tokens", tokens}}), body);
  if (tokens.size() > kMaxPieces)
    body["content"].must_be(fmt::format("at most {} tokens for 'with_pieces'", kMaxPieces));
  Json entries = Json::array();
  for (const Token token : tokens) {
    const std::string_view piece = tokenizer.piece(token);
    entries.push(
        Json::object({{"id", token},
                      {"piece", valid_utf8(piece) == piece
                                    ? Json(piece)
                                    : Json(std::vector<uint8_t>(piece.begin(), piece.end()))}}));
  }
  return with_warnings(Json::object({{"tokens", entries}}), body);
}

Json detokenize(const Field& body, const Service& service) {
  if (!body["tokens"].is_array()) body["tokens"].must_be("an array of token ids");
  const Tokenizer& tokenizer = service.model.tokenizer;
  const std::string text = tokenizer.decode(read_tokens(body["tokens"], tokenizer, {}));
  return with_warnings(Json::object({{"content", text}}), body);
}

}  // namespace onebit::server
