// OpenAI's /v1/completions, with the legacy log-probabilities that lm-eval reads.

#include <algorithm>
#include <set>

#include "base/fail.h"
#include "server/api/infill.h"
#include "server/api/replies.h"
#include "server/api/requests.h"
#include "tokenizer/text_stream.h"

namespace onebit::server {
namespace {

// Counts the code points that start in `text`; they are the unit of `text_offset`. Unlike
// count_chars(), it counts a character that is split between two tokens only once.
int characters(std::string_view text) {
  return static_cast<int>(
      std::ranges::count_if(text, [](char byte) { return (byte & 0xC0) != 0x80; }));
}

class CompletionWriter final : public OpenAiWriter {
 public:
  CompletionWriter(const Field& body, const Service& chosen)
      : OpenAiWriter(body, chosen, "cmpl-", "text_completion", "text_completion") {
    const Field logprobs = body["logprobs"];
    if (logprobs && !logprobs.is_boolean()) {
      task.logprobs = logprobs.integer(0, kMaxLogprobs);
    } else if (logprobs.boolean() == true) {
      task.logprobs = task.logprobs.value_or(0);
    }
    read_line_limits(body, task.generation);
    const bool echo = body["echo"].boolean().value_or(false);
    task.scores_prompt = echo && task.logprobs;
    if (const std::string suffix = body["suffix"].string().value_or(""); suffix.empty()) {
      read_prompts(body, *this, echo ? &echoes_ : nullptr);
    } else {
      if (echo) body["echo"].must_be("false where there is a 'suffix'");
      set_infill_prompt({body["prompt"].text(), suffix}, "suffix", service, task);
    }
    bind_output(body, *this);
    offsets_.resize(task.choices());
  }

 private:
  // The legacy `logprobs` object: parallel arrays with one entry for each token, including the end
  // token.
  struct Table {
    Json tokens = Json::array();
    Json logprobs = Json::array();
    Json top = Json::array();
    Json offsets = Json::array();  // where each token starts in the choice's text, in code points
  };

  // A token's text. It is a key in `top_logprobs`, so a token that is part of a UTF-8 character is
  // spelled "bytes:\xNN", as OpenAI does; as U+FFFD such keys would collide.
  std::string name(Token token) const {
    const std::string_view piece = tokenizer().piece(token);
    if (valid_utf8(piece) == piece) return std::string(piece);
    std::string text = "bytes:";
    for (const char byte : piece) text += fmt::format("\\x{:02x}", static_cast<uint8_t>(byte));
    return text;
  }

  // `scored` is null for the first token of a prompt, which has no log-probability.
  void add_row(Table& table, Token token, const TokenScore* scored, int offset) const {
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

  std::string echo(int index) const {
    return echoes_.empty() ? "" : echoes_[index / task.choices_per_prompt];
  }

  // Adds the log-probability entries of an echoed prompt to `table`. Their offsets are counted back
  // from the end of its text, since the tokens may begin with a BOS or a space that the text lacks.
  void add_prompt(Table& table, int index, const Choice& choice) {
    if (!task.scores_prompt) return;
    const std::vector<Token>& prompt = task.prompts[index / task.choices_per_prompt];
    offsets_[index] = characters(echo(index));
    int offset = offsets_[index];
    for (const Token token : prompt) offset -= characters(tokenizer().piece(token));
    for (size_t i = 0; i < prompt.size(); ++i) {
      add_row(table, prompt[i], i == 0 ? nullptr : &choice.prompt_scores[i - 1],
              std::max(offset, 0));
      offset += characters(tokenizer().piece(prompt[i]));
    }
  }

  void add_generated(Table& table, int index, const TokenScore& scored) {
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

  Json complete_choice(int index, const Choice& choice) override {
    Table table;
    add_prompt(table, index, choice);
    for (const TokenScore& scored : choice.scores) add_generated(table, index, scored);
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

  Json empty_choice(int index) const override { return entry(index, "", nullptr); }

  Json finish_choice(int index, const Choice& choice) override {
    return entry(index, "", nullptr, finish_reason(choice));
  }

  std::vector<std::string> echoes_;  // each prompt's text, if the request has `echo`
  std::vector<int> offsets_;         // for each choice, its next token's offset
};

}  // namespace

const Dialect kCompletion{.read = read_as<CompletionWriter>};

}  // namespace onebit::server
