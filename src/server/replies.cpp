#include "server/replies.h"

#include <openssl/evp.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <random>

#include "base/fail.h"
#include "base/log.h"
#include "server/json.h"
#include "text/text_stream.h"

namespace onebit::server {
namespace {

std::string event(const Json& json) { return "data: " + dump(json) + "\n\n"; }

std::string error_event(const ApiError& error) { return "data: " + error_response(error).body + "\n\n"; }

std::string fresh_id(const char* prefix) {
  thread_local std::mt19937_64 random{(uint64_t{std::random_device()()} << 32) + std::random_device()()};
  return fmt::format("{}-{:016x}{:016x}", prefix, random(), random());
}

int characters(std::string_view text) {
  return static_cast<int>(std::ranges::count_if(text, [](char byte) { return (byte & 0xC0) != 0x80; }));
}

// Of some choices together. A prompt counts once, however many copies continue it.
struct Totals {
  int prompt = 0;
  int cached = 0;
  int generated = 0;
  int intervals = 0;  // between generated tokens
  double prompt_seconds = 0;
  double generation_seconds = 0;

  explicit Totals(std::span<const Choice> choices, int copies = 1) {
    for (size_t i = 0; i < choices.size(); ++i) {
      const Outcome& outcome = choices[i].outcome;
      const auto tokens = static_cast<int>(outcome.tokens.size());
      generated += tokens;
      intervals += std::max(tokens - 1, 0);
      generation_seconds += outcome.generation_seconds;
      if (i % copies != 0) continue;
      prompt += outcome.prompt_tokens;
      cached += outcome.cached_tokens;
      prompt_seconds += outcome.prompt_seconds;
    }
  }

  double prompt_rate() const { return prompt_seconds > 0 ? (prompt - cached) / prompt_seconds : 0; }
  double generation_rate() const { return generation_seconds > 0 ? intervals / generation_seconds : 0; }

  Json usage() const {
    return {{"prompt_tokens", prompt},
            {"completion_tokens", generated},
            {"total_tokens", prompt + generated},
            {"prompt_tokens_details", {{"cached_tokens", cached}}}};
  }

  Json timings() const {
    const auto milliseconds_each = [](double rate) { return rate > 0 ? 1000 / rate : 0; };
    return {{"cache_n", cached},
            {"prompt_n", prompt - cached},
            {"prompt_ms", prompt_seconds * 1000},
            {"prompt_per_token_ms", milliseconds_each(prompt_rate())},
            {"prompt_per_second", prompt_rate()},
            {"predicted_n", generated},
            {"predicted_ms", generation_seconds * 1000},
            {"predicted_per_token_ms", milliseconds_each(generation_rate())},
            {"predicted_per_second", generation_rate()}};
  }
};

// One dialect's words. Each function for a stream gives whole events, or nothing.
class Wording {
 public:
  Wording(Call call, const Service& service) : call_(std::move(call)), service_(service) {}
  virtual ~Wording() = default;

  const Call& call() const { return call_; }

  virtual Json whole(std::span<const Choice> choices) = 0;
  virtual std::string token(int /*index*/, const Choice& /*so_far*/, Token /*token*/, const std::string& /*text*/) {
    return {};
  }
  virtual std::string finish(int /*index*/, const Choice& /*choice*/) { return {}; }
  virtual std::string end(std::span<const Choice> /*choices*/) { return {}; }

 protected:
  const Tokenizer& tokenizer() const { return service_.model.tokenizer; }

  Json describe(Token token, float logprob, bool with_id) const {
    const std::string_view piece = tokenizer().piece(token);
    Json entry{{"token", piece}, {"logprob", logprob}, {"bytes", std::vector<uint8_t>(piece.begin(), piece.end())}};
    if (with_id) entry["id"] = token;
    return entry;
  }

