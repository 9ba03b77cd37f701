// Ollama's /api/chat and /api/generate: their options, the fitting of a long history into the
// context, and their replies.

#include <algorithm>

#include "base/fail.h"
#include "base/log.h"
#include "models/vision/tower.h"
#include "server/api/conversation/history.h"
#include "server/api/conversation/parsers.h"
#include "server/api/conversations.h"
#include "server/api/infill.h"
#include "server/api/ollama/ollama.h"
#include "server/api/replies.h"
#include "server/api/requests.h"
#include "server/api/sampling_fields.h"

namespace onebit::server::ollama {
namespace {

// As in Ollama, an answer that shifts the context ends after this many contexts.
constexpr int64_t kMaxContextsInAnswer = 10;

int read_num_ctx(const Field& body) {
  return static_cast<int>(body["options"]["num_ctx"].integer(-1, kMaxInt).value_or(0));
}

// Whether `template` passes the prompt through unchanged, which some editors send in place of
// `raw`.
bool is_identity(const Field& go_template) {
  return go_template.is("{{ .Prompt }}") || go_template.is("{{.Prompt}}");
}

// Removes the turns before `first`, except the system's.
Conversation without_turns_before(Conversation conversation, size_t first) {
  const auto end = conversation.turns.begin() + static_cast<std::ptrdiff_t>(first);
  const auto is_dropped = [](const Turn& turn) { return turn.role != Role::kSystem; };
  conversation.turns.erase(std::remove_if(conversation.turns.begin(), end, is_dropped), end);
  return conversation;
}

bool fits(const Conversation& conversation, const Service& service, int tokens) {
  try {
    return std::ssize(prepare(conversation, service).prompt.tokens) <= tokens;
  } catch (const ApiError& error) {
    if (!error.overflow) throw;
    return false;
  }
}

// What the two routes share. A subclass places the text in the reply.
class TextWriter : public Writer {
 public:
  TextWriter(const Field& body, const Service& chosen)
      : Writer(body, chosen), truncates_(body["truncate"].boolean().value_or(true)) {
    read_generation(body, *this);
    if (task.choices_per_prompt > 1)
      unsupported(body[body["n"] ? "n" : "n_cmpl"], " on this route");
    stream = body["stream"].boolean().value_or(true);
    read_options(body);
    const std::optional<int64_t> top = body["top_logprobs"].integer(0, kMaxLogprobs);
    if (body["logprobs"].boolean() == true) task.logprobs = top.value_or(0);
    const Field think = body["think"];
    const bool wants_thinking = think.is_string() || think.boolean() == true;
    if (wants_thinking && !(service.chat && service.chat->thinks())) {
      throw ApiError(400, fmt::format(R"("{}" does not support thinking)", printable(model_)),
                     "think");
    }
  }

  StreamKeepalive keepalive() const final {
    return {.heartbeat = line(message({}).add("done", false)),
            .abort_event = error_line(stopping_error()),
            .type = kStreamType};
  }

  std::string piece(int /*index*/, const Choice& so_far, const Piece& piece) final {
    for (const ReplyEvent& event : piece.events) unsent_.add(event);
    if (!task.make_parser) unsent_.content += piece.text;
    std::span<const TokenScore> scores;
    if (piece.token && task.logprobs) scores = without_end({&so_far.scores.back(), 1});
    if (unsent_.content.empty() && unsent_.reasoning.empty() && unsent_.calls.empty() &&
        scores.empty()) {
      return {};
    }
    Json json = message(unsent_).add("done", false).add_all(logprobs(scores));
    calls_sent_ += unsent_.calls.size();
    unsent_ = {.open_call = std::move(unsent_.open_call)};
    return line(json.add_all(take_extra_fields()));
  }

  std::string end(std::span<const Choice> choices) final {
    return line(message({}).add_all(ending(choices[0])));
  }

  Json response_body(std::span<const Choice> choices) final {
    const Choice& choice = choices[0];
    const Reply reply = task.make_parser ? choice.reply() : Reply{.content = choice.outcome.text};
    return message(reply).add_all(logprobs(without_end(choice.scores))).add_all(ending(choice));
  }

 protected:
  // The members that hold `reply`, which is the whole answer or a stream's next part.
  virtual Json text_members(const Reply& reply) const = 0;
  // Members that only the last message has.
  virtual Json last_members(const Choice& /*choice*/) const { return Json::object(); }

