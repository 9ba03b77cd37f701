#include "server/api/metrics.h"

#include <fmt/core.h>

#include "server/http/json.h"

namespace onebit::server {
namespace {

struct Metric {
  std::string_view name;
  double value;
  const char* help;
};

std::vector<Metric> measure(const Statistics& now, const Limits& limits) {
  std::vector<Metric> metrics;
  const auto add = [&](std::string_view name, double value, const char* help) {
    metrics.push_back({name, value, help});
  };
  const auto rate = [](double tokens, double seconds) {
    return seconds > 0 ? tokens / seconds : 0;
  };
  add("llamacpp:prompt_tokens_total", now.prompt_tokens, "Prompt tokens computed.");
  add("llamacpp:prompt_seconds_total", now.prompt_seconds,
      "Time spent on prefill, summed over sequences.");
  add("llamacpp:tokens_predicted_total", now.generated_tokens, "Tokens generated.");
  add("llamacpp:tokens_predicted_seconds_total", now.generation_seconds,
      "Time spent generating, summed over sequences.");
  add("llamacpp:prompt_tokens_seconds", rate(now.prompt_tokens, now.prompt_seconds),
      "Mean prompt tokens a second.");
  add("llamacpp:predicted_tokens_seconds", rate(now.timed_tokens, now.generation_seconds),
      "Mean tokens a second of one sequence.");
  add("llamacpp:n_decode_total", now.steps, "Engine steps (batched forward passes).");
  add("llamacpp:requests_processing", now.running, "Sequences in the batch.");
  add("llamacpp:requests_deferred", now.waiting,
      "Sequences waiting for a batch slot or for KV cache pages.");
  add("llamacpp:prompt_tokens_cached_total", now.cached_tokens,
      "Prompt tokens found in the cache.");
  add("llamacpp:n_tokens_max", now.longest_sequence, "Tokens in the longest finished sequence.");
  add("llamacpp:n_busy_slots_per_decode", rate(now.sequence_steps, now.steps),
      "Mean sequences in a step.");
  add("onebit:image_tiles_total", now.encoded_tiles,
      "Tiles of images that the vision tower encoded.");
  add("llamacpp:spec_decode_num_drafts_total", now.draft_steps, "Drafts verified.");
  add("llamacpp:spec_decode_num_draft_tokens_total", now.drafted_tokens, "Draft tokens verified.");
  add("llamacpp:spec_decode_num_accepted_tokens_total", now.accepted_tokens,
      "Draft tokens accepted.");
  add("onebit:prompt_tokens_cached_total", now.cached_tokens, "Prompt tokens found in the cache.");
  add("onebit:requests_finished_total", now.finished, "Requests completed.");
  add("onebit:requests_cancelled_total", now.cancelled, "Requests whose client disconnected.");
  add("onebit:requests_failed_total", now.failed, "Requests that failed in the engine.");
  add("onebit:preemptions_total", now.preemptions, "Sequences preempted to free KV cache pages.");
  add("onebit:pages", limits.pages, "Pages in the KV cache.");
  add("onebit:pages_in_use", now.pages_in_use, "KV cache pages held by sequences.");
  add("onebit:pages_cached", now.pages_cached, "Free KV cache pages kept for prefix reuse.");
  const StreamCounts& experts = now.experts;
  add("onebit:expert_cache_hits_total", experts.hits,
      "Streamed experts that were in memory when needed.");
  add("onebit:expert_cache_misses_total", experts.misses, "Streamed experts that had to be read.");
  add("onebit:expert_cache_hit_rate", rate(experts.hits, experts.hits + experts.misses),
      "Expert cache hits as a share of all lookups.");
  add("onebit:expert_bytes_read_total", experts.bytes_read,
      "Bytes of streamed experts read from the disk.");
  add("onebit:model_loaded", now.loaded ? 1 : 0, "Whether the model is in memory.");
  add("onebit:model_loads_total", now.loads, "Times that the model was loaded.");
  return metrics;
}

std::string heading(const Metric& metric) {
  // llama-server declares n_tokens_max a counter, since it never falls.
  const bool is_counter = metric.name.ends_with("_total") || metric.name.ends_with("n_tokens_max");
  return fmt::format("# HELP {0} {1}\n# TYPE {0} {2}\n", metric.name, metric.help,
                     is_counter ? "counter" : "gauge");
}

}  // namespace

std::string metrics_text(Models& models, int open_requests, int64_t rejected) {
  std::vector<std::string> families;
  for (const ModelLease& model : models.open_models()) {
    const HostedModel& hosted = *model;
    const std::string label =
        models.all().size() != 1
            ? fmt::format("{{model={}}}", Json(hosted.service().options.name).text())
            : "";
    const std::vector<Metric> metrics =
        measure(hosted.runner.statistics(), hosted.service().limits);
    for (size_t i = 0; i < metrics.size(); ++i) {
      if (i == families.size()) families.push_back(heading(metrics[i]));
      families[i] += fmt::format("{}{} {}\n", metrics[i].name, label, metrics[i].value);
    }
  }
  std::string text;
  for (const std::string& family : families) text += family;
  for (const Metric& metric :
       {Metric{"onebit:requests_open", static_cast<double>(open_requests),
               "Requests admitted and not yet ended."},
        Metric{"onebit:requests_rejected_total", static_cast<double>(rejected),
               "Requests rejected because the queue was full."}}) {
    text += fmt::format("{}{} {}\n", heading(metric), metric.name, metric.value);
  }
  return text;
}

}  // namespace onebit::server
