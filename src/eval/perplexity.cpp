#include "eval/perplexity.h"

#include <algorithm>
#include <cmath>
#include <deque>

#include "base/fail.h"

namespace onebit::eval {
namespace {

Estimate mean_of(const std::vector<double>& values) {
  const auto count = static_cast<double>(values.size());
  double mean = 0;
  double squares = 0;
  for (const double value : values) mean += value / count;
  for (const double value : values) squares += (value - mean) * (value - mean);
  return {mean, count > 1 ? std::sqrt(squares / (count - 1) / count) : 0};
}

Estimate perplexity_of(const std::vector<double>& losses) {
  const Estimate loss = mean_of(losses);
  return {std::exp(loss.value), std::exp(loss.value) * loss.error};
}

// The quantile of `sorted` at `share`, interpolated between the two nearest ranks.
double quantile(const std::vector<double>& sorted, double share) {
  const double rank = share * static_cast<double>(sorted.size() - 1);
  const auto below = static_cast<size_t>(rank);
  return std::lerp(sorted[below], sorted[std::min(below + 1, sorted.size() - 1)],
                   rank - static_cast<double>(below));
}

// A prefill that gives the logits of the window's second half. The last token is only a target, so
// it is left out of the prompt.
Request request_for(const std::vector<Token>& window) {
  return {.prompt = {window.begin(), window.end() - 1},
          .max_tokens = 0,
          .reuse_prefix = false,
          .first_logits = static_cast<int>(window.size() / 2)};
}

// Yields one window's logits row by row, and steps the engine only when it needs more.
class LogitStream {
 public:
  LogitStream(Engine& engine, const std::vector<Token>& window) : engine_(engine) {
    Request request = request_for(window);
    request.on_prompt_logits = [this](int, std::span<const float> row) {
      rows_.emplace_back(row.begin(), row.end());
    };
    request.on_finish = [this](const Outcome& outcome) { error_ = outcome.error; };
    id_ = engine.submit(std::move(request));
  }
  LogitStream(const LogitStream&) = delete;
  LogitStream& operator=(const LogitStream&) = delete;
  ~LogitStream() { engine_.cancel(id_); }

  std::vector<float> next() {
    while (rows_.empty() && engine_.busy()) engine_.step();
    if (rows_.empty()) throw Error(ErrorCode::kBadInput, error_);
    std::vector<float> row = std::move(rows_.front());
    rows_.pop_front();
    return row;
  }

 private:
  Engine& engine_;
  Engine::RequestId id_ = 0;
  std::deque<std::vector<float>> rows_;
  std::string error_;
};

}  // namespace

Windows cut_windows(const Tokenizer& tokenizer, std::string_view text, int length,
                    int max_windows) {
  if (length < 4)
    fail(ErrorCode::kUsage, "a window of {} tokens is too short; the minimum is 4", length);
  if (text.ends_with('\n')) text.remove_suffix(1);
  const uint64_t wanted = max_windows > 0 ? uint64_t{1} * max_windows * length : kNoTokenLimit;
  const std::vector<Token> tokens = tokenizer.encode(text, {.add_bos = true, .max_tokens = wanted});
  Windows windows;
  for (auto at = tokens.begin();
       tokens.end() - at >= length && (max_windows <= 0 || std::ssize(windows) < max_windows);
       at += length) {
    windows.emplace_back(at, at + length);
    if (tokenizer.adds_bos()) windows.back().front() = *tokenizer.bos();
  }
  if (windows.empty()) {
    fail(ErrorCode::kBadInput,
         "the text has {} tokens, and one window takes {}; give more text, or a smaller -c",
         tokens.size(), length);
  }
  return windows;
}

Perplexity perplexity(Engine& engine, const Windows& windows, const OnProgress& progress) {
  std::vector<double> losses;
  progress(0, windows.size());
  for (size_t i = 0; i < windows.size(); ++i) {
    Request request = request_for(windows[i]);
    request.on_prompt_logits = [&](int position, std::span<const float> logits) {
      losses.push_back(log_sum_exp(logits) - logits[windows[i][position + 1]]);
    };
    engine.run(std::move(request));
    progress(i + 1, windows.size());
  }
  return {perplexity_of(losses), std::ssize(losses)};
}

Divergence divergence(Engine& model, Engine& reference, const Windows& windows,
                      const OnProgress& progress) {
  std::vector<double> divergences;
  std::vector<double> agreements;
  std::vector<double> losses;
  std::vector<double> reference_losses;
  progress(0, windows.size());
  for (size_t i = 0; i < windows.size(); ++i) {
    const std::vector<Token>& window = windows[i];
    LogitStream ours(model, window);
    LogitStream theirs(reference, window);
    for (size_t target = window.size() / 2 + 1; target < window.size(); ++target) {
      const std::vector<float> q = ours.next();
      const std::vector<float> p = theirs.next();
      const double q_total = log_sum_exp(q);
      const double p_total = log_sum_exp(p);
      double sum = 0;
      for (size_t token = 0; token < p.size(); ++token) {
        const double log_p = p[token] - p_total;
        sum += std::exp(log_p) * (log_p - (q[token] - q_total));
      }
      divergences.push_back(std::max(sum, 0.0));
      agreements.push_back(argmax(p) == argmax(q) ? 1 : 0);
      losses.push_back(q_total - q[window[target]]);
      reference_losses.push_back(p_total - p[window[target]]);
    }
    progress(i + 1, windows.size());
  }
  std::ranges::sort(divergences);
  return {mean_of(divergences),
          quantile(divergences, 0.5),
          quantile(divergences, 0.99),
          divergences.back(),
          mean_of(agreements),
          perplexity_of(losses),
          perplexity_of(reference_losses),
          std::ssize(losses)};
}

}  // namespace onebit::eval
