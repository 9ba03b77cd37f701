#include "eval/needle.h"

#include <algorithm>
#include <random>

#include "base/fail.h"
#include "tokenizer/text_stream.h"
#include "tokenizer/utf8.h"

namespace onebit::eval {
namespace {

std::string made_up_sentences(std::mt19937_64& random) {
  constexpr std::string_view kWho[] = {"The baker",         "A ferryman",      "Her neighbour",
                                       "The young teacher", "An old gardener", "The night porter",
                                       "A tired traveller"};
  constexpr std::string_view kDid[] = {"mended", "painted",  "carried", "looked for",
                                       "forgot", "borrowed", "sold"};
  constexpr std::string_view kWhat[] = {"a wooden chair", "the blue kettle",   "some heavy baskets",
                                        "a long ladder",  "the kitchen clock", "a winter coat"};
  constexpr std::string_view kWhen[] = {"before sunrise", "near the market", "on a rainy evening",
                                        "behind the mill", "after the harvest"};
  const auto pick = [&](std::span<const std::string_view> words) {
    return words[random() % words.size()];
  };
  std::string text;
  for (int sentence = 0; sentence < 2000; ++sentence) {
    for (const std::string_view part : {pick(kWho), pick(kDid), pick(kWhat), pick(kWhen)})
      text.append(part).append(" ");
    text.insert(text.size() - 1, ".");
  }
  return text;
}

// The user's message: `text` with the fact inserted at `depth` percent, moved back to the start of
// a sentence, and then the question.
std::string message_with(std::string text, int depth, const std::string& secret) {
  size_t at = text.size() * depth / 100;
  if (depth > 0 && depth < 100) {
    constexpr size_t kLongestSentence = 400;
    const size_t sentence = text.rfind(". ", at);
    if (sentence != std::string::npos && at - sentence < kLongestSentence) at = sentence + 1;
    at = truncate_utf8(text, at).size();
  }
  text.insert(at, fmt::format(" The secret number of the lighthouse is {}. ", secret));
  return text + "\n\nWhat is the secret number of the lighthouse? Answer with the number.";
}

// The trial's prompt, with as many filler tokens as fit its length. The count is found by trial,
// since text may tokenize differently once the fact is inserted.
std::vector<Token> prompt_for(const NeedleTrial& trial, const Tokenizer& tokenizer,
                              const std::vector<Token>& filler, const NeedleOptions& options) {
  const auto prompt_with = [&](int count) {
    std::string text;
    for (int i = 0; i < count; ++i) text += tokenizer.piece(filler[i % filler.size()]);
    return options.make_prompt(message_with(valid_utf8(text), trial.depth, trial.secret));
  };
  std::vector<Token> prompt = prompt_with(0);
  if (std::ssize(prompt) >= trial.length) {
    fail(ErrorCode::kUsage, "a length of {} is too short: the fact and the question take {} tokens",
         trial.length, prompt.size());
  }
  int count = trial.length - static_cast<int>(prompt.size());
  while (std::ssize(prompt = prompt_with(count)) > trial.length)
    count -= static_cast<int>(prompt.size()) - trial.length;
  return prompt;
}

}  // namespace

std::vector<NeedleTrial> find_needles(Engine& engine, const Tokenizer& tokenizer,
                                      const NeedleOptions& options, const OnProgress& progress) {
  std::mt19937_64 random(options.seed);
  const auto longest = static_cast<size_t>(std::ranges::max(options.lengths));
  const std::vector<Token> filler =
      tokenizer.encode(options.haystack.empty() ? made_up_sentences(random) : options.haystack,
                       {.max_tokens = longest});
  if (filler.empty()) fail(ErrorCode::kBadInput, "the text has no tokens");
  std::vector<NeedleTrial> trials;
  uint64_t total = 0;
  for (const int length : options.lengths) {
    for (const int depth : options.depths) {
      for (int i = 0; i < options.trials; ++i)
        trials.push_back({length, depth, 0, std::to_string(100'000 + random() % 900'000)});
      total += uint64_t{1} * length * options.trials;
    }
  }
  SamplingOptions greedy = options.sampling;
  greedy.temperature = 0;
  uint64_t done = 0;
  progress(done, total);
  for (NeedleTrial& trial : trials) {
    const Outcome outcome = engine.run({.prompt = prompt_for(trial, tokenizer, filler, options),
                                        .max_tokens = NeedleOptions::kAnswerTokens,
                                        .sampling = greedy});
    trial.prompt_tokens = outcome.prompt_tokens;
    trial.reply = outcome.text;
    std::string plain = outcome.text;
    std::erase(plain, ',');  // the model may write 123,456
    trial.found = plain.find(trial.secret) != std::string::npos;
    progress(done += trial.length, total);
  }
  return trials;
}

}  // namespace onebit::eval
