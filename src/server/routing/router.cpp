#include "server/routing/router.h"

#include <algorithm>
#include <cmath>
#include <sstream>

#include "base/fail.h"
#include "base/log.h"
#include "server/routing/route_context.h"

namespace onebit::server {
namespace {

constexpr int kLongDocument = kClasses.size() - 1;
constexpr size_t kMaxCachedPredictions = 1024;

constexpr std::string_view kExamples =
#include "router_examples.inc"
    ;

// Each line of router_examples.txt is a class, a space and a request, in which \n is a line break.
std::vector<Example> built_in_examples() {
  std::vector<Example> examples;
  std::istringstream lines{std::string(kExamples)};
  for (std::string name, text; lines >> name && std::getline(lines >> std::ws, text);) {
    if (name == "#") continue;
    for (size_t at = 0; (at = text.find("\\n", at)) != std::string::npos;)
      text.replace(at, 2, "\n");
    examples.push_back(
        {static_cast<int>(std::ranges::find(kClasses, name) - kClasses.begin()), text});
  }
  return examples;
}

// Appends two features that an embedding captures poorly: the text's log length, and its share of
// code punctuation.
void add_shape_features(const std::string& text, std::vector<float>& features) {
  const auto is_code_symbol = [](char byte) {
    return std::string_view("{}[]<>=;_`$\\|#").find(byte) != std::string_view::npos;
  };
  const auto size = static_cast<float>(text.size() + 1);
  features.push_back(0.25F * std::log(std::clamp(size, 16.0F, 256.0F)));
  features.push_back(
      std::min(10 * static_cast<float>(std::ranges::count_if(text, is_code_symbol)) / size, 0.4F));
}

}  // namespace

Router::Router(const RouterOptions& options, Models& models)
    : options_(options),
      encoder_(models.require(Purpose::kEmbedding, options.encoder, "router.encoder")),
      default_(models.require(Purpose::kText, "", "router")) {
  for (const std::string& name : options.policy)
    policy_.push_back(&models.require(Purpose::kText, name, "router.policy"));
}

// The last user message before the first answer is classified, because coding agents send their
// environment in user messages that come before the real request.
Router::Route Router::choose(const Conversation& conversation, const CacheScope& scope,
                             const Responder& client) {
  size_t bytes = 0;
  std::string request;
  for (const Turn& turn : conversation.turns) {
    if (turn.role == Role::kAssistant && bytes > 0) break;
    if (turn.role != Role::kUser) continue;
    bytes += turn.content.bytes();
    request = turn.content.text();
  }
  const Prediction prediction = bytes >= static_cast<size_t>(options_.long_bytes)
                                    ? Prediction{kLongDocument}
                                    : classify(request, scope, client);
  HostedModel& model =
      prediction.confidence < options_.threshold ? default_ : *policy_[prediction.label];
  return {model, fmt::format("class={}; confidence={:.2f}; model={}; device={}",
                             kClasses[prediction.label], prediction.confidence,
                             printable(model.service().options.name), model.service().device)};
}

Router::Prediction Router::classify(const std::string& text, const CacheScope& scope,
                                    const Responder& client) {
  const auto key = std::pair(scope, text);
  {
    const std::lock_guard lock(predictions_mutex_);
    if (const auto found = predictions_.find(key); found != predictions_.end())
      return found->second;
  }
  const std::vector<float> scores = classifier(client).probabilities(features({text}, client)[0]);
  const auto best = std::ranges::max_element(scores);
  const std::lock_guard lock(predictions_mutex_);
  if (predictions_.size() == kMaxCachedPredictions) predictions_.clear();
  return predictions_[key] = {static_cast<int>(best - scores.begin()), *best};
}

std::vector<std::vector<float>> Router::features(const std::vector<std::string>& texts,
                                                 const Responder& client) {
  std::vector<std::string> inputs;
  inputs.reserve(texts.size());
  for (const std::string& text : texts)
    inputs.push_back(encoder_.service().encoder->query_prefix() + (text.empty() ? " " : text));
  std::vector<std::vector<float>> rows = embed(encoder_, inputs, client, Overflow::kCut);
  for (size_t i = 0; i < rows.size(); ++i) add_shape_features(texts[i], rows[i]);
  return rows;
}

// Trains the classifier on first use, because its features come from whichever embedding model is
// configured.
const Classifier& Router::classifier(const Responder& client) {
  const std::lock_guard lock(training_mutex_);
  if (classifier_) return *classifier_;
  std::vector<Example> examples = built_in_examples();
  examples.insert(examples.end(), options_.examples.begin(), options_.examples.end());
  std::vector<std::string> texts;
  std::vector<int> labels;
  for (const Example& example : examples) {
    texts.push_back(example.text);
    labels.push_back(example.label);
  }
  return classifier_.emplace(features(texts, client), labels, kLongDocument);
}

}  // namespace onebit::server
