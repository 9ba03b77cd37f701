#include "server/api/requests.h"

#include <algorithm>
#include <string_view>

#include "base/fail.h"
#include "base/log.h"
#include "server/api/conversation/fields.h"
#include "server/api/lora_fields.h"
#include "server/api/sampling_fields.h"
#include "server/hosting/cache_scope.h"

namespace onebit::server {
namespace {

constexpr int kMaxChoicesPerPrompt = 128;
constexpr size_t kMaxBatchTokens = 300'000;  // summed over the prompts of one request
constexpr size_t kMaxStops = 64;
constexpr size_t kMaxStopBytes = 1024;
constexpr size_t kTokensCountedPastContext = 65'536;

struct UnsupportedField {
  const char* name;
  std::string_view neutral_values;  // comma-separated JSON values that leave the feature off
};

constexpr UnsupportedField kUnsupportedFields[] = {
    // OpenAI
    {"audio", ""},
    {"modalities", R"(["text"])"},
    {"moderation", ""},
    {"web_search_options", ""},
    // llama-server
    {"grammar_triggers", "[]"},
    {"image_data", "[]"},
    {"parse_tool_calls", "true"},
    {"preserved_tokens", "[]"},
    {"reasoning_budget_end_tag", R"("")"},
    {"reasoning_budget_end_tags", "[]"},
    {"reasoning_budget_message", R"("")"},
    {"reasoning_budget_start_tag", R"("")"},
    {"tfs_z", "1"},
    // vLLM
    {"embed_dtype", R"("float32")"},
    {"endianness", R"("native", "little")"},
    {"guided_choice", ""},
    {"guided_grammar", ""},
    {"guided_json", ""},
    {"guided_regex", ""},
    {"include_stop_str_in_output", "false"},
    {"logits_processors", "[]"},
    {"logprob_token_ids", "[]"},
    {"max_tokens_per_doc", ""},
    {"prompt_embeds", ""},
    {"prompt_logprobs", ""},
    {"repetition_detection", ""},
    {"return_token_ids", "false"},
    {"return_tokens_as_token_ids", "false"},
    {"skip_special_tokens", "true"},
    {"structural_tag", ""},
    {"structured_outputs", ""},
    {"thinking_token_budget", ""},
    {"truncate_prompt_tokens", ""},
    {"use_beam_search", "false"},
};

void read_max_tokens(const Field& body, Generation& generation) {
  for (const char* name :
       {"n_predict", "max_tokens", "max_completion_tokens", "max_output_tokens"}) {
    // llama-server's clients send -1 or -2 for "no limit of my own".
    const std::optional<int64_t> limit = body[name].integer(-2, int64_t{1} << 53);
    if (limit >= 0) generation.max_tokens = std::min<int64_t>(*limit, kMaxInt);
  }
}

[[noreturn]] void refuse_prompt(const std::string& length, size_t min_tokens,
                                const std::string& field, const Service& service) {
  ApiError error(400,
                 fmt::format("the prompt ({}) exceeds the available context size ({} tokens)",
                             length, service.limits.context),
                 field, "context_length_exceeded");
  error.overflow = {min_tokens, service.limits.context};
  throw std::move(error);
}

// The text of a prompt that is a string or llama-server's {"prompt_string": ...}.
const std::string& prompt_text(const Field& prompt) {
  if (!prompt.is_object()) return prompt.text();
  if (const Field media = prompt["multimodal_data"];
      media && !(media.is_array() && media.size() == 0)) {
    unsupported(media, ", which reads images only in conversations");
  }
  return prompt["prompt_string"].text();
}

}  // namespace

void refuse_unsupported(const Field& body) {
  for (const auto& [name, neutral_values] : kUnsupportedFields) {
    const Field value = body[name];
    if (!value) continue;
    std::string advice;
    bool is_neutral = false;
    const Field list = parse_json_object(fmt::format(R"({{"values":[{}]}})", neutral_values));
    for (const Field neutral : list["values"]) {
      is_neutral = is_neutral || neutral.equals(value);
      advice = ", except as " + neutral.dump();
    }
    if (!is_neutral) unsupported(value, advice);
  }
}

void warn_of_unread(const Field& body, Warnings& warnings) {
  for (const std::string& path : body.unread(/*nested=*/true)) {
    warnings.push_back(fmt::format("'{}' is ignored", path));
  }
}

void read_generation(const Field& body, ResponseWriter& writer) {
  refuse_unsupported(body);
  const Service& service = writer.service;
  Task& task = writer.task;
  Generation& generation = task.generation;
  generation = service.options.defaults;
  read_max_tokens(body, generation);
  if (const Field stop = body["stop"]) generation.stop = read_stops(stop);
  generation.ignore_eos = body["ignore_eos"].boolean().value_or(generation.ignore_eos);
  read_sampling(body, service.model.tokenizer, generation, writer.warnings);
  generation.reuse_prefix = body["cache_prompt"].boolean().value_or(generation.reuse_prefix);
  if (generation.context_shift)
    generation.keep = body["n_keep"].integer(-1, kMaxInt).value_or(generation.keep);
  read_cache_salt(body, task);
  task.lora = read_lora(body, service.model);

  for (const char* name : {"n_cmpl", "n"}) {
    task.choices_per_prompt =
        body[name].integer(1, kMaxChoicesPerPrompt).value_or(task.choices_per_prompt);
  }
  if (body["best_of"].integer(1, kMaxInt) > task.choices_per_prompt) {
    unsupported(body["best_of"], ", except as equal to 'n'");
  }
  const int last_slot = service.limits.sequences - 1;
  task.slot = std::max<int>(body["id_slot"].integer(-1, last_slot).value_or(0), 0);

  writer.stream = body["stream"].boolean().value_or(false);
  writer.timings_per_token = body["timings_per_token"].boolean().value_or(false);
  task.reports_progress = body["return_progress"].boolean().value_or(false) && writer.stream;
}

std::vector<std::string> read_stops(const Field& given) {
  std::vector<std::string> stops;
  const auto add = [&](const Field& stop) {
    if (!stop.is_string() || stop.text().size() > kMaxStopBytes || stops.size() == kMaxStops) {
      given.must_be(fmt::format("a string, or an array of up to {}, of up to {} bytes", kMaxStops,
                                kMaxStopBytes));
    }
    if (!stop.text().empty()) stops.push_back(stop.text());
  };
  if (given.is_array()) {
    for (const Field stop : given) add(stop);
  } else {
    add(given);
  }
  return stops;
}

void read_cache_salt(const Field& body, Task& task) {
  task.cache_scope.salt = make_cache_scope({}, body["cache_salt"].string().value_or("")).salt;
}

void read_n_probs(const Field& count, const Field& body, Task& task) {
  if (const std::optional<int64_t> top = count.integer(0, kMaxLogprobs); top > 0)
    task.logprobs = top;
  task.logprobs_after_sampling = body["post_sampling_probs"].boolean().value_or(false);
}

void read_line_limits(const Field& body, Generation& generation) {
  generation.lines.min_indent = static_cast<int>(body["n_indent"].integer(0, kMaxInt).value_or(0));
  const int64_t milliseconds = body["t_max_predict_ms"].integer(-1, int64_t{1} << 53).value_or(0);
  if (milliseconds > 0) generation.lines.max_seconds = static_cast<double>(milliseconds) / 1000;
}

void bind_output(const Field& body, ResponseWriter& writer) {
  if (body["tools"].size() > 0 && !body["tool_choice"].is("none")) {
    unsupported(body["tools"], ", except in a conversation");
  }
  bind_output(read_output(body), writer);
}

void bind_output(OutputFormat format, ResponseWriter& writer) {
  if (format.kind == OutputFormat::Kind::kText) format = writer.service.options.output;
  if (format.kind == OutputFormat::Kind::kText) return;
  if (writer.task.generation.ignore_eos) {
    throw ApiError(400,
                   "'ignore_eos' must be false with a grammar or a schema, whose text has to end",
                   "ignore_eos");
  }
  PreparedChat bound = writer.service.binder.bind(format);
  writer.task.make_constraint = std::move(bound.make_constraint);
  writer.warnings.insert(writer.warnings.end(), bound.warnings.begin(), bound.warnings.end());
}

Token read_token(const Field& value, const Tokenizer& tokenizer) {
  const std::optional<uint64_t> id = value.is_number() ? value.bits() : std::nullopt;
  if (id && *id < static_cast<uint64_t>(tokenizer.size())) return static_cast<Token>(*id);
  value.must_be(fmt::format("a token id from 0 to {}, not {}", tokenizer.size() - 1,
                            printable(value.dump(), 40)));
}

std::vector<Token> read_tokens(const Field& value, const Tokenizer& tokenizer,
                               EncodeOptions options) {
  if (value.is_string() || value.is_object()) return tokenizer.encode(prompt_text(value), options);
  if (!value.is_array()) value.must_be("a text or an array of token ids");
  std::vector<Token> tokens;
  for (const Field item : value) {
    if (item.is_string()) {
      const std::vector<Token> more = tokenizer.encode(item.text(), options);
      tokens.insert(tokens.end(), more.begin(), more.end());
    } else {
      tokens.push_back(read_token(item, tokenizer));
    }
    if (tokens.size() > options.max_tokens) break;
    options.add_bos = false;
  }
  return tokens;
}

std::vector<Field> split_batch(const Field& given, size_t max_prompts) {
  if (!given || (given.is_array() && given.size() == 0)) {
    given.must_be("a text, token ids, or a batch of them");
  }
  if (!given.is_array()) return {given};
  for (const Field item : given) {
    if (item.is_number()) return {given};
  }
  if (given.size() > max_prompts) given.must_be(fmt::format("a batch of at most {}", max_prompts));
  std::vector<Field> prompts;
  for (const Field prompt : given) prompts.push_back(prompt);
  return prompts;
}

void read_prompts(const Field& body, ResponseWriter& writer, std::vector<std::string>* echoes) {
  const Service& service = writer.service;
  const Tokenizer& tokenizer = service.model.tokenizer;
  const Field given = body["prompt"];
  const EncodeOptions options{.add_bos = body["add_special_tokens"].boolean().value_or(true),
                              .parse_special = true,
                              .max_tokens = token_count_limit(service)};
  const size_t max_total = std::max<size_t>(kMaxBatchTokens, service.limits.context);
  size_t total = 0;
  for (const Field& prompt : split_batch(given, kMaxChoices / writer.task.choices_per_prompt)) {
    const std::vector<Token>& tokens =
        writer.task.prompts.emplace_back(read_tokens(prompt, tokenizer, options));
    check_prompt(tokens, "prompt", service);
    // An echoed prompt is repeated in each of its choices.
    total += tokens.size() * (echoes != nullptr ? writer.task.choices_per_prompt : 1);
    if (total > max_total) given.must_be(fmt::format("at most {} tokens in all", max_total));
    if (echoes == nullptr) continue;
    echoes->push_back(prompt.is_array() ? tokenizer.decode(tokens) : prompt_text(prompt));
  }
}

size_t token_count_limit(const Service& service) {
  return service.limits.context + kTokensCountedPastContext;
}

void exceeds_context(size_t size, const char* unit, const std::string& field,
                     const Service& service) {
  const bool is_lower_bound =
      unit == std::string_view("tokens") && size > token_count_limit(service);
  refuse_prompt(fmt::format("{}{} {}", is_lower_bound ? "at least " : "", size, unit), size, field,
                service);
}

void check_bytes(size_t bytes, const std::string& field, const Service& service) {
  const size_t min_tokens = bytes / std::max<size_t>(service.longest_piece, 1);
  if (min_tokens <= token_count_limit(service)) return;
  refuse_prompt(fmt::format("{} bytes", bytes), min_tokens, field, service);
}

void check_prompt(const std::vector<Token>& tokens, const std::string& field,
                  const Service& service) {
  if (tokens.empty()) throw ApiError(400, fmt::format("'{}' is empty", field), field);
  if (std::ssize(tokens) > service.limits.context) {
    exceeds_context(tokens.size(), "tokens", field, service);
  }
}

}  // namespace onebit::server
