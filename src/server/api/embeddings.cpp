// OpenAI's /v1/embeddings, and llama-server's /embedding and /v1/rerank.

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

#include "base/base64.h"
#include "base/fail.h"
#include "server/api/lora_fields.h"
#include "server/api/replies.h"
#include "server/api/requests.h"

namespace onebit::server {
namespace {

// The most floats in one response under --pooling none, which returns a vector for every token.
constexpr size_t kMaxUnpooledValues = size_t{1} << 23;

std::string to_base64(std::span<const float> values) {
  static_assert(std::endian::native == std::endian::little);
  return encode_base64({reinterpret_cast<const char*>(values.data()), values.size_bytes()});
}

// Scales a vector as llama-server's `embd_normalize` says: -1 leaves it, 0 makes its largest
// magnitude fit 16 bits, and p > 0 makes its p-norm 1.
void apply_norm(std::span<float> vector, int p) {
  constexpr double kInt16Scale = 32760;
  if (p == -1) return;
  if (p == 2) return normalise(vector);
  double largest = 0;
  for (const float value : vector) largest = std::max<double>(largest, std::abs(value));
  if (largest == 0) return;
  double sum = 0;  // of (|value| / largest)^p, so that a large p cannot overflow
  for (const float value : vector) sum += std::pow(std::abs(value) / largest, p);
  const double norm = p == 0 ? largest / kInt16Scale : largest * std::pow(sum, 1.0 / p);
  for (float& value : vector) value = static_cast<float>(value / norm);
}

Json envelope(const Service& service, std::span<const Choice> choices) {
  const int tokens = Totals(choices).prompt;
  return Json::object(
      {{"object", "list"},
       {"model", service.options.name},
       {"usage", Json::object({{"prompt_tokens", tokens}, {"total_tokens", tokens}})}});
}

Overflow read_overflow(const Field& body) {
  return body["truncate"].boolean().value_or(false) ? Overflow::kCut : Overflow::kRefuse;
}

[[noreturn]] void refuse_input(const Field& input, const InputTooLong& cause, int window) {
  const std::string path = input.path();
  ApiError error(
      400, fmt::format("'{}' is too large: {}; \"truncate\": true cuts it", path, cause.what()),
      path, "context_length_exceeded");
  error.overflow = {cause.tokens, window};
  throw std::move(error);
}

// Parses a text input: a string, or llama-server's {"content": [text parts]} or {"prompt_string":
// ...}.
std::string read_input_text(const Field& input) {
  if (!input.is_object()) return input.text();
  if (const Field media = input["multimodal_data"]) unsupported(media, ", which reads only text");
  if (!input["content"]) return input["prompt_string"].text();
  std::string text;
  for (const Field part : input["content"]) {
    if (!part["type"].is("text")) unsupported(part["type"], ", except as \"text\"");
    text += part["text"].text();
  }
  return text;
}

// Parses a request to /v1/embeddings or /embedding. The routes differ in whether they take token
// ids, and in the response's format.
class EmbeddingWriter : public ResponseWriter {
 protected:
  EmbeddingWriter(const Field& body, const Service& chosen, bool takes_token_ids)
      : ResponseWriter(chosen), width_(chosen.model.graph.output_width) {
    refuse_unsupported(body);
    const Field format = body["encoding_format"];
    if (format && !format.is("float") && !format.is("base64")) format.must_be("float or base64");
    base64_ = format.is("base64");
    if (body["add_special_tokens"].boolean() == false) {
      unsupported(body["add_special_tokens"], " for embeddings, except as true");
    }
    read_norm(body);
    dimensions_ = body["dimensions"].integer(1, width_).value_or(width_);
    task.generation.reuse_prefix = service.options.defaults.reuse_prefix;
    read_cache_salt(body, task);
    task.lora = read_lora(body, service.model);

    const Field inputs = body[body["content"] && !body["input"] ? "content" : "input"];
    const Overflow overflow = read_overflow(body);
    size_t tokens = 0;
    for (const Field& input : split_batch(inputs, kMaxChoices)) {
      if (input.is_array() && !takes_token_ids) refuse_token_ids(inputs);
      add_input(input, overflow);
      tokens += task.prompts.back().size();
      if (task.pooling == Pooling::kPerToken && tokens * width_ > kMaxUnpooledValues) {
        inputs.must_be(
            fmt::format("at most {} tokens in all without pooling", kMaxUnpooledValues / width_));
      }
    }
  }

