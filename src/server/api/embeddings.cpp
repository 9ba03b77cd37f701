// OpenAI's /v1/embeddings, and llama-server's /embedding and /v1/rerank.

#include <algorithm>
#include <bit>
#include <mutex>
#include <numeric>

#include "base/fail.h"
#include "base/log.h"
#include "server/api/replies.h"
#include "server/api/requests.h"
#include "server/http/base64.h"

namespace onebit::server {
namespace {

std::string base64(std::span<const float> values) {
  static_assert(std::endian::native == std::endian::little);
  return server::base64({reinterpret_cast<const char*>(values.data()), values.size_bytes()});
}

Json envelope(const Service& service, std::span<const Choice> choices) {
  const int tokens = Totals(choices).prompt;
  return Json::object(
      {{"object", "list"},
       {"model", service.options.name},
       {"usage", Json::object({{"prompt_tokens", tokens}, {"total_tokens", tokens}})}});
}

std::vector<Field> batch_of(const Field& given) {
  if (!given.is_array() || given.size() == 0 || given.size() > kMaxChoices) {
    given.must_be(fmt::format("an array of 1 to {} texts", kMaxChoices));
  }
  std::vector<Field> items;
  for (const Field item : given) items.push_back(item);
  return items;
}

class EmbeddingWording : public ResponseWriter {
 public:
  EmbeddingWording(const Field& body, const Service& chosen) : ResponseWriter(chosen) {
    const Field format = body["encoding_format"];
    if (format && !format.is("float") && !format.is("base64")) format.must_be("float or base64");
    if (body["embd_normalize"].integer(-1, kMaxInt).value_or(2) != 2)
      unsupported(body["embd_normalize"], ", except as 2");
    base64_ = format.is("base64");
    const int width = service.model.graph.output_width;
    dimensions_ = body["dimensions"].integer(1, width).value_or(width);
    task.generation.reuse_prefix = service.options.defaults.reuse_prefix;
    task.pooling = service.encoder->pooling();

    const Field input = body[body["content"] && !body["input"] ? "content" : "input"];
    if (body["truncate"].boolean().value_or(false)) {
      for (const Field& text : input.is_string() ? std::vector{input} : batch_of(input)) {
        task.add_input(service.encoder->embedding(text.text(), Overflow::kCut));
      }
      return;
    }
    read_prompts(input, *this);
    if (input.is_array() && !input.at(0).is_string()) {
      static std::once_flag warned;
      std::call_once(warned, log_warning,
                     "embeddings were asked of token ids, which must be this model's own; "
                     "LangChain's OpenAIEmbeddings "
                     "sends tiktoken's unless check_embedding_ctx_length=False");
    }
  }

  Json whole(std::span<const Choice> choices) override {
    Json data = Json::array();
    for (size_t i = 0; i < choices.size(); ++i) {
      data.push(Json::object(
          {{"object", "embedding"}, {"index", i}, {"embedding", vector_of(choices[i])}}));
    }
    return envelope(service, choices).add("data", data);
  }

 protected:
  Json vector_of(const Choice& choice) const {
    std::vector<float> unit = choice.outcome.embedding;
    unit.resize(dimensions_);
    normalise(unit);
    return base64_ ? Json(base64(unit)) : Json(unit);
  }

 private:
  bool base64_ = false;
  int dimensions_ = 0;
};

// Its shape has room for a vector of each token. A pooled one is the only row.
class NativeEmbeddingWording final : public EmbeddingWording {
 public:
  using EmbeddingWording::EmbeddingWording;

  Json whole(std::span<const Choice> choices) override {
    Json data = Json::array();
    for (size_t i = 0; i < choices.size(); ++i) {
      data.push(Json::object({{"index", i}, {"embedding", Json::array({vector_of(choices[i])})}}));
    }
    return data;
  }
};

// Jina's and Cohere's shape, or that of Text Embeddings Inference if the request has `texts`.
class RerankWording final : public ResponseWriter {
 public:
  RerankWording(const Field& body, const Service& chosen)
      : ResponseWriter(chosen), bare_(static_cast<bool>(body["texts"])) {
    const std::string& query = body["query"].text();
    const Overflow overflow =
        body["truncate"].boolean().value_or(false) ? Overflow::kCut : Overflow::kRefuse;
    const bool echoes = body[bare_ ? "return_text" : "return_documents"].boolean().value_or(false);
    check_bytes(query.size(), "query", service);  // it is tokenised again for each document
    for (const Field& document : batch_of(body[bare_ ? "texts" : "documents"])) {
      const std::string& text = (document.is_object() ? document["text"] : document).text();
      try {
        task.add_input(service.encoder->pair(query, text, overflow));
      } catch (const Error& error) {
        throw ApiError(400,
                       fmt::format("'{}' with the query: {}; \"truncate\": true cuts it",
                                   document.path(), error.what()),
                       document.path(), "context_length_exceeded");
      }
      if (echoes) texts_.push_back(text);
    }
    top_ = body["top_n"].integer(0, kMaxInt).value_or(kMaxInt);
  }

  Json whole(std::span<const Choice> choices) override {
    const auto score = [&](size_t index) { return choices[index].outcome.embedding[0]; };
    std::vector<size_t> order(choices.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::sort(order, {}, [&](size_t index) { return std::pair(-score(index), index); });
    order.resize(std::min(order.size(), top_));
    Json results = Json::array();
    for (const size_t index : order) {
      Json result =
          Json::object({{"index", index}, {bare_ ? "score" : "relevance_score", score(index)}});
      if (!texts_.empty()) {
        const Json text = Json::object({{"text", texts_[index]}});
        result.add_all(bare_ ? text : Json::object({{"document", text}}));
      }
      results.push(result);
    }
    return bare_ ? results : envelope(service, choices).add("results", results);
  }

 private:
  const bool bare_;
  size_t top_ = 0;
  std::vector<std::string> texts_;  // if they are to be given back
};

}  // namespace

const Dialect kEmbedding{Purpose::kEmbedding, read_as<EmbeddingWording>};
const Dialect kNativeEmbedding{Purpose::kEmbedding, read_as<NativeEmbeddingWording>};
const Dialect kRerank{Purpose::kRanking, read_as<RerankWording>};

}  // namespace onebit::server