  // How long a prompt may be once older text has been cut from it. The rest of the context is for
  // the answer.
  int room_for_prompt() const {
    const int context = service.limits.context;
    return context - std::min(task.generation.max_tokens.value_or(kMaxInt), context / 4);
  }

  const bool truncates_;
  size_t calls_sent_ = 0;

 private:
  void read_options(const Field& body) {
    const Field options = body["options"];
    Generation& generation = task.generation;
    if (const auto limit = options["num_predict"].integer(-2, kMaxInt); limit >= 0)
      generation.max_tokens = limit;
    if (const Field stop = options["stop"]) generation.stop = read_stops(stop);
    read_sampling(options, tokenizer(), generation, warnings);
    generation.keep = options["num_keep"].integer(-1, kMaxInt).value_or(generation.keep);

    const int context = service.limits.context;
    generation.context_shift = body["shift"].boolean().value_or(service.device != "npu");
    if (generation.context_shift && !generation.max_tokens)
      generation.max_tokens = std::min<int64_t>(kMaxContextsInAnswer * context, kMaxInt);
    if (const int wanted = read_num_ctx(body); wanted > context) {
      warnings.push_back(fmt::format(
          "'options.num_ctx' is {}, but the model is served with a context of {} tokens", wanted,
          context));
    }
  }

  Json message(const Reply& reply) const {
    return Json::object(
               {{"model", model_}, {"created_at", timestamp(std::chrono::system_clock::now())}})
        .add_all(text_members(reply));
  }

  std::span<const TokenScore> without_end(std::span<const TokenScore> scores) const {
    const bool has_end = !scores.empty() && tokenizer().is_end(scores.back().token);
    return scores.first(scores.size() - (has_end ? 1 : 0));
  }

  Json logprobs(std::span<const TokenScore> scores) const {
    if (scores.empty()) return Json::object();
    return Json::object({{"logprobs", describe_scores(scores, tokenizer(), false)}});
  }

  Json ending(const Choice& choice) {
    const Outcome& outcome = choice.outcome;
    Json json =
        Json::object({{"done", true},
                      {"done_reason", outcome.reason == FinishReason::kStop ? "stop" : "length"}})
            .add_all(last_members(choice))
            .add_all(totals({&choice, 1}))
            .add("prompt_eval_duration", nanoseconds(outcome.prompt_seconds))
            .add("eval_count", outcome.tokens.size())
            .add("eval_duration", nanoseconds(outcome.generation_seconds));
    if (outcome.shifted) json.add("truncated", true);
    return json.add_all(take_extra_fields());
  }

  Reply unsent_;  // a stream's text that is not yet sent; a tool call is sent once it is whole
};

class ChatWriter final : public TextWriter {
 public:
  using TextWriter::TextWriter;

  void set_prompt(Conversation& conversation) override {
    try {
      return TextWriter::set_prompt(conversation);
    } catch (const ApiError& error) {
      if (!error.overflow || !truncates_) throw;
    }
    drop_oldest_turns(conversation);
    TextWriter::set_prompt(conversation);
  }

 private:
  // Drops the fewest whole exchanges that leave room for an answer, or else all but the last one.
  void drop_oldest_turns(Conversation& conversation) {
    std::vector<size_t> starts;  // the turns at which the shortened conversation may begin
    for (size_t i = 0; i < conversation.turns.size(); ++i) {
      if (conversation.turns[i].role == Role::kUser) starts.push_back(i);
    }
    if (starts.empty()) return;
    const auto start = std::partition_point(starts.begin(), starts.end() - 1, [&](size_t first) {
      return !fits(without_turns_before(conversation, first), service, room_for_prompt());
    });
    const size_t before = conversation.turns.size();
    conversation = without_turns_before(std::move(conversation), *start);
    warnings.push_back(
        fmt::format("the oldest {} messages are left out, to fit the context of {} "
                    "tokens",
                    before - conversation.turns.size(), service.limits.context));
  }

  // The arguments are parsed and written again, since a model may put line breaks in them.
  static Json arguments_of(const ToolCall& call) {
    try {
      return parse_json_object(call.arguments);
    } catch (const ApiError&) {  // they are past a limit of the parser, such as its depth
      return Json::object({{"arguments", call.arguments}});
    }
  }