  Json describe(std::span<const Scored> scores, bool with_ids) const {
    Json entries = Json::array();
    for (const Scored& scored : scores) {
      Json& top = entries.emplace_back(describe(scored.token, scored.logprob, with_ids))["top_logprobs"];
      top = Json::array();
      for (const auto [other, logprob] : scored.top) top.push_back(describe(other, logprob, with_ids));
    }
    return entries;
  }

  const Call call_;
  const Service& service_;
};

// The envelope that chat and text completions share.
class OpenAiWording : public Wording {
 public:
  OpenAiWording(const Call& call, const Service& service, const char* id_prefix, const char* object)
      : Wording(call, service),
        head_{{"id", fresh_id(id_prefix)},
              {"object", object},
              {"created", std::time(nullptr)},
              {"model", service.options.model_name}},
        event_head_("data: " + dump(head_)),
        opened_(call.task.choices()) {
    event_head_.back() = ',';
  }

  Json whole(std::span<const Choice> choices) final {
    Json entries = Json::array();
    for (const Choice& choice : choices) entries.push_back(whole_choice(static_cast<int>(entries.size()), choice));
    const Totals totals(choices, call_.task.copies);
    Json reply = head_;
    reply["usage"] = totals.usage();
    reply["timings"] = totals.timings();
    reply["choices"] = std::move(entries);
    return reply;
  }

  std::string token(int index, const Choice& so_far, Token token, const std::string& text) final {
    return open(index, so_far) + token_event(index, so_far, token, text);
  }

  // The last choice to finish waits for the totals, which it carries unless a chunk of their own was asked for.
  std::string finish(int index, const Choice& choice) final {
    std::string events = open(index, choice);
    last_ = finish_choice(index, finish_reason(choice));
    return ++finished_ < call_.task.choices() ? events + chunk(dump(last_)) : events;
  }

  std::string end(std::span<const Choice> choices) final {
    const Totals totals(choices, call_.task.copies);
    const std::string figures =
        fmt::format(R"(,"usage":{},"timings":{})", dump(totals.usage()), dump(totals.timings()));
    return (call_.include_usage ? chunk(dump(last_)) + chunk("", figures) : chunk(dump(last_), figures)) +
           "data: [DONE]\n\n";
  }

 protected:
  virtual Json whole_choice(int index, const Choice& choice) = 0;
  virtual std::string first_event(int index, const Choice& so_far) = 0;
  virtual std::string token_event(int index, const Choice& so_far, Token token, const std::string& text) = 0;
  virtual Json finish_choice(int index, const char* reason) = 0;

  static const char* finish_reason(const Choice& choice) {
    return choice.outcome.reason == FinishReason::kStop ? "stop" : "length";
  }

  // Made as text, since the engine's thread makes one for every token.
  std::string chunk(std::string_view choice, std::string_view further_fields = {}) const {
    return fmt::format("{}\"choices\":[{}]{}}}\n\n", event_head_, choice, further_fields);
  }

 private:
  std::string open(int index, const Choice& so_far) {
    return std::exchange(opened_[index], 1) == 0 ? first_event(index, so_far) : "";
  }

  const Json head_;
  std::string event_head_;
  std::vector<uint8_t> opened_;
  int finished_ = 0;
  Json last_;
};

class ChatWording final : public OpenAiWording {
 public:
  ChatWording(const Call& call, const Service& service)
      : OpenAiWording(call, service, "chatcmpl", call.stream ? "chat.completion.chunk" : "chat.completion") {}

 private:
  // The token that ends the turn is no part of the content.
  Json logprobs(std::span<const Scored> scores) const {
    if (!call_.task.logprobs) return nullptr;
    if (!scores.empty() && !call_.task.generation.ignore_end && tokenizer().is_end(scores.back().token)) {
      scores = scores.first(scores.size() - 1);
    }
    return {{"content", describe(scores, false)}, {"refusal", nullptr}};
  }

  Json whole_choice(int index, const Choice& choice) override {
    return {{"index", index},
            {"message", {{"role", "assistant"}, {"content", choice.outcome.text}}},
            {"finish_reason", finish_reason(choice)},
            {"logprobs", logprobs(choice.scores)}};
  }

