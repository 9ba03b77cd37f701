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
constexpr size_t kRememberedVerdicts = 1024;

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

// What an embedding says little about: a text's length, and its share of the signs that code is
// made of.
void add_form(const std::string& text, std::vector<float>& features) {
  const auto is_sign = [](char byte) {
    return std::string_view("{}[]<>=;_`$\\|#").find(byte) != std::string_view::npos;
  };
  const auto size = static_cast<float>(text.size() + 1);
  features.push_back(0.25F * std::log(std::clamp(size, 16.0F, 256.0F)));
  features.push_back(
      std::min(10 * static_cast<float>(std::ranges::count_if(text, is_sign)) / size, 0.4F));
}

}  // namespace

Router::Router(const RouterOptions& options, Models& models)
    : options_(options),
      encoder_(models.require(Purpose::kEmbedding, options.encoder, "router.encoder")),
      default_(models.require(Purpose::kText, "", "router")) {
  for (const std::string& name : options.policy)
    policy_.push_back(&models.require(Purpose::kText, name, "router.policy"));
}

// Agents put what they know of their surroundings in turns of their own, before the user's request.
Router::Route Router::choose(const Conversation& conversation, const Responder& client) {
  size_t bytes = 0;
  std::string request;
  for (const Turn& turn : conversation.turns) {
    if (turn.role == Role::kAssistant && bytes > 0) break;
    if (turn.role != Role::kUser) continue;
    bytes += turn.content.bytes();
    request = turn.content.text();
  }
  const Verdict verdict = bytes >= static_cast<size_t>(options_.long_bytes)
                              ? Verdict{kLongDocument}
                              : classify(request, client);
  HostedModel& model = verdict.confidence < options_.threshold ? default_ : *policy_[verdict.label];
  return {model, fmt::format("class={}; confidence={:.2f}; model={}; device={}",
                             kClasses[verdict.label], verdict.confidence,
                             printable(model.service().options.name), model.service().device)};
}

Router::Verdict Router::classify(const std::string& text, const Responder& client) {
  {
    const std::lock_guard lock(remembering_);
    if (const auto found = verdicts_.find(text); found != verdicts_.end()) return found->second;
  }
  const std::vector<float> odds = classifier(client).probabilities(features({text}, client)[0]);
  const auto best = std::ranges::max_element(odds);
  const std::lock_guard lock(remembering_);
  if (verdicts_.size() == kRememberedVerdicts) verdicts_.clear();
  return verdicts_[text] = {static_cast<int>(best - odds.begin()), *best};
}

std::vector<std::vector<float>> Router::features(const std::vector<std::string>& texts,
                                                 const Responder& client) {
  std::vector<std::string> inputs;
  inputs.reserve(texts.size());
  for (const std::string& text : texts)
    inputs.push_back(encoder_.service().encoder->query_prefix() + (text.empty() ? " " : text));
  std::vector<std::vector<float>> rows = embed(encoder_, inputs, client, Overflow::kCut);
  for (size_t i = 0; i < rows.size(); ++i) add_form(texts[i], rows[i]);
  return rows;
}

// It is fitted at the first request, so that it suits whichever encoder was chosen.
const Classifier& Router::classifier(const Responder& client) {
  const std::lock_guard lock(training_);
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
