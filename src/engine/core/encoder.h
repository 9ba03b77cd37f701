#pragma once

// Embeddings and reranking: turns texts into engine requests, and runs them in batches.

#include <array>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "engine/core/engine.h"

namespace onebit {

// What to do with an input that has more tokens than the model accepts.
enum class Overflow { kRefuse, kCut };

// Thrown for an input that has more tokens than the model accepts, and is not to be cut.
class InputTooLong : public Error {
 public:
  InputTooLong(const std::string& message, size_t count)
      : Error(ErrorCode::kBadInput, message), tokens(count) {}

  size_t tokens;  // the input's length; a lower bound if it was too long to tokenize whole
};

// Makes the requests of an embedding model or a reranker. It is thread-safe. Text is never parsed
// for control tokens: "[SEP]" in an input is ordinary text.
class EncoderInputs {
 public:
  // `model` must outlive this object. `pooling` overrides the model's own, and `context`, if not 0,
  // caps the tokens in one input.
  explicit EncoderInputs(const Model& model, std::optional<Pooling> pooling = {}, int context = 0);

  bool ranks() const { return ranks_; }  // whether it is a reranker, which gives no embeddings
  // Whether it is a language model that ranks by answering "yes" or "no", as Qwen3-Reranker does.
  bool ranks_by_answer() const { return ranks_ && pooling_ == Pooling::kLast; }
  // Unset for a causal model whose file names no pooling.
  std::optional<Pooling> pooling() const { return pooling_; }
  int window() const { return window_; }  // the longest input, including BOS and EOS tokens

  // The text that the model expects before a search query and before a document. Often empty.
  const std::string& query_prefix() const { return query_prefix_; }
  const std::string& document_prefix() const { return document_prefix_; }

  // embedding() and pair() throw kUnsupported for the wrong kind of model, and InputTooLong for an
  // overlong input under Overflow::kRefuse.
  Request embedding(std::string_view text, Overflow overflow = Overflow::kRefuse) const;
  Request embedding(std::vector<Token> tokens,
                    Overflow overflow = Overflow::kRefuse) const;  // adds no BOS or EOS
  // Makes a reranker's request, whose score is Outcome::embedding[0]. Overflow::kCut shortens the
  // longer text first.
  Request pair(std::string_view query, std::string_view document,
               Overflow overflow = Overflow::kRefuse) const;

  void require_embeddings() const;
  void require_ranking() const;

 private:
  // The text of a reranker's prompt before the query, between the two texts, and after the
  // document.
  std::array<std::string, 3> prompt_frame() const;
  size_t count_limit(Overflow overflow) const;
  void check_length(size_t tokens, Overflow overflow) const;

  const Model& model_;
  bool ranks_;
  std::optional<Pooling> pooling_;
  int window_;
  std::string query_prefix_;
  std::string document_prefix_;
};

// Scales a vector to an L2 norm of 1. A zero vector is left as it is.
void normalise(std::span<float> vector);

// Returns `options`, adjusted so that an engine batches many inputs in each step.
PlanOptions encoder_plan(const EncoderInputs& inputs, PlanOptions options = {});

// Runs the requests and returns their embeddings in order. Throws if one fails. After an
// interruption, the unfinished ones are empty.
std::vector<std::vector<float>> encode_all(Engine& engine, std::vector<Request> requests,
                                           const std::function<bool()>& interrupted = {});

}  // namespace onebit
