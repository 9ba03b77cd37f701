#include "server/api/native_completions.h"

#include <algorithm>
#include <limits>
#include <set>

#include "base/fail.h"
#include "server/api/infill.h"
#include "server/api/replies.h"
#include "server/api/requests.h"
#include "server/api/sampling_fields.h"

namespace onebit::server {
namespace {

constexpr size_t kMaxResponseFields = 256;
constexpr size_t kMaxRepeatedBytes = size_t{64} << 20;
constexpr size_t kTypicalTokenBytes = 4;

// A JSON object's members, kept apart so that `response_fields` can choose among them.
using Members = std::vector<std::pair<std::string_view, Json>>;

Json to_object(const Members& members) {
  Json object = Json::object();
  for (const auto& [name, value] : members) object.add(name, value);
  return object;
}

// The value at a path such as "timings/prompt_n", if there is one.
std::optional<Json> find_path(const Members& members, std::string_view path) {
  const size_t slash = path.find('/');
  const auto member =
      std::ranges::find(members, path.substr(0, slash), &Members::value_type::first);
  if (member == members.end()) return std::nullopt;
  if (slash == std::string_view::npos) return member->second;
  if (!member->second.text().starts_with('{')) return std::nullopt;
  const Field inner = parse_json_object(member->second.text())[path.substr(slash + 1)];
  return inner ? std::optional(Json(inner)) : std::nullopt;
}

Json generation_settings(const ResponseWriter& writer) {
  return describe_generation(writer.task.generation)
      .add("stream", writer.stream)
      .add("n_probs", writer.task.logprobs.value_or(0))
      .add("post_sampling_probs", writer.task.logprobs_after_sampling)
      .add("timings_per_token", writer.timings_per_token);
}

const char* stop_type(const Outcome& outcome) {
  if (outcome.stop_string) return "word";
  return outcome.reason == FinishReason::kStop ? "eos" : "limit";
}

// The members that describe a finished choice, except `content` and `tokens`, which a stream has
// already sent.
Members summarize(const ResponseWriter& writer, int index, const Choice& choice) {
  const Task& task = writer.task;
  const Outcome& outcome = choice.outcome;
  return {{"index", index},
          {"id_slot", task.slot},
          {"stop", true},
          {"model", writer.service.options.name},
          {"stop_type", stop_type(outcome)},
          {"stopping_word", outcome.stop_string ? task.generation.stop[*outcome.stop_string] : ""},
          {"truncated", outcome.reason == FinishReason::kContext || outcome.shifted},
          {"has_new_line", outcome.text.find('\n') != std::string::npos},
          {"tokens_evaluated", outcome.prompt_tokens},
          {"tokens_cached", outcome.cached_tokens},
          {"tokens_predicted", outcome.tokens.size()},
          {"generation_settings", generation_settings(writer)},
          {"prompt",
           writer.service.model.tokenizer.decode(task.prompts[index / task.choices_per_prompt])},
          {"timings", Totals({&choice, 1}).timings()}};
}

class NativeWriter final : public ResponseWriter {
 public:
  // Parses every field except the prompt, which /completion and /infill read differently.
  NativeWriter(const Field& body, const Service& chosen) : ResponseWriter(chosen) {
    read_generation(body, *this);
    read_line_limits(body, task.generation);
    const bool uses_alias = !body["n_probs"] && body["logprobs"].is_number();
    read_n_probs(body[uses_alias ? "logprobs" : "n_probs"], body, task);
    if (!task.logprobs && body["logprobs"].is_boolean() && *body["logprobs"].boolean())
      task.logprobs = 0;
    return_tokens_ = body["return_tokens"].boolean().value_or(false);
    const Field fields = body["response_fields"];
    if (fields.size() > kMaxResponseFields) {
      fields.must_be(fmt::format("at most {} names", kMaxResponseFields));
    }
    for (const Field name : fields) response_fields_.insert(name.text());
    bind_output(body, *this);
    if (task.generation.ignore_eos) ban_end_tokens();
  }

  Json response_body(std::span<const Choice> choices) override {
    std::vector<Json> replies;
    for (const Choice& choice : choices) {
      Members members = summarize(*this, static_cast<int>(replies.size()), choice);
      members.emplace_back("content", choice.outcome.text);
      members.emplace_back("tokens", return_tokens_ ? Json(choice.outcome.tokens) : Json::array());
      if (task.logprobs)
        members.emplace_back("completion_probabilities", probabilities(choice.scores));
      replies.push_back(select(members));
    }
    return replies.size() == 1 ? replies[0] : Json(replies);
  }

