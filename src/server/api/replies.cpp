#include "server/api/replies.h"

#include <algorithm>
#include <cmath>
#include <mutex>
#include <random>
#include <set>

#include "base/fail.h"
#include "base/log.h"
#include "server/api/native_completions.h"
#include "server/api/requests.h"

namespace onebit::server {
namespace {

constexpr size_t kMaxWarnings = 64;  // the most warnings in one response
constexpr size_t kRememberedWarnings = 1024;

// Adds the distinct warnings to the response. Each is logged only once, because an agent repeats
// the same request fields on every turn.
void report_warnings(ResponseWriter& writer) {
  static std::mutex mutex;
  static std::set<std::string> logged;
  Warnings distinct;
  for (const std::string& warning : writer.warnings) {
    if (distinct.size() < kMaxWarnings && std::ranges::count(distinct, warning) == 0)
      distinct.push_back(warning);
  }
  if (distinct.empty()) return;
  writer.extra_fields.add("warnings", distinct);
  const std::lock_guard lock(mutex);
  for (const std::string& warning : distinct) {
    if (logged.size() == kRememberedWarnings) logged.clear();
    if (const auto [line, is_new] = logged.insert(printable(warning, 300)); is_new)
      log_warning(*line);
  }
}

// Formats a task's events with a ResponseWriter, and sends them to the client.
class ResponseListener final : public Listener {
 public:
  ResponseListener(std::shared_ptr<ResponseWriter> writer, Workers& workers,
                   std::shared_ptr<Responder> responder, std::shared_ptr<void> queue_ticket)
      : writer_(std::move(writer)),
        workers_(workers),
        responder_(std::move(responder)),
        queue_ticket_(std::move(queue_ticket)) {
    if (!writer_->stream) return;
    responder_->begin_stream(writer_->keepalive());
    write(writer_->begin());
  }

  bool gone() const override { return responder_->gone(); }

  void on_progress(int index, const PrefillProgress& progress) override {
    const double seconds = progress.processed > progress.cached ? progress.seconds : 0;
    Json members = Json::object(
        {{"prompt_progress", Json::object({{"total", progress.total},
                                           {"cache", progress.cached},
                                           {"processed", progress.processed},
                                           {"time_ms", std::llround(seconds * 1000)}})}});
    if (writer_->timings_per_token) {
      const Choice so_far{.outcome = {.prompt_tokens = progress.processed,
                                      .cached_tokens = progress.cached,
                                      .prompt_seconds = seconds}};
      members.add("timings", Totals({&so_far, 1}).timings());
    }
    write(writer_->progress(index, members));
  }

  void on_piece(int index, const Choice& so_far, const Piece& piece) override {
    if (!writer_->stream) return;
    if (writer_->timings_per_token) {
      writer_->live_timings = Json::object({{"timings", Totals({&so_far, 1}).timings()}});
    }
    write(writer_->piece(index, so_far, piece));
    writer_->live_timings = Json::object();
  }

  void on_choice(int index, const Choice& finished) override {
    if (writer_->stream) write(writer_->finish(index, finished));
  }

  void on_done(std::vector<Choice> choices) override {
    queue_ticket_.reset();
    auto send_response = [writer = writer_, responder = responder_, choices = std::move(choices)] {
      const Totals totals(choices, writer->task.choices_per_prompt);
      log_info(fmt::format(
          "prompt: {} tokens ({} cached), {:.1f} tokens/s; answer: {} tokens, {:.1f} tokens/s",
          totals.prompt, totals.cached, totals.prompt_rate(), totals.generated,
          totals.generation_rate()));
      try {
        if (writer->stream) return responder->end(writer->end(choices));
        responder->send(json_response(writer->response_body(choices)));
      } catch (const std::exception& error) {
        responder->send(
            writer->error_reply({500, fmt::format("cannot write the reply: {}", error.what())}));
      }
    };
    workers_.post(std::move(send_response), true);
  }

  void on_error(const ApiError& error) override {
    queue_ticket_.reset();
    if (error.status >= 500 && !gone()) log_error(error.what());
    if (writer_->stream) return responder_->end(writer_->error_event(error));
    responder_->send(writer_->error_reply(error));
  }

 private:
  void write(std::string events) {
    if (!events.empty()) responder_->write(std::move(events));
  }

