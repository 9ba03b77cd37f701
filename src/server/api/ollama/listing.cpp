#include "server/api/ollama/listing.h"

#include <algorithm>
#include <ctime>
#include <variant>

#include "base/fail.h"
#include "sampling/parameters.h"
#include "server/api/infill.h"
#include "server/api/ollama/ollama.h"
#include "server/hosting/model_pool.h"

namespace onebit::server::ollama {
namespace {

// Clients compare `version` with the releases of Ollama that added the features they need, so it is
// the release whose API this follows.
constexpr const char* kApiVersion = "0.33.0";

// Clients take an `expires_at` that is over 20 years away to mean never.
constexpr int64_t kNeverSeconds = int64_t{100} * 365 * 24 * 3600;

// Every name of Ollama's has a tag, and some clients add ":latest" before they look a name up.
std::string tagged(const std::string& name) {
  return name.find(':') == std::string::npos ? name + ":latest" : name;
}

std::string parameter_size(int64_t count) {
  const auto real = static_cast<double>(count);
  if (count == 0) return {};
  return real >= 1e9   ? fmt::format("{:.1f}B", real / 1e9)
         : real >= 1e6 ? fmt::format("{:.2f}M", real / 1e6)
                       : fmt::format("{:.0f}K", real / 1e3);
}

Json details(const ModelCard& card) {
  return Json::object({{"parent_model", ""},
                       {"format", card.format},
                       {"family", card.architecture},
                       {"families", Json::array({card.architecture})},
                       {"parameter_size", parameter_size(card.parameters)},
                       {"quantization_level", card.quantization},
                       {"context_length", card.trained_context},
                       {"embedding_length", card.width}});
}

Json entry(const ModelCard& card, uint64_t bytes) {
  return Json::object({{"name", tagged(card.name)},
                       {"model", tagged(card.name)},
                       {"size", bytes},
                       {"digest", card.digest},
                       {"details", details(card)}});
}

Json capabilities(const Service& service) {
  if (service.options.purpose == Purpose::kEmbedding) return Json::array({"embedding"});
  if (service.options.purpose != Purpose::kText) return Json::array();
  Json names = Json::array({"completion"});
  if (service.chat) names.push("tools");
  if (service.chat && service.model.graph.vision) names.push("vision");
  if (can_infill(service.model)) names.push("insert");
  if (service.chat && service.chat->thinks()) names.push("thinking");
  return names;
}

// The defaults that differ from the built-in ones, as a Modelfile's PARAMETER lines.
std::string parameters(const Service& service) {
  const Generation& defaults = service.options.defaults;
  std::string text = fmt::format("{:<30} {}", "num_ctx", service.limits.context);
  const auto add = [&](std::string_view name, const auto& value) {
    text += fmt::format("\n{:<30} {}", name, value);
  };
  if (defaults.max_tokens) add("num_predict", *defaults.max_tokens);
  if (defaults.sampling.seed) add("seed", *defaults.sampling.seed);
  for (const SamplingParameter& parameter : sampling_parameters()) {
    const double value = parameter.get(defaults.sampling);
    if (value != parameter.get({})) add(parameter.name, value);
  }
  for (const std::string& stop : defaults.stop) add("stop", Json(stop).text());
  return text;
}

Json metadata_value(const MetaValue& value, bool verbose) {
  constexpr size_t kLongestShown = 5;
  const auto describe = [&]<class Item>(const std::vector<Item>& items) -> Json {
    if (value.is_array) return verbose || items.size() <= kLongestShown ? items : Json::array();
    if constexpr (std::is_integral_v<Item>) {
      if (value.type == MetaType::kBool) return items[0] != 0;
    }
    return items[0];
  };
  return std::visit(describe, value.items);
}

Json model_info(const ModelFile& file, int64_t parameter_count, bool verbose) {
  Json info = Json::object({{"general.parameter_count", parameter_count}});
  for (const auto& [key, value] : file.metadata.entries()) {
    if (key != "general.parameter_count" && key != "tokenizer.chat_template")
      info.add(key, metadata_value(value, verbose));
  }
  return info;
}

}  // namespace

Json describe_version() {
  return Json::object({{"version", kApiVersion}, {"onebit", ONEBIT_VERSION}});
}

Json describe_stored(Models& models) {
  std::vector<ModelCard> cards;
  if (ModelPool* pool = models.pool()) cards = pool->index().list();
  for (const HostedModel& hosted : models.all()) cards.push_back(card_of(hosted.service()));
  Json list = Json::array();
  for (const ModelCard& card : cards)
    list.push(entry(card, card.bytes).add("modified_at", timestamp(card.modified)));
  return Json::object({{"models", list}});
}

Json describe_loaded(Models& models) {
  Json list = Json::array();
  for (const ModelLease& hosted : models.open_models()) {
    const Statistics now = hosted->runner.statistics();
    if (!now.loaded) continue;
    const Service& service = hosted->service();
    const int64_t expiry = now.unload_time.value_or(std::time(nullptr) + kNeverSeconds);
    list.push(entry(card_of(service), service.memory_bytes)
                  .add("expires_at", timestamp(expiry))
                  .add("size_vram", service.device == "cpu" ? 0 : service.memory_bytes)
                  .add("context_length", service.limits.context)
                  .add("device", service.device));
  }
  return Json::object({{"models", list}});
}

Json show(const Service& service, bool verbose) {
  const ModelCard card = card_of(service);
  Json json =
      Json::object({{"parameters", parameters(service)},
                    {"template", service.chat ? service.chat->source() : ""},
                    {"details", details(card)},
                    {"model_info", model_info(service.model.file, card.parameters, verbose)},
                    {"capabilities", capabilities(service)},
                    {"modified_at", timestamp(card.modified)}});
  if (!service.options.system.empty()) json.add("system", service.options.system);
  std::vector<Json> messages;
  for (const Turn& turn : service.options.opening_turns) {
    const char* role = turn.role == Role::kSystem ? "system"
                       : turn.role == Role::kUser ? "user"
                                                  : "assistant";
    messages.push_back(Json::object({{"role", role}, {"content", turn.content.text()}}));
  }
  if (!messages.empty()) json.add("messages", messages);
  if (!verbose) return json;
  Json tensors = Json::array();
  for (const Tensor& tensor : service.model.file.tensors) {
    tensors.push(Json::object({{"name", tensor.name},
                               {"type", type_info(tensor.matrix.type).name},
                               {"shape", tensor.shape}}));
  }
  return json.add("tensors", tensors);
}

}  // namespace onebit::server::ollama
