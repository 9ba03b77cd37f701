// Prompts that are given as they are: OpenAI's /v1/completions, and llama-server's /completion and
// /infill.

#include <algorithm>
#include <set>

#include "base/fail.h"
#include "server/api/infill.h"
#include "server/api/replies.h"
#include "server/api/requests.h"
#include "tokenizer/text_stream.h"

namespace onebit::server {
namespace {

int characters(std::string_view text) {
  return static_cast<int>(
      std::ranges::count_if(text, [](char byte) { return (byte & 0xC0) != 0x80; }));
}

class CompletionWording final : public OpenAiWording {
 public:
  CompletionWording(const Field& body, const Service& chosen)
      : OpenAiWording(body, chosen, "cmpl-", "text_completion", "text_completion") {
    const Field logprobs = body["logprobs"];
    if (!logprobs.is_boolean()) {
      task.logprobs = logprobs.integer(0, kMaxLogprobs);
    } else if (*logprobs.boolean()) {
      task.logprobs = 0;
    }
    const bool echo = body["echo"].boolean().value_or(false);
    task.scores_prompt = echo && task.logprobs;
    if (const std::string suffix = body["suffix"].string().value_or(""); suffix.empty()) {
      read_prompts(body["prompt"], *this, echo ? &echoes_ : nullptr);
    } else {
      if (echo) body["echo"].must_be("false where there is a 'suffix'");
      set_gap({body["prompt"].text(), suffix}, "suffix", service, task);
    }
    bind_output(body, *this);
    offsets_.resize(task.choices());
  }

 private:
  // Parallel arrays with an entry for each token, the end token too.
  struct Table {
    Json tokens = Json::array();
    Json logprobs = Json::array();
    Json top = Json::array();
    Json offsets = Json::array();  // in characters of the choice's text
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
    table.tokens.push(name(token));
    table.offsets.push(offset);
    table.logprobs.push(scored != nullptr ? Json(scored->logprob) : Json());
    Json top = scored != nullptr ? Json::object() : Json();
    std::set<std::string> names;
    const auto add = [&](Token other, float logprob) {
      if (const auto [key, is_new] = names.insert(name(other)); is_new) top.add(*key, logprob);
    };
    if (scored != nullptr) {
      for (const auto [other, logprob] : scored->top) add(other, logprob);
      add(token, scored->logprob);
    }
    table.top.push(top);
  }

  std::string echo(int index) const { return echoes_.empty() ? "" : echoes_[index / task.copies]; }

  // Offsets are counted back from the end, since the tokens may begin with a BOS or a space that
  // the text lacks.
  void add_prompt(Table& table, int index, const Choice& choice) {
    if (!task.scores_prompt) return;
    const std::vector<Token>& prompt = task.prompts[index / task.copies];
    offsets_[index] = characters(echo(index));
    int offset = offsets_[index];
    for (const Token token : prompt) offset -= characters(tokenizer().piece(token));
    for (size_t i = 0; i < prompt.size(); ++i) {
      add_row(table, prompt[i], i == 0 ? nullptr : &choice.prompt_scores[i - 1],
              std::max(offset, 0));
      offset += characters(tokenizer().piece(prompt[i]));
    }
  }

  void add_generated(Table& table, int index, const Scored& scored) {
    add_row(table, scored.token, &scored, offsets_[index]);
    if (!tokenizer().is_control(scored.token))
      offsets_[index] += characters(tokenizer().piece(scored.token));
  }

  Json entry(int index, const std::string& text, const Table* table,
             const Json& reason = {}) const {
    Json logprobs;
    if (table != nullptr && task.logprobs) {
      logprobs = Json::object({{"tokens", table->tokens},
                               {"token_logprobs", table->logprobs},
                               {"top_logprobs", table->top},
                               {"text_offset", table->offsets}});
    }
    return Json::object(
        {{"index", index}, {"text", text}, {"logprobs", logprobs}, {"finish_reason", reason}});
  }

  Json whole_choice(int index, const Choice& choice) override {
    Table table;
    add_prompt(table, index, choice);
    for (const Scored& scored : choice.scores) add_generated(table, index, scored);
    return entry(index, echo(index) + choice.outcome.text, &table, finish_reason(choice));
  }

