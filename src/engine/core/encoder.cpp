#include "engine/core/encoder.h"

#include <algorithm>
#include <cmath>

#include "base/fail.h"

namespace onebit {
namespace {

// Reads GGUF's pooling_type, in which 0 is none and 4 is ranking. An encoder defaults to the mean.
std::optional<Pooling> own_pooling(const Model& model) {
  switch (model.file.metadata.integer(model.graph.architecture + ".pooling_type").value_or(0)) {
    case 1: return Pooling::kMean;
    case 2: return Pooling::kFirst;
    case 3: return Pooling::kLast;
    default: return is_causal(model.graph.program) ? std::nullopt : std::optional(Pooling::kMean);
  }
}

}  // namespace

EncoderInputs::EncoderInputs(const Model& model, std::optional<Pooling> pooling, int context)
    : model_(model),
      ranks_(model.graph.output_width == 1),
      pooling_(pooling ? pooling : own_pooling(model)) {
  if (ranks_) pooling_ = is_causal(model.graph.program) ? Pooling::kLast : Pooling::kFirst;
  const Metadata& metadata = model.file.metadata;
  const std::string own = model.graph.architecture + ".onebit.";
  const int trained = model.graph.trained_context;
  window_ = static_cast<int>(
      std::clamp<int64_t>(metadata.integer(own + "window").value_or(trained), 1, trained));
  if (context > 0) window_ = std::min(window_, context);
  query_prefix_ = metadata.string(own + "query_prefix").value_or("");
  document_prefix_ = metadata.string(own + "document_prefix").value_or("");
}

void EncoderInputs::require_embeddings() const {
  if (ranks_)
    fail(ErrorCode::kUnsupported,
         "the model is a reranker: it scores pairs of texts and gives no embeddings");
  if (!pooling_)
    fail(ErrorCode::kUnsupported,
         "the model is no embedding model: it names no way to pool its tokens");
}

void EncoderInputs::require_ranking() const {
  if (!ranks_)
    fail(ErrorCode::kUnsupported,
         "the model has no ranking head, so it cannot rerank; use a cross-encoder");
  if (ranks_by_answer()) {
    prompt_frame();
  } else if (!model_.tokenizer.bos() || !model_.tokenizer.eos()) {
    fail(ErrorCode::kBadInput,
         "the reranker's tokenizer names no tokens to put around a pair of texts");
  }
}

std::array<std::string, 3> EncoderInputs::prompt_frame() const {
  constexpr const char* kKey = "tokenizer.chat_template.rerank";
  constexpr std::string_view kQuery = "{query}";
  constexpr std::string_view kDocument = "{document}";
  const std::string text = model_.file.metadata.string(kKey).value_or("");
  const size_t query = text.find(kQuery);
  const size_t document = text.find(kDocument, query);
  if (document == std::string::npos) {
    fail(ErrorCode::kBadInput, "the reranker's metadata {} must be a prompt with {} and then {}",
         kKey, kQuery, kDocument);
  }
  const size_t between = query + kQuery.size();
  return {text.substr(0, query), text.substr(between, document - between),
          text.substr(document + kDocument.size())};
}

// The number of tokens at which tokenizing an input stops. Under kRefuse it lies well past the
// longest allowed input, so that the refusal can usually state the exact length.
size_t EncoderInputs::count_limit(Overflow overflow) const {
  constexpr size_t kCountedPastWindow = 65'536;
  return window_ + (overflow == Overflow::kCut ? 0 : kCountedPastWindow);
}

void EncoderInputs::check_length(size_t tokens, Overflow overflow) const {
  constexpr int kMinToCut = 8;  // a smaller window has no room for text beside BOS and EOS
  if (tokens <= static_cast<size_t>(window_) ||
      (overflow == Overflow::kCut && window_ >= kMinToCut))
    return;
  throw InputTooLong(
      fmt::format("the input ({}{} tokens) exceeds the model's window ({} tokens)",
                  tokens > count_limit(overflow) ? "at least " : "", tokens, window_),
      tokens);
}

Request EncoderInputs::embedding(std::string_view text, Overflow overflow) const {
  const Tokenizer& tokenizer = model_.tokenizer;
  const size_t limit = count_limit(overflow);
  std::vector<Token> tokens = tokenizer.encode(text, {.add_bos = true, .max_tokens = limit});
  if (tokens.size() > limit) {
    // Tokenizing stopped early, before the EOS that some tokenizers append.
    const std::vector<Token> frame = tokenizer.encode("", {.add_bos = true});
    if (frame.size() > (tokenizer.adds_bos() ? 1U : 0U)) tokens.back() = frame.back();
  }
  return embedding(std::move(tokens), overflow);
}

Request EncoderInputs::embedding(std::vector<Token> tokens, Overflow overflow) const {
  require_embeddings();
  check_length(tokens.size(), overflow);
  if (std::ssize(tokens) > window_) {
    if (tokens.back() == model_.tokenizer.eos()) tokens[window_ - 1] = tokens.back();
    tokens.resize(window_);
  }
  return {.prompt = std::move(tokens), .pooling = pooling_};
}

Request EncoderInputs::pair(std::string_view query, std::string_view document,
                            Overflow overflow) const {
  require_ranking();
  const Tokenizer& tokenizer = model_.tokenizer;
  // The tokens before the query, between the two texts, and after the document.
  std::array<std::vector<Token>, 3> frame;
  if (ranks_by_answer()) {
    // A prompt that fits is tokenized whole, since a token may span the edge of a text.
    const std::array<std::string, 3> parts = prompt_frame();
    const std::string head = parts[0] + std::string(query) + parts[1];
    const TextRange texts[] = {{parts[0].size(), parts[0].size() + query.size()},
                               {head.size(), head.size() + document.size()}};
    std::vector<Token> whole = tokenizer.encode_prompt(head + std::string(document) + parts[2],
                                                       texts, false, count_limit(overflow));
    check_length(whole.size(), overflow);
    if (std::ssize(whole) <= window_) return {.prompt = std::move(whole), .pooling = pooling_};
    for (size_t i = 0; i < frame.size(); ++i)
      frame[i] = tokenizer.encode(parts[i], {.parse_special = true});
  } else {
    frame[0] = {*tokenizer.bos()};
    frame[1].assign(tokenizer.pair_separators(), *tokenizer.eos());
    frame[2] = {*tokenizer.eos()};
  }
  const size_t frame_size = frame[0].size() + frame[1].size() + frame[2].size();

  // Which text has more tokens decides where the cut falls, so both are counted past the window.
  const EncodeOptions bounded{.max_tokens = count_limit(Overflow::kRefuse)};
  std::vector<Token> first = tokenizer.encode(query, bounded);
  std::vector<Token> second = tokenizer.encode(document, bounded);
  const bool can_cut = frame_size < static_cast<size_t>(window_);
  check_length(first.size() + second.size() + frame_size, can_cut ? overflow : Overflow::kRefuse);
  if (const size_t room = window_ - frame_size; first.size() + second.size() > room) {
    // If neither text was tokenized to its end, their sizes in bytes decide which is longer.
    const bool both_stopped = std::min(first.size(), second.size()) > bounded.max_tokens;
    const bool query_is_shorter =
        both_stopped ? query.size() <= document.size() : first.size() <= second.size();
    std::vector<Token>& shorter = query_is_shorter ? first : second;
    std::vector<Token>& longer = query_is_shorter ? second : first;
    shorter.resize(std::min(shorter.size(), room / 2));
    longer.resize(room - shorter.size());
  }
  Request request{.prompt = std::move(frame[0]), .pooling = pooling_};
  std::vector<Token>& tokens = request.prompt;
  tokens.insert(tokens.end(), first.begin(), first.end());
  tokens.insert(tokens.end(), frame[1].begin(), frame[1].end());
  // RoBERTa, with two separators, has no segments.
  if (!ranks_by_answer() && frame[1].size() == 1)
    request.second_segment = static_cast<int>(tokens.size());
  tokens.insert(tokens.end(), second.begin(), second.end());
  tokens.insert(tokens.end(), frame[2].begin(), frame[2].end());
  return request;
}

void normalise(std::span<float> vector) {
  double sum = 0;
  for (const float value : vector) sum += double{value} * value;
  if (sum == 0) return;
  for (float& value : vector) value = static_cast<float>(value / std::sqrt(sum));
}

PlanOptions encoder_plan(const EncoderInputs& inputs, PlanOptions options) {
  constexpr int kInputs = 64;
  options.context = inputs.window();
  options.sequences = kInputs;
  options.cache_tokens = std::max(inputs.window(), 2 * kInputs * kPageTokens);
  return options;
}

std::vector<std::vector<float>> encode_all(Engine& engine, std::vector<Request> requests,
                                           const std::function<bool()>& interrupted) {
  std::vector<std::vector<float>> results(requests.size());
  std::vector<Engine::RequestId> ids;
  std::string error;
  try {
    for (size_t i = 0; i < requests.size(); ++i) {
      requests[i].on_finish = [&, i](Outcome outcome) {
        if (outcome.reason == FinishReason::kFailed) error = outcome.error;
        results[i] = std::move(outcome.embedding);
      };
      ids.push_back(engine.submit(std::move(requests[i])));
    }
    while (engine.busy() && !(interrupted && interrupted())) engine.step();
    for (const Engine::RequestId id : ids) engine.cancel(id);
  } catch (...) {
    for (const Engine::RequestId id : ids) engine.cancel(id);
    throw;
  }
  if (!error.empty()) throw Error(ErrorCode::kBadInput, error);
  return results;
}

}  // namespace onebit
