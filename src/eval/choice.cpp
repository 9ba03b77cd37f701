#include "eval/choice.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "base/fail.h"
#include "tokenizer/utf8.h"

namespace onebit::eval {

int EncodedQuestion::length() const {
  size_t longest = 0;
  for (const std::vector<Token>& choice : choices) longest = std::max(longest, choice.size());
  return static_cast<int>(context.size() + longest);
}

// White space at the end of the context is scored as part of each choice.
EncodedQuestion encode_question(const Tokenizer& tokenizer, const Question& question, bool add_bos,
                                int max_tokens) {
  const bool has_bos = add_bos && tokenizer.adds_bos();
  const auto room = static_cast<size_t>(max_tokens - (has_bos ? 1 : 0));
  const auto encode = [&](std::string_view text) {
    std::vector<Token> encoded = tokenizer.encode(text, {.max_tokens = room});
    if (encoded.size() <= room) return encoded;
    fail(ErrorCode::kBadInput, "line {}: the question takes more than the context of {} tokens",
         question.line, max_tokens);
  };
  const std::string& context = question.context;
  EncodedQuestion tokens{encode(context.substr(0, context.find_last_not_of(" \t\n") + 1))};
  for (const std::string& choice : question.choices) {
    const std::vector<Token> whole = encode(fmt::format("{} {}", context, choice));
    if (tokens.context.empty() || whole.size() <= tokens.context.size()) {
      fail(ErrorCode::kBadInput, "line {}: the question, or a choice, has no tokens of its own",
           question.line);
    }
    tokens.choices.emplace_back(whole.begin() + std::ssize(tokens.context), whole.end());
  }
  if (has_bos) tokens.context.insert(tokens.context.begin(), *tokenizer.bos());
  return tokens;
}

// Choices that differ only in their last token, as single letters do, share one forward pass.
Answer answer(Engine& engine, const Question& question, const EncodedQuestion& tokens) {
  std::map<std::vector<Token>, std::vector<size_t>> passes;
  for (size_t i = 0; i < tokens.choices.size(); ++i)
    passes[{tokens.choices[i].begin(), tokens.choices[i].end() - 1}].push_back(i);
  Answer result{std::vector<double>(tokens.choices.size())};
  const int first = static_cast<int>(tokens.context.size()) - 1;
  for (const auto& pass : passes) {
    Request request{.prompt = tokens.context, .max_tokens = 0, .first_logits = first};
    request.prompt.insert(request.prompt.end(), pass.first.begin(), pass.first.end());
    request.on_prompt_logits = [&](int position, std::span<const float> logits) {
      const double total = log_sum_exp(logits);
      for (const size_t i : pass.second)
        result.log_likelihoods[i] += logits[tokens.choices[i][position - first]] - total;
    };
    engine.run(std::move(request));
  }
  std::vector<double> normalised = result.log_likelihoods;
  for (size_t i = 0; i < normalised.size(); ++i) {
    normalised[i] /= static_cast<double>(count_chars(question.choices[i]));
  }
  result.chosen = static_cast<int>(std::ranges::max_element(result.log_likelihoods) -
                                   result.log_likelihoods.begin());
  result.chosen_normalised =
      static_cast<int>(std::ranges::max_element(normalised) - normalised.begin());
  return result;
}

Accuracy accuracy(int64_t right, int64_t total) {
  constexpr double kZ = 1.959964;
  const auto count = static_cast<double>(total);
  const double share = static_cast<double>(right) / count;
  const double shrink = 1 + kZ * kZ / count;
  const double centre = (share + kZ * kZ / (2 * count)) / shrink;
  const double reach =
      kZ * std::sqrt(share * (1 - share) / count + kZ * kZ / (4 * count * count)) / shrink;
  return {share, std::max(centre - reach, 0.0), std::min(centre + reach, 1.0)};
}

}  // namespace onebit::eval
