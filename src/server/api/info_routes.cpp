#include "server/api/info_routes.h"

#include "base/fail.h"
#include "server/api/requests.h"
#include "server/routing/router.h"
#include "tokenizer/text_stream.h"

namespace onebit::server {
namespace {

constexpr size_t kMaxPieces = 300'000;

Json model_entry(std::string_view name, std::time_t created) {
  return Json::object(
      {{"id", name}, {"object", "model"}, {"created", created}, {"owned_by", "onebit"}});
}

}  // namespace

Json describe_model(const HostedModel& hosted) {
  const Service& service = hosted.service();
  const ModelProgram& graph = service.model.graph;
  const Purpose purpose = service.options.purpose;
  const Json meta = Json::object({{"architecture", graph.architecture},
                                  {"n_ctx", service.limits.context},
                                  {"n_ctx_train", graph.trained_context},
                                  {"n_vocab", graph.vocabulary},
                                  {"device", service.device},
                                  {"purpose", purpose == Purpose::kText        ? "text"
                                              : purpose == Purpose::kEmbedding ? "embedding"
                                                                               : "ranking"}});
  return model_entry(service.options.name, service.created)
      .add("max_model_len", service.limits.context)
      .add("status",
           Json::object({{"value", hosted.runner.statistics().loaded ? "loaded" : "unloaded"}}))
      .add("meta", meta);
}

Json describe_router() {
  return model_entry(kAutomatic, 0).add("meta", Json::object({{"purpose", "text"}}));
}

// Codex looks for its own catalogue under "models", and uses its defaults for a model that is not
// in it.
Json describe_models(Models& models, bool has_router) {
  Json data = Json::array();
  for (const HostedModel& hosted : models.all()) data.push(describe_model(hosted));
  if (has_router) data.push(describe_router());
  return Json::object({{"object", "list"}, {"data", data}, {"models", Json::array()}});
}

Json describe_properties(const Service& service) {
  const Generation& defaults = service.options.defaults;
  const SamplingOptions& sampling = defaults.sampling;
  const auto as_typed = [](float value) {
    return Json::raw(fmt::format("{}", value));
  };  // 0.8, not 0.800000011
  const Json params = Json::object({{"n_predict", defaults.max_tokens.value_or(-1)},
                                    {"seed", sampling.seed ? Json(*sampling.seed) : Json(-1)},
                                    {"temperature", as_typed(sampling.temperature)},
                                    {"top_k", sampling.top_k},
                                    {"top_p", as_typed(sampling.top_p)},
                                    {"min_p", as_typed(sampling.min_p)},
                                    {"repeat_last_n", sampling.repeat_last_n},
                                    {"repeat_penalty", as_typed(sampling.repeat_penalty)},
                                    {"presence_penalty", as_typed(sampling.presence_penalty)},
                                    {"frequency_penalty", as_typed(sampling.frequency_penalty)},
                                    {"stop", defaults.stop}});
  const Tokenizer& tokenizer = service.model.tokenizer;
  return Json::object({{"default_generation_settings",
                        Json::object({{"n_ctx", service.limits.context}, {"params", params}})},
                       {"total_slots", service.limits.sequences},
                       {"model_alias", service.options.name},
                       {"model_path", service.model.file.path},
                       {"chat_template", service.chat ? service.chat->source() : ""},
                       {"call_format", service.chat ? service.chat->call_format() : ""},
                       {"thinks", service.chat && service.chat->thinks()},
                       {"bos_token", tokenizer.bos() ? tokenizer.piece(*tokenizer.bos()) : ""},
                       {"eos_token", tokenizer.eos() ? tokenizer.piece(*tokenizer.eos()) : ""},
                       {"modalities", Json::object({{"vision", false}, {"audio", false}})},
                       {"embeddings", service.options.purpose != Purpose::kText},
                       {"device", service.device},
                       {"build_info", "onebit " ONEBIT_VERSION}});
}

// Sequences share one pool of pages, so a slot is only a place in the batch.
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
  if (!body["with_pieces"].boolean().value_or(false)) return Json::object({{"tokens", tokens}});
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
  return Json::object({{"tokens", entries}});
}

Json detokenize(const Field& body, const Service& service) {
  if (!body["tokens"].is_array()) body["tokens"].must_be("an array of token ids");
  const Tokenizer& tokenizer = service.model.tokenizer;
  return Json::object(
      {{"content", valid_utf8(tokenizer.decode(read_tokens(body["tokens"], tokenizer, {})))}});
}

}  // namespace onebit::server