  std::string first_event(int index, const Choice& /*so_far*/) override {
    return chunk(fmt::format(
        R"({{"index":{},"delta":{{"role":"assistant","content":""}},"logprobs":null,"finish_reason":null}})", index));
  }

  std::string token_event(int index, const Choice& so_far, Token /*token*/, const std::string& text) override {
    if (text.empty() && !call_.task.logprobs) return {};
    return chunk(fmt::format(R"({{"index":{},"delta":{{"content":{}}},"logprobs":{},"finish_reason":null}})", index,
                             quote(text), call_.task.logprobs ? dump(logprobs({&so_far.scores.back(), 1})) : "null"));
  }

  Json finish_choice(int index, const char* reason) override {
    return {{"index", index}, {"delta", Json::object()}, {"logprobs", nullptr}, {"finish_reason", reason}};
  }
};

class CompletionWording final : public OpenAiWording {
 public:
  CompletionWording(const Call& call, const Service& service)
      : OpenAiWording(call, service, "cmpl", "text_completion"), offsets_(call.task.choices()) {}

 private:
  // Parallel arrays with an entry for each token, the end token too.
  struct Table {
    Json tokens = Json::array();
    Json logprobs = Json::array();
    Json top = Json::array();
    Json offsets = Json::array();  // in characters of the choice's text

    Json take() {
      Json table{{"tokens", nullptr}, {"token_logprobs", nullptr}, {"top_logprobs", nullptr}, {"text_offset", nullptr}};
      table["tokens"] = std::move(tokens);
      table["token_logprobs"] = std::move(logprobs);
      table["top_logprobs"] = std::move(top);
      table["text_offset"] = std::move(offsets);
      return table;
    }
  };

  // Names are keys, so parts of characters cannot all be U+FFFD.
  std::string name(Token token) const {
    const std::string_view piece = tokenizer().piece(token);
    if (valid_utf8(piece) == piece) return std::string(piece);
    std::string text = "bytes:";
    for (const char byte : piece) text += fmt::format("\\x{:02x}", static_cast<uint8_t>(byte));
    return text;
  }

  void add_row(Table& table, Token token, const Scored* scored, int offset) const {
    table.tokens.push_back(name(token));
    table.offsets.push_back(offset);
    table.logprobs.push_back(scored != nullptr ? Json(scored->logprob) : Json());
    Json& top = table.top.emplace_back();
    if (scored == nullptr) return;
    for (const auto [other, logprob] : scored->top) top.emplace(name(other), logprob);
    top.emplace(name(token), scored->logprob);
  }

  std::string echo(int index) const { return call_.echoes.empty() ? "" : call_.echoes[index / call_.task.copies]; }

  // Offsets are counted back from the end, since the tokens may begin with a BOS or a space that the text lacks.
  void add_prompt(Table& table, int index, const Choice& choice) {
    if (!call_.task.scores_prompt) return;
    const std::vector<Token>& prompt = call_.task.prompts[index / call_.task.copies];
    offsets_[index] = characters(echo(index));
    int offset = offsets_[index];
    for (const Token token : prompt) offset -= characters(tokenizer().piece(token));
    for (size_t i = 0; i < prompt.size(); ++i) {
      add_row(table, prompt[i], i == 0 ? nullptr : &choice.prompt_scores[i - 1], std::max(offset, 0));
      offset += characters(tokenizer().piece(prompt[i]));
    }
  }

  void add_generated(Table& table, int index, const Scored& scored) {
    add_row(table, scored.token, &scored, offsets_[index]);
    if (!tokenizer().is_control(scored.token)) offsets_[index] += characters(tokenizer().piece(scored.token));
  }

  std::string text_event(int index, const std::string& text, Table* table) const {
    return chunk(fmt::format(R"({{"index":{},"text":{},"logprobs":{},"finish_reason":null}})", index, quote(text),
                             table != nullptr ? dump(table->take()) : "null"));
  }