  Json text_members(const Reply& reply) const override {
    Json said = Json::object({{"role", "assistant"}, {"content", reply.content}});
    if (!reply.reasoning.empty()) said.add("thinking", reply.reasoning);
    std::vector<Json> calls;
    for (const ToolCall& call : reply.calls) {
      const Json function = Json::object({{"index", calls_sent_ + calls.size()},
                                          {"name", call.name},
                                          {"arguments", arguments_of(call)}});
      calls.push_back(Json::object({{"id", random_id("call_")}, {"function", function}}));
    }
    if (!calls.empty()) said.add("tool_calls", calls);
    return Json::object({{"message", said}});
  }
};

class GenerateWriter final : public TextWriter {
 public:
  GenerateWriter(const Field& body, const Service& chosen)
      : TextWriter(body, chosen), is_raw_(is_raw(body)) {
    if (is_raw_ && body["images"].size() > 0)
      unsupported(body["images"], ", except with the chat template");
    const Field go_template = body["template"];
    if (go_template && !go_template.is("") && !is_identity(go_template))
      unsupported(go_template, ", whose templates are Jinja; render the prompt and send 'raw'");
    for (const Field id : body["context"]) earlier_.push_back(read_token(id, tokenizer()));
    if (is_raw_) set_raw_prompt(body);
  }

  // The rendered prompt continues the tokens of `context`.
  void set_prompt(Conversation& conversation) override {
    TextWriter::set_prompt(conversation);
    if (earlier_.empty()) return;
    std::vector<Token>& prompt = task.prompts[0];
    const auto bos_count = [&](const std::vector<Token>& tokens) {
      return tokens.front() == tokenizer().bos() ? 1 : 0;
    };
    std::span<const Token> kept =
        std::span(earlier_).subspan(bos_count(prompt) * bos_count(earlier_));
    if (truncates_ && std::ssize(kept) + std::ssize(prompt) > service.limits.context) {
      kept = kept.last(std::max<int64_t>(room_for_prompt() - std::ssize(prompt), 0));
      warnings.push_back(fmt::format("only the last {} tokens of 'context' fit", kept.size()));
    }
    prompt.insert(prompt.begin() + bos_count(prompt), kept.begin(), kept.end());
    check_prompt(prompt, "context", service);
  }

 private:
  void set_raw_prompt(const Field& body) {
    const bool has_system = !body["system"].string().value_or("").empty();
    if (body["raw"].boolean() == true && (has_system || !earlier_.empty()))
      throw ApiError(400, "raw mode does not support 'system' or 'context'", "raw");
    if (has_system || !earlier_.empty())
      warnings.emplace_back("'system' and 'context' are ignored, as no chat template is used");
    const std::string& prompt = body["prompt"].text();
    if (const std::string suffix = body["suffix"].string().value_or(""); !suffix.empty()) {
      set_infill_prompt({prompt, suffix}, "suffix", service, task);
    } else {
      read_prompts(body, *this);
    }
    bind_output(read_ollama_format(body["format"]), *this);
  }

  Json text_members(const Reply& reply) const override {
    Json json = Json::object({{"response", reply.content}});
    return reply.reasoning.empty() ? json : json.add("thinking", reply.reasoning);
  }

  Json last_members(const Choice& choice) const override {
    if (is_raw_) return Json::object();
    std::vector<Token> tokens = task.prompts[0];
    tokens.insert(tokens.end(), choice.outcome.tokens.begin(), choice.outcome.tokens.end());
    // A later request could not give the images of these placeholders.
    if (const auto& tower = service.model.graph.vision) std::erase(tokens, tower->placeholder_id);
    return Json::object({{"context", tokens}});
  }

  const bool is_raw_;
  std::vector<Token> earlier_;  // `context`: an earlier reply's prompt and answer
};

}  // namespace

bool is_raw(const Field& body) {
  const bool has_suffix = !body["suffix"].string().value_or("").empty();
  return body["raw"].boolean() == true || has_suffix || is_identity(body["template"]);
}

const Dialect kChat{.read = read_as<ChatWriter>,
                    .parse_conversation = parse_ollama_chat,
                    .wanted_context = read_num_ctx};
const Dialect kGenerate{.read = read_as<GenerateWriter>,
                        .parse_conversation = parse_ollama_generate,
                        .wanted_context = read_num_ctx};
const Dialect kGenerateRaw{.read = read_as<GenerateWriter>, .wanted_context = read_num_ctx};

}  // namespace onebit::server::ollama
