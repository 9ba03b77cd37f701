#include "server/metrics.h"

#include <fmt/core.h>

namespace onebit::server {

std::string metrics_text(const Statistics& statistics, const Limits& limits, int open_requests, int64_t rejected) {
  std::string text;
  const auto add = [&](std::string_view name, double value, const char* help) {
    text += fmt::format("# HELP {0} {1}\n# TYPE {0} {2}\n{0} {3}\n", name, help,
                        name.ends_with("_total") ? "counter" : "gauge", value);
  };
  const auto rate = [](double tokens, double seconds) { return seconds > 0 ? tokens / seconds : 0; };
  const Statistics& now = statistics;
  add("llamacpp:prompt_tokens_total", now.prompt_tokens, "Prompt tokens computed.");
  add("llamacpp:prompt_seconds_total", now.prompt_seconds, "Time spent on prompts, summed over sequences.");
  add("llamacpp:tokens_predicted_total", now.generated_tokens, "Tokens generated.");
  add("llamacpp:tokens_predicted_seconds_total", now.generation_seconds,
      "Time spent generating, summed over sequences.");
  add("llamacpp:prompt_tokens_seconds", rate(now.prompt_tokens, now.prompt_seconds), "Mean prompt tokens a second.");
  add("llamacpp:predicted_tokens_seconds", rate(now.timed_tokens, now.generation_seconds),
      "Mean tokens a second of one sequence.");
  add("llamacpp:n_decode_total", now.steps, "Steps of the engine.");
  add("llamacpp:requests_processing", now.running, "Sequences in the batch.");
  add("llamacpp:requests_deferred", now.waiting, "Sequences waiting for a place or for pages.");
  add("onebit:prompt_tokens_cached_total", now.cached_tokens, "Prompt tokens found in the cache.");
  add("onebit:requests_open", open_requests, "Requests admitted and not yet ended.");
  add("onebit:requests_finished_total", now.finished, "Requests that ran to their end.");
  add("onebit:requests_cancelled_total", now.cancelled, "Requests whose client left.");
  add("onebit:requests_failed_total", now.failed, "Requests that failed in the engine.");
  add("onebit:requests_rejected_total", rejected, "Requests turned away by a full queue.");
  add("onebit:preemptions_total", now.preemptions, "Times that a sequence gave its pages up to older ones.");
  add("onebit:pages", limits.pages, "Pages in the cache.");
  add("onebit:pages_in_use", now.pages_in_use, "Pages that sequences hold.");
  add("onebit:pages_cached", now.pages_cached, "Pages that nobody holds, kept for a later prompt.");
  return text;
}

}  // namespace onebit::server