  std::string first_event(int index, const Choice& so_far) override {
    if (echoes_.empty()) return {};
    Table table;
    add_prompt(table, index, so_far);
    return chunk(entry(index, echo(index), &table));
  }

  std::string piece_event(int index, const Choice& so_far, const Piece& piece) override {
    if (!task.logprobs) return piece.text.empty() ? "" : chunk(entry(index, piece.text, nullptr));
    Table table;
    add_generated(table, index, so_far.scores.back());
    return chunk(entry(index, piece.text, &table));
  }

  Json finish_choice(int index, const Choice& choice) override {
    return entry(index, "", nullptr, finish_reason(choice));
  }

  std::vector<std::string>
      echoes_;  // for each prompt, the text that its choices start with; empty for none
  std::vector<int> offsets_;  // of each choice's next token
};

class NativeWording final : public ResponseWriter {
 public:
  // It has no prompt yet.
  NativeWording(const Field& body, const Service& chosen) : ResponseWriter(chosen) {
    read_generation(body, *this);
    if (const auto top = body["n_probs"].integer(0, kMaxLogprobs); top > 0) task.logprobs = top;
    return_tokens_ = body["return_tokens"].boolean().value_or(false);
    bind_output(body, *this);
  }

  Json whole(std::span<const Choice> choices) override {
    std::vector<Json> replies;
    for (const Choice& choice : choices) {
      const Outcome& outcome = choice.outcome;
      Json& reply =
          replies.emplace_back(summary(static_cast<int>(replies.size()), choice, outcome.text,
                                       return_tokens_ ? Json(outcome.tokens) : Json::array()));
      if (task.logprobs)
        reply.add("completion_probabilities", describe_scores(choice.scores, tokenizer(), true));
    }
    return replies.size() == 1 ? replies[0] : Json(replies);
  }

  std::string piece(int index, const Choice& so_far, const Piece& piece) override {
    Json json = Json::object({{"index", index},
                              {"content", piece.text},
                              {"tokens", Json::array({piece.token})},
                              {"stop", false}});
    if (task.logprobs)
      json.add("completion_probabilities",
               describe_scores({&so_far.scores.back(), 1}, tokenizer(), true));
    return "data: " + json.add_all(take_notes()).text() + "\n\n";
  }

  std::string finish(int index, const Choice& choice) override {
    return "data: " + summary(index, choice, "", Json::array()).text() + "\n\n";
  }

 private:
  Json summary(int index, const Choice& choice, const std::string& content, const Json& tokens) {
    const Outcome& outcome = choice.outcome;
    const char* other_stop = outcome.reason == FinishReason::kStop ? "eos" : "limit";
    return Json::object({{"index", index},
                         {"content", content},
                         {"tokens", tokens},
                         {"stop", true},
                         {"model", service.options.name},
                         {"stop_type", outcome.stop_string ? "word" : other_stop},
                         {"stopping_word",
                          outcome.stop_string ? task.generation.stop[*outcome.stop_string] : ""},
                         {"truncated", outcome.reason == FinishReason::kContext},
                         {"tokens_evaluated", outcome.prompt_tokens},
                         {"tokens_cached", outcome.cached_tokens},
                         {"tokens_predicted", outcome.tokens.size()},
                         {"timings", Totals({&choice, 1}).timings()}})
        .add_all(take_notes());
  }

  bool return_tokens_ = false;
};

std::shared_ptr<ResponseWriter> read_native(const Field& body, const Service& service) {
  std::shared_ptr<ResponseWriter> call = read_as<NativeWording>(body, service);
  read_prompts(body["prompt"], *call);
  return call;
}

std::shared_ptr<ResponseWriter> read_infill(const Field& body, const Service& service) {
  std::shared_ptr<ResponseWriter> call = read_as<NativeWording>(body, service);
  Gap gap{body["input_prefix"].text() + body["prompt"].string().value_or(""),
          body["input_suffix"].text()};
  for (const Field other : body["input_extra"]) {
    gap.others.push_back({other["filename"].string().value_or("tmp"), other["text"].text()});
  }
  set_gap(gap, "input_suffix", service, call->task);
  return call;
}

}  // namespace

const Dialect kCompletion{.read = read_as<CompletionWording>};
const Dialect kNative{.read = read_native};
const Dialect kInfill{.read = read_infill};

}  // namespace onebit::server