  Json whole_choice(int index, const Choice& choice) override {
    Table table;
    add_prompt(table, index, choice);
    for (const Scored& scored : choice.scores) add_generated(table, index, scored);
    return {{"index", index},
            {"text", echo(index) + choice.outcome.text},
            {"finish_reason", finish_reason(choice)},
            {"logprobs", call_.task.logprobs ? table.take() : Json()}};
  }

  std::string first_event(int index, const Choice& so_far) override {
    if (call_.echoes.empty()) return {};
    Table table;
    add_prompt(table, index, so_far);
    return text_event(index, echo(index), call_.task.logprobs ? &table : nullptr);
  }

  std::string token_event(int index, const Choice& so_far, Token /*token*/, const std::string& text) override {
    if (!call_.task.logprobs) return text.empty() ? "" : text_event(index, text, nullptr);
    Table table;
    add_generated(table, index, so_far.scores.back());
    return text_event(index, text, &table);
  }

  Json finish_choice(int index, const char* reason) override {
    return {{"index", index}, {"text", ""}, {"logprobs", nullptr}, {"finish_reason", reason}};
  }

  std::vector<int> offsets_;  // of each choice's next token
};

// llama-server's /completion.
class NativeWording final : public Wording {
 public:
  using Wording::Wording;

  Json whole(std::span<const Choice> choices) override {
    Json replies = Json::array();
    for (const Choice& choice : choices) {
      Json& reply = replies.emplace_back(summary(static_cast<int>(replies.size()), choice));
      reply["content"] = choice.outcome.text;
      if (call_.return_tokens) reply["tokens"] = choice.outcome.tokens;
      if (call_.task.logprobs) reply["completion_probabilities"] = describe(choice.scores, true);
    }
    return choices.size() == 1 ? replies[0] : replies;
  }

  std::string token(int index, const Choice& so_far, Token token, const std::string& text) override {
    const std::string scores =
        call_.task.logprobs ? R"(,"completion_probabilities":)" + dump(describe({&so_far.scores.back(), 1}, true)) : "";
    return fmt::format("data: {{\"index\":{},\"content\":{},\"tokens\":[{}],\"stop\":false{}}}\n\n", index, quote(text),
                       token, scores);
  }

  std::string finish(int index, const Choice& choice) override { return event(summary(index, choice)); }

 private:
  Json summary(int index, const Choice& choice) const {
    const Outcome& outcome = choice.outcome;
    const bool stopped = outcome.reason == FinishReason::kStop;
    return {{"index", index},
            {"content", ""},
            {"tokens", Json::array()},
            {"stop", true},
            {"model", service_.options.model_name},
            {"stop_type", outcome.stop_string ? "word"
                          : stopped           ? "eos"
                                              : "limit"},
            {"stopping_word", outcome.stop_string ? call_.task.generation.stop[*outcome.stop_string] : ""},
            {"truncated", outcome.reason == FinishReason::kContext},
            {"tokens_evaluated", outcome.prompt_tokens},
            {"tokens_cached", outcome.cached_tokens},
            {"tokens_predicted", outcome.tokens.size()},
            {"timings", Totals({&choice, 1}).timings()}};
  }
};

class EmbeddingWording final : public Wording {
 public:
  using Wording::Wording;

  Json whole(std::span<const Choice> choices) override {
    const int tokens = Totals(choices).prompt;
    Json reply{{"object", "list"},
               {"model", service_.options.model_name},
               {"usage", {{"prompt_tokens", tokens}, {"total_tokens", tokens}}},
               {"data", Json::array()}};
    Json& data = reply["data"];
    for (const Choice& choice : choices) {
      const std::vector<float> unit = normalised(std::span(choice.embedding).first(call_.dimensions));
      Json& entry = data.emplace_back(Json{{"object", "embedding"}, {"index", data.size()}});
      entry["embedding"] = call_.base64 ? Json(base64(unit)) : Json(unit);
    }
    return reply;
  }