  const std::shared_ptr<ResponseWriter> writer_;
  Workers& workers_;
  const std::shared_ptr<Responder> responder_;
  std::shared_ptr<void> queue_ticket_;
};

}  // namespace

Totals::Totals(std::span<const Choice> choices, int choices_per_prompt) {
  for (size_t i = 0; i < choices.size(); ++i) {
    const Outcome& outcome = choices[i].outcome;
    const auto tokens = static_cast<int>(outcome.tokens.size());
    generated += tokens;
    reasoning += choices[i].reasoning_tokens;
    drafted += outcome.drafted_tokens;
    accepted += outcome.accepted_tokens;
    intervals += std::max(tokens - 1, 0);
    generation_seconds += outcome.generation_seconds;
    if (i % choices_per_prompt != 0) continue;
    prompt += outcome.prompt_tokens;
    cached += outcome.cached_tokens;
    prompt_seconds += outcome.prompt_seconds;
  }
}

Json Totals::timings() const {
  const auto milliseconds_each = [](double rate) { return rate > 0 ? 1000 / rate : 0; };
  Json json = Json::object({{"cache_n", cached},
                            {"prompt_n", prompt - cached},
                            {"prompt_ms", prompt_seconds * 1000},
                            {"prompt_per_token_ms", milliseconds_each(prompt_rate())},
                            {"prompt_per_second", prompt_rate()},
                            {"predicted_n", generated},
                            {"predicted_ms", generation_seconds * 1000},
                            {"predicted_per_token_ms", milliseconds_each(generation_rate())},
                            {"predicted_per_second", generation_rate()}});
  return drafted > 0 ? json.add("draft_n", drafted).add("draft_n_accepted", accepted) : json;
}

std::string random_id(std::string_view prefix) {
  thread_local std::mt19937_64 random{(uint64_t{std::random_device()()} << 32) +
                                      std::random_device()()};
  return fmt::format("{}{:016x}{:016x}", prefix, random(), random());
}

Json describe_scores(std::span<const TokenScore> scores, const Tokenizer& tokenizer,
                     bool with_ids) {
  const auto describe = [&](Token token, float logprob, bool as_probability) {
    const std::string_view piece = tokenizer.piece(token);
    Json entry = Json::object({{"token", piece},
                               {as_probability ? "prob" : "logprob",
                                as_probability ? std::exp(double{logprob}) : logprob},
                               {"bytes", std::vector<uint8_t>(piece.begin(), piece.end())}});
    if (with_ids) entry.add("id", token);
    return entry;
  };
  Json entries = Json::array();
  for (const TokenScore& scored : scores) {
    Json top = Json::array();
    for (const auto [other, logprob] : scored.top)
      top.push(describe(other, logprob, scored.after_sampling));
    entries.push(describe(scored.token, scored.logprob, scored.after_sampling)
                     .add(scored.after_sampling ? "top_probs" : "top_logprobs", top));
  }
  return entries;
}

OpenAiWriter::OpenAiWriter(const Field& body, const Service& chosen, const char* id_prefix,
                           const char* object, const char* chunk_object)
    : ResponseWriter(chosen) {
  read_generation(body, *this);
  read_n_probs(body["n_probs"], body, task);
  verbose_ = body["verbose"].boolean().value_or(task.generation.verbose);
  include_usage_ = body["stream_options"]["include_usage"].boolean().value_or(false);
  envelope_ = Json::object({{"id", random_id(id_prefix)},
                            {"object", stream ? chunk_object : object},
                            {"created", std::time(nullptr)},
                            {"model", service.options.name},
                            {"system_fingerprint", "onebit-" ONEBIT_VERSION}});
}

Json OpenAiWriter::usage_fields(std::span<const Choice> choices) const {
  const Totals totals(choices, task.choices_per_prompt);
  Json usage =
      Json::object({{"prompt_tokens", totals.prompt},
                    {"completion_tokens", totals.generated},
                    {"total_tokens", totals.prompt + totals.generated},
                    {"prompt_tokens_details", Json::object({{"cached_tokens", totals.cached}})}});
  if (totals.reasoning > 0)
    usage.add("completion_tokens_details", Json::object({{"reasoning_tokens", totals.reasoning}}));
  Json members = Json::object({{"usage", usage}, {"timings", totals.timings()}});
  if (verbose_) members.add("__verbose", describe_native_choice(*this, 0, choices[0]));
  return members;
}

Json OpenAiWriter::response_body(std::span<const Choice> choices) {
  Json entries = Json::array();
  for (size_t i = 0; i < choices.size(); ++i)
    entries.push(complete_choice(static_cast<int>(i), choices[i]));
  return Json(envelope_)
      .add_all(usage_fields(choices))
      .add("choices", entries)
      .add_all(take_extra_fields());
}

std::string OpenAiWriter::progress(int index, const Json& members) {
  return chunk(empty_choice(index), members);
}

Json OpenAiWriter::empty_choice(int index) const {
  return Json::object({{"index", index}, {"delta", Json::object()}, {"finish_reason", Json()}});
}

std::string OpenAiWriter::piece(int index, const Choice& so_far, const Piece& piece) {
  // As in llama-server, the event that opens a choice has no timings.
  Json timings = std::exchange(live_timings, Json::object());
  const std::string opening = open(index, so_far);
  live_timings = std::move(timings);
  return opening + piece_event(index, so_far, piece);
}

// The last choice's final chunk is held back until end(), which adds the usage to it, unless
// `stream_options.include_usage` asked for a separate usage chunk.
std::string OpenAiWriter::finish(int index, const Choice& choice) {
  std::string events = open(index, choice);
  last_choice_ = finish_choice(index, choice);
  return ++finished_ < task.choices() ? events + chunk(last_choice_) : events;
}

std::string OpenAiWriter::end(std::span<const Choice> choices) {
  std::string events = chunk(last_choice_, include_usage_ ? Json::object() : usage_fields(choices));
  if (include_usage_) events += chunk(std::nullopt, usage_fields(choices));
  return events + "data: [DONE]\n\n";
}

const char* OpenAiWriter::finish_reason(const Choice& choice) {
  return choice.outcome.reason == FinishReason::kStop ? "stop" : "length";
}

std::string OpenAiWriter::chunk(const std::optional<Json>& choice, const Json& members) {
  Json json = envelope_;
  json.add("choices", choice ? Json::array({*choice}) : Json::array())
      .add_all(members)
      .add_all(live_timings)
      .add_all(take_extra_fields());
  return sse_data(json);
}

std::string OpenAiWriter::open(int index, const Choice& so_far) {
  opened_.resize(task.choices());
  return std::exchange(opened_[index], 1) == 0 ? first_event(index, so_far) : "";
}

std::shared_ptr<Listener> open_reply(std::shared_ptr<ResponseWriter> writer, const Field& body,
                                     Workers& workers, std::shared_ptr<Responder> responder,
                                     std::shared_ptr<void> queue_ticket) {
  warn_of_unread(body, writer->warnings);
  report_warnings(*writer);
  return std::make_shared<ResponseListener>(std::move(writer), workers, std::move(responder),
                                            std::move(queue_ticket));
}

}  // namespace onebit::server