  // The vectors of one input: the pooled one, or one for each token.
  std::vector<Json> vectors(const Choice& choice) const {
    const std::vector<float>& rows = choice.outcome.embedding;
    std::vector<Json> encoded;
    for (size_t start = 0; start < rows.size(); start += width_) {
      std::vector<float> row(&rows[start], &rows[start] + dimensions_);
      if (task.pooling != Pooling::kPerToken) apply_norm(row, norm_);
      encoded.push_back(base64_ ? Json(to_base64(row)) : Json(row));
    }
    return encoded;
  }

 private:
  // LangChain sends tiktoken's ids by default, which would give a meaningless vector.
  [[noreturn]] static void refuse_token_ids(const Field& inputs) {
    inputs.must_be(
        "text, not token ids. LangChain's OpenAIEmbeddings sends another tokenizer's ids unless it "
        "is given check_embedding_ctx_length=False. If the ids are this model's own, send "
        "\"model_token_ids\": true");
  }

  void read_norm(const Field& body) {
    norm_ = service.options.embedding_norm;
    for (const char* name : {"normalize", "use_activation"}) {  // as in vLLM and Hugging Face TEI
      if (const std::optional<bool> enabled = body[name].boolean()) norm_ = *enabled ? 2 : -1;
    }
    norm_ = static_cast<int>(body["embd_normalize"].integer(-1, kMaxInt).value_or(norm_));
  }

  void add_input(const Field& input, Overflow overflow) {
    const EncoderInputs& encoder = *service.encoder;
    const EncodeOptions options{.add_bos = true, .max_tokens = token_count_limit(service)};
    try {
      task.add_input(input.is_array()
                         ? encoder.embedding(read_tokens(input, tokenizer(), options), overflow)
                         : encoder.embedding(read_input_text(input), overflow));
    } catch (const InputTooLong& error) {
      refuse_input(input, error, encoder.window());
    }
    if (task.prompts.back().empty()) input.must_be("a text that is not empty");
  }

  const int width_;
  bool base64_ = false;
  int norm_ = 2;
  size_t dimensions_ = 0;
};

// Whether a request to /v1/embeddings shows that its token ids are this model's. It can set
// `model_token_ids`, or mix ids and text in one input, which is llama-server's syntax and presumes
// the model's vocabulary.
bool declares_own_token_ids(const Field& body) {
  if (const std::optional<bool> declared = body["model_token_ids"].boolean()) return *declared;
  if (!body["input"].is_array()) return false;
  for (const Field& input : split_batch(body["input"], kMaxChoices)) {
    if (!input.is_array()) continue;
    bool has_text = false;
    bool has_id = false;
    for (const Field item : input) (item.is_string() ? has_text : has_id) = true;
    if (has_text && has_id) return true;
  }
  return false;
}

class OpenAiEmbeddingWriter final : public EmbeddingWriter {
 public:
  OpenAiEmbeddingWriter(const Field& body, const Service& chosen)
      : EmbeddingWriter(body, chosen, declares_own_token_ids(body)) {
    if (task.pooling == Pooling::kPerToken) {
      throw ApiError(400,
                     "with --pooling none there is a vector for each token, which OpenAI's format "
                     "cannot hold; use /embedding");
    }
  }

  Json response_body(std::span<const Choice> choices) override {
    Json data = Json::array();
    for (size_t i = 0; i < choices.size(); ++i) {
      data.push(Json::object(
          {{"object", "embedding"}, {"index", i}, {"embedding", vectors(choices[i])[0]}}));
    }
    return envelope(service, choices).add("data", data).add_all(take_extra_fields());
  }
};

class NativeEmbeddingWriter final : public EmbeddingWriter {
 public:
  NativeEmbeddingWriter(const Field& body, const Service& chosen)
      : EmbeddingWriter(body, chosen, /*takes_token_ids=*/true) {}