 private:
  static std::vector<float> normalised(std::span<const float> values) {
    double energy = 0;
    for (const double value : values) energy += value * value;
    std::vector<float> unit(values.begin(), values.end());
    for (float& value : unit) value = energy > 0 ? static_cast<float>(value / std::sqrt(energy)) : 0;
    return unit;
  }

  static std::string base64(std::span<const float> values) {
    static_assert(std::endian::native == std::endian::little);
    std::string text((values.size_bytes() + 2) / 3 * 4 + 1, 0);
    text.resize(EVP_EncodeBlock(reinterpret_cast<uint8_t*>(text.data()),
                                reinterpret_cast<const uint8_t*>(values.data()),
                                static_cast<int>(values.size_bytes())));
    return text;
  }
};

std::shared_ptr<Wording> make_wording(const Call& call, const Service& service) {
  if (call.dialect == Dialect::kChat) return std::make_shared<ChatWording>(call, service);
  if (call.dialect == Dialect::kCompletion) return std::make_shared<CompletionWording>(call, service);
  if (call.dialect == Dialect::kNative) return std::make_shared<NativeWording>(call, service);
  return std::make_shared<EmbeddingWording>(call, service);
}

class Reply final : public Listener {
 public:
  Reply(std::shared_ptr<Wording> wording, Workers& workers, std::shared_ptr<Responder> responder,
        std::shared_ptr<void> place)
      : wording_(std::move(wording)),
        streams_(wording_->call().stream),
        workers_(workers),
        responder_(std::move(responder)),
        place_(std::move(place)) {}

  bool gone() const override { return responder_->gone(); }

  void on_token(int index, const Choice& so_far, Token token, const std::string& text) override {
    if (streams_) write(wording_->token(index, so_far, token, text));
  }

  void on_choice(int index, const Choice& finished) override {
    if (streams_) write(wording_->finish(index, finished));
  }

  void on_done(std::vector<Choice> choices) override {
    place_.reset();
    auto conclude = [wording = wording_, responder = responder_, choices = std::move(choices)] {
      const Totals totals(choices, wording->call().task.copies);
      log_info(fmt::format("prompt: {} tokens ({} cached), {:.1f} tokens/s; answer: {} tokens, {:.1f} tokens/s",
                           totals.prompt, totals.cached, totals.prompt_rate(), totals.generated,
                           totals.generation_rate()));
      try {
        if (wording->call().stream) return responder->end(wording->end(choices));
        responder->send({.body = dump(wording->whole(choices))});
      } catch (const std::exception& error) {
        responder->send(error_response({500, fmt::format("cannot write the reply: {}", error.what())}));
      }
    };
    workers_.post(std::move(conclude), true);
  }

  void on_error(const ApiError& error) override {
    place_.reset();
    if (error.status >= 500) log_error(error.what());
    if (streams_) return responder_->end(error_event(error));
    responder_->send(error_response(error));
  }

 private:
  void write(std::string events) {
    if (!events.empty()) responder_->write(std::move(events));
  }

  const std::shared_ptr<Wording> wording_;
  const bool streams_;
  Workers& workers_;
  const std::shared_ptr<Responder> responder_;
  std::shared_ptr<void> place_;
};

}  // namespace

ApiError stopping_error() { return {503, "the server is stopping"}; }

std::shared_ptr<Listener> open_reply(const Call& call, const Service& service, Workers& workers,
                                     std::shared_ptr<Responder> responder, std::shared_ptr<void> place) {
  std::shared_ptr<Wording> wording = make_wording(call, service);
  if (call.stream) responder->begin_stream({.heartbeat = ":\n\n", .farewell = error_event(stopping_error())});
  return std::make_shared<Reply>(std::move(wording), workers, std::move(responder), std::move(place));
}

}  // namespace onebit::server