  std::string progress(int index, const Json& members) override {
    return sse_data(
        partial(index, "", Json::array(), 0).add_all(members).add_all(take_extra_fields()));
  }

  std::string piece(int index, const Choice& so_far, const Piece& piece) override {
    Json json =
        partial(index, piece.text, Json::array({piece.token}), so_far.outcome.tokens.size());
    if (task.logprobs)
      json.add("completion_probabilities", probabilities({&so_far.scores.back(), 1}));
    return sse_data(json.add_all(live_timings).add_all(take_extra_fields()));
  }

  std::string finish(int index, const Choice& choice) override {
    Members members = summarize(*this, index, choice);
    members.emplace_back("content", "");
    members.emplace_back("tokens", Json::array());
    return sse_data(select(members));
  }

 private:
  // llama-server's ignore_eos bans the end tokens, where vLLM's generates them and goes on.
  void ban_end_tokens() {
    for (const Token token : tokenizer().end_tokens()) {
      task.generation.sampling.logit_bias.push_back(
          {token, -std::numeric_limits<float>::infinity()});
    }
  }

  Json probabilities(std::span<const TokenScore> scores) const {
    return describe_scores(scores, tokenizer(), /*with_ids=*/true);
  }

  // A stream event for a choice that has not finished.
  Json partial(int index, const std::string& content, const Json& tokens, size_t generated) const {
    return Json::object(
        {{"index", index},
         {"content", content},
         {"tokens", tokens},
         {"stop", false},
         {"id_slot", task.slot},
         {"tokens_predicted", generated},
         {"tokens_evaluated", task.prompts[index / task.choices_per_prompt].size()}});
  }

  // The members that `response_fields` names, or all of them. Warnings are always included.
  Json select(const Members& members) {
    if (response_fields_.empty()) return to_object(members).add_all(take_extra_fields());
    Json selected = Json::object();
    for (const std::string& path : response_fields_) {
      if (const std::optional<Json> value = find_path(members, path)) selected.add(path, *value);
    }
    return selected.add_all(take_extra_fields());
  }

  bool return_tokens_ = false;
  std::set<std::string> response_fields_;
};

// Throws a 400 if the response would be too large. Every choice repeats its prompt and the
// settings, so a small request could ask for gigabytes.
void check_reply_size(const ResponseWriter& writer) {
  const Task& task = writer.task;
  if (task.choices() == 1) return;
  size_t bytes = generation_settings(writer).text().size() * task.choices();
  for (const std::vector<Token>& prompt : task.prompts) {
    bytes += prompt.size() * kTypicalTokenBytes * task.choices_per_prompt;
  }
  if (bytes <= kMaxRepeatedBytes) return;
  throw ApiError(400,
                 fmt::format("the reply would repeat over {} MiB of prompts and settings; ask for "
                             "fewer choices, or use /v1/completions",
                             kMaxRepeatedBytes >> 20));
}

std::shared_ptr<ResponseWriter> read_completion(const Field& body, const Service& service) {
  std::shared_ptr<ResponseWriter> writer = read_as<NativeWriter>(body, service);
  read_prompts(body, *writer);
  check_reply_size(*writer);
  return writer;
}

std::shared_ptr<ResponseWriter> read_infill(const Field& body, const Service& service) {
  std::shared_ptr<ResponseWriter> writer = read_as<NativeWriter>(body, service);
  InfillInput input{body["input_prefix"].text() + body["prompt"].string().value_or(""),
                    body["input_suffix"].text()};
  for (const Field other : body["input_extra"]) {
    input.context_files.push_back(
        {other["filename"].string().value_or("tmp"), other["text"].text()});
  }
  set_infill_prompt(input, "input_suffix", service, writer->task);
  check_reply_size(*writer);
  return writer;
}

}  // namespace

Json describe_native_choice(const ResponseWriter& writer, int index, const Choice& choice) {
  return to_object(summarize(writer, index, choice)).add("content", choice.outcome.text);
}

const Dialect kNative{.read = read_completion};
const Dialect kInfill{.read = read_infill};

}  // namespace onebit::server