  // The reply is a bare array, so its first entry carries the warnings.
  Json response_body(std::span<const Choice> choices) override {
    Json data = Json::array();
    for (size_t i = 0; i < choices.size(); ++i) {
      data.push(Json::object({{"index", i}, {"embedding", vectors(choices[i])}})
                    .add_all(take_extra_fields()));
    }
    return data;
  }
};

// Reranking, in Jina's and Cohere's format, or in that of Text Embeddings Inference (TEI) if the
// request has `texts`.
class RerankWriter final : public ResponseWriter {
 public:
  RerankWriter(const Field& body, const Service& chosen)
      : ResponseWriter(chosen), is_tei_(static_cast<bool>(body["texts"])) {
    refuse_unsupported(body);
    task.lora = read_lora(body, service.model);
    const std::optional<bool> raw = body["raw_scores"].boolean();
    const std::optional<bool> activation = body["use_activation"].boolean();
    // As in llama-server, a language model's score is the probability of its answer "yes".
    sigmoid_ = raw == false || activation == true ||
               (!raw && !activation && service.encoder->ranks_by_answer());
    const std::string& query = body["query"].text();
    const Overflow overflow = read_overflow(body);
    const bool echoes =
        body[is_tei_ ? "return_text" : "return_documents"].boolean().value_or(false);
    const Field documents = body[is_tei_ ? "texts" : "documents"];
    if (!documents.is_array() || documents.size() == 0 || documents.size() > kMaxChoices) {
      documents.must_be(fmt::format("an array of 1 to {} texts", kMaxChoices));
    }
    // The query is tokenized again for each document, so one that cannot fit is refused first.
    if (query.size() > service.encoder->window() * service.longest_piece) {
      body["query"].must_be("short enough for the model's window");
    }
    for (const Field document : documents) {
      const std::string& text = (document.is_object() ? document["text"] : document).text();
      try {
        task.add_input(service.encoder->pair(query, text, overflow));
      } catch (const InputTooLong& error) {
        refuse_input(document, error, service.encoder->window());
      }
      if (echoes) texts_.push_back(text);
    }
    top_n_ = body["top_n"].integer(0, kMaxInt).value_or(kMaxInt);
  }

  Json response_body(std::span<const Choice> choices) override {
    const auto logit = [&](size_t index) { return choices[index].outcome.embedding[0]; };
    std::vector<size_t> order(choices.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::sort(order, {}, [&](size_t index) { return std::pair(-logit(index), index); });
    order.resize(std::min(order.size(), top_n_));
    Json results = Json::array();
    for (const size_t index : order) {
      const double score = sigmoid_ ? 1 / (1 + std::exp(-double{logit(index)})) : logit(index);
      Json result =
          Json::object({{"index", index}, {is_tei_ ? "score" : "relevance_score", score}});
      if (!texts_.empty()) {
        const Json text = Json::object({{"text", texts_[index]}});
        result.add_all(is_tei_ ? text : Json::object({{"document", text}}));
      }
      // Text Embeddings Inference's format is a bare array, so its first entry carries the
      // warnings.
      results.push(is_tei_ ? result.add_all(take_extra_fields()) : result);
    }
    if (is_tei_) return results;
    return envelope(service, choices).add("results", results).add_all(take_extra_fields());
  }

 private:
  const bool is_tei_;
  bool sigmoid_ = false;  // scores are probabilities, not logits
  size_t top_n_ = 0;
  std::vector<std::string> texts_;  // the documents, if the reply repeats them
};

}  // namespace

const Dialect kEmbedding{Purpose::kEmbedding, read_as<OpenAiEmbeddingWriter>};
const Dialect kNativeEmbedding{Purpose::kEmbedding, read_as<NativeEmbeddingWriter>};
const Dialect kRerank{Purpose::kRanking, read_as<RerankWriter>};

}  // namespace onebit::server
