#pragma once

// From texts to the requests of an embedding model or a reranker, and through an engine.

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "engine/core/engine.h"

namespace onebit {

// What to do with an input that is longer than the model's window.
enum class Overflow { kRefuse, kCut };

// Thrown under Overflow::kRefuse.
class InputTooLong : public Error {
 public:
  InputTooLong(const std::string& message, size_t count)
      : Error(ErrorCode::kBadInput, message), tokens(count) {}

  size_t tokens;  // a lower bound for an input of many windows, which is not tokenized whole
};

// Const and thread-safe. A text is always plain: a control token's spelling in it is not that
// token.
class EncoderInputs {
 public:
  // `model` must outlive it. `pooling` replaces the model's own, and `context`, if not 0, narrows
  // its window.
  explicit EncoderInputs(const Model& model, std::optional<Pooling> pooling = {}, int context = 0);

  bool ranks() const { return ranks_; }  // it has a ranking head, and gives no embeddings
  std::optional<Pooling> pooling() const {
    return pooling_;
  }  // none for a language model that names none
  int window() const { return window_; }  // in tokens, with those that surround a text

  // What the model wants before a query, and before a document that is to be found by one. Often
  // empty.
  const std::string& query_prefix() const { return query_prefix_; }
  const std::string& document_prefix() const { return document_prefix_; }

  // Each throws kUnsupported for the wrong kind of model, and kBadInput for an input that is
  // refused for its length.
  Request embedding(std::string_view text, Overflow overflow = Overflow::kRefuse) const;
  Request embedding(std::vector<Token> tokens,
                    Overflow overflow = Overflow::kRefuse) const;  // taken as they are
  // The score is Outcome::embedding[0]. The longer of the two texts is cut first.
  Request pair(std::string_view query, std::string_view document,
               Overflow overflow = Overflow::kRefuse) const;

  void require_embeddings() const;
  void require_ranking() const;

 private:
  size_t count_limit(Overflow overflow) const;
  void check_length(size_t tokens, Overflow overflow) const;

  const Model& model_;
  bool ranks_;
  std::optional<Pooling> pooling_;
  int window_;
  std::string query_prefix_;
  std::string document_prefix_;
};

// To unit length, unless it is zero.
void normalise(std::span<float> vector);

// The options under which an engine reads many inputs in each step.
PlanOptions encoder_plan(const EncoderInputs& inputs, PlanOptions options = {});

// Each request's Outcome::embedding, in order. Throws if one fails. Those left when it is
// `interrupted` are empty.
std::vector<std::vector<float>> encode_all(Engine& engine, std::vector<Request> requests,
                                           const std::function<bool()>& interrupted = {});

}  // namespace onebit
