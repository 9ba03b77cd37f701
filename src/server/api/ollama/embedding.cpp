// Ollama's /api/embed, and the older /api/embeddings.

#include <algorithm>

#include "base/fail.h"
#include "server/api/ollama/ollama.h"
#include "server/api/requests.h"

namespace onebit::server::ollama {
namespace {

class EmbeddingWriter : public Writer {
 protected:
  EmbeddingWriter(const Field& body, const Service& chosen)
      : Writer(body, chosen), truncates_(body["truncate"].boolean().value_or(true)) {
    // Clients send the options of their chat model here too.
    static_cast<void>(body["options"].object_text());
    task.generation.reuse_prefix = service.options.defaults.reuse_prefix;
    read_cache_salt(body, task);
    if (service.encoder->pooling() == Pooling::kPerToken)
      throw ApiError(400, "with --pooling none there is a vector for each token; use /embedding");
  }

  void add_input(const Field& input) {
    const EncoderInputs& encoder = *service.encoder;
    try {
      task.add_input(encoder.embedding(input.text()));
    } catch (const InputTooLong& error) {
      if (!truncates_) {
        throw ApiError(
            400, fmt::format("the input length exceeds the context length: {}", error.what()));
      }
      task.add_input(encoder.embedding(input.text(), Overflow::kCut));
      warnings.push_back(fmt::format("an input is cut to {} tokens", encoder.window()));
    }
    if (task.prompts.back().empty()) input.must_be("a text that is not empty");
  }

 private:
  const bool truncates_;
};

// Gives a vector of unit length for each input.
class BatchWriter final : public EmbeddingWriter {
 public:
  BatchWriter(const Field& body, const Service& chosen)
      : EmbeddingWriter(body, chosen),
        dimensions_(body["dimensions"].integer(0, kMaxInt).value_or(0)) {
    for (const Field& input : split_batch(body["input"], kMaxChoices)) add_input(input);
  }

  Json response_body(std::span<const Choice> choices) override {
    Json vectors = Json::array();
    for (const Choice& choice : choices) {
      std::vector<float> vector = choice.outcome.embedding;
      if (dimensions_ > 0) vector.resize(std::min(vector.size(), dimensions_));
      normalise(vector);
      vectors.push(vector);
    }
    return Json::object({{"model", model_}, {"embeddings", vectors}})
        .add_all(totals(choices))
        .add_all(take_extra_fields());
  }

 private:
  const size_t dimensions_;  // 0 for all
};

// Gives one vector, scaled as Ollama scales it, so that it is comparable with vectors that a client
// has stored: to unit length, except for an encoder whose tokenizer is not WordPiece.
class SingleWriter final : public EmbeddingWriter {
 public:
  SingleWriter(const Field& body, const Service& chosen) : EmbeddingWriter(body, chosen) {
    add_input(body["prompt"]);
  }

  Json response_body(std::span<const Choice> choices) override {
    const Model& model = service.model;
    const bool is_word_piece = model.file.metadata.string("tokenizer.ggml.model") == "bert";
    std::vector<float> vector = choices[0].outcome.embedding;
    if (is_word_piece || is_causal(model.graph.program)) normalise(vector);
    return Json::object({{"embedding", vector}}).add_all(take_extra_fields());
  }
};

}  // namespace

const Dialect kEmbed{Purpose::kEmbedding, read_as<BatchWriter>};
const Dialect kEmbedOne{Purpose::kEmbedding, read_as<SingleWriter>};

}  // namespace onebit::server::ollama
