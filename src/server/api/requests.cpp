#include "server/api/requests.h"

#include <algorithm>
#include <array>
#include <charconv>

#include "base/fail.h"
#include "base/log.h"
#include "server/api/conversations.h"

namespace onebit::server {
namespace {

constexpr int kMaxCopies = 128;
constexpr size_t kMaxTokensInAll = 300'000;
constexpr size_t kMaxStops = 64;
constexpr size_t kMaxStopBytes = 1024;

// Fields that would change the answer and are not implemented, with the values, as JSON, that ask
// for nothing.
constexpr std::array<std::pair<const char*, const char*>, 21> kUnsupported{{
    {"function_call", R"(["none", "auto"])"},
    {"functions", "[[]]"},
    {"guided_json", "[]"},
    {"guided_regex", "[]"},
    {"guided_choice", "[]"},
    {"guided_grammar", "[]"},
    {"structured_outputs", "[]"},
    {"web_search_options", "[]"},
    {"modalities", R"([["text"]])"},
    {"image_data", "[[]]"},
    {"lora", "[[]]"},
    {"mirostat", "[0]"},
    {"typical_p", "[1]"},
    {"tfs_z", "[1]"},
    {"top_n_sigma", "[-1, 0]"},
    {"dynatemp_range", "[0]"},
    {"xtc_probability", "[0]"},
    {"dry_multiplier", "[0]"},
    {"min_tokens", "[0]"},
    {"stop_token_ids", "[[]]"},
    {"post_sampling_probs", "[false]"},
}};

// llama.cpp's list of samplers must hold ours, in our order. The others do nothing unless their own
// fields are set. Editors' plug-ins name its sampler for infill, and cannot be told not to.
void check_sampler_order(const Field& samplers, Warnings& warnings) {
  const std::vector<std::string> ours{"penalties", "top_k", "top_p", "min_p", "temperature"};
  std::vector<std::string> listed;
  for (const Field name : samplers) {
    if (name.is("infill"))
      return warnings.push_back("there is no infill sampler, so 'samplers' is ignored");
    if (std::ranges::count(ours, name.text()) > 0) listed.push_back(name.text());
  }
  if (listed != ours) unsupported(samplers, ", whose order is always " + Json(ours).text());
}

void refuse_unsupported(const Field& body) {
  for (const auto& [name, harmless_text] : kUnsupported) {
    const Field value = body[name];
    if (!value) continue;
    std::string advice;
    bool is_harmless = false;
    for (const Field harmless :
         Field::parse(fmt::format(R"({{"values":{}}})", harmless_text))["values"]) {
      is_harmless = is_harmless || harmless.equals(value);
      advice = ", except as " + harmless.dump();
    }
    if (!is_harmless) unsupported(value, advice);
  }
}

Token read_token(const Field& value, const Tokenizer& tokenizer) {
  const std::optional<uint64_t> id = value.is_number() ? value.bits() : std::nullopt;
  if (id && *id < static_cast<uint64_t>(tokenizer.size())) return static_cast<Token>(*id);
  value.must_be(fmt::format("a token id from 0 to {}, not {}", tokenizer.size() - 1,
                            printable(value.dump(), 40)));
}

// OpenAI's {"ID": BIAS}, or llama.cpp's [[ID or TEXT, BIAS or false]].
std::vector<LogitBias> read_biases(const Field& given, const Tokenizer& tokenizer) {
  std::vector<LogitBias> biases;
  const auto add = [&](const std::vector<Token>& tokens, const Field& amount) {
    const bool bans = amount.is_boolean() && amount.boolean() == false;
    if (!bans && !amount.is_number()) amount.must_be("a number, or false to ban the token");
    const float bias = bans ? -std::numeric_limits<float>::infinity() : *amount.number();
    for (const Token token : tokens) biases.push_back({token, bias});
    if (std::ssize(biases) > tokenizer.size()) given.must_be("no longer than the vocabulary");
  };
  if (given.is_object()) {
    for (const std::string& key : given.keys()) {
      int64_t id = 0;
      const auto [end, error] = std::from_chars(key.data(), key.data() + key.size(), id);
      const bool is_id = error == std::errc() && end == key.data() + key.size();
      if (is_id && (id < 0 || id >= tokenizer.size())) {
        given.must_be(fmt::format("of token ids from 0 to {}, not {}", tokenizer.size() - 1, id));
      }
      add(is_id ? std::vector{static_cast<Token>(id)} : tokenizer.encode(key), given[key]);
    }
    return biases;
  }
  for (const Field pair : given) {
    if (!pair.is_array() || pair.size() != 2)
      given.must_be("an object of token ids, or an array of pairs");
    const Field what = pair.at(0);
    add(what.is_string() ? tokenizer.encode(what.text()) : std::vector{read_token(what, tokenizer)},
        pair.at(1));
  }
  return biases;
}

void read_sampling(const Field& body, const Tokenizer& tokenizer, SamplingOptions& options) {
  const auto read = [&](const char* name, float& value) {
    value = body[name].number().value_or(value);
  };
  read("temperature", options.temperature);
  read("top_p", options.top_p);
  read("min_p", options.min_p);
  read("repetition_penalty", options.repeat_penalty);
  read("repeat_penalty", options.repeat_penalty);
  read("presence_penalty", options.presence_penalty);
  read("frequency_penalty", options.frequency_penalty);
  options.top_k = body["top_k"].integer(-1, kMaxInt).value_or(options.top_k);
  options.repeat_last_n =
      body["repeat_last_n"].integer(-1, kMaxInt).value_or(options.repeat_last_n);
  if (const std::optional<uint64_t> seed = body["seed"].bits()) {
    options.seed = body["seed"].number() == -1 ? std::nullopt : seed;
  }
  if (const Field biases = body["logit_bias"]) options.logit_bias = read_biases(biases, tokenizer);
  validate(options, tokenizer.size());
}

}  // namespace

void unsupported(const Field& field, const std::string& advice) {
  const std::string name = field.path();
  throw ApiError(400, fmt::format("'{}' is not supported by this server{}", name, advice), name,
                 "unsupported_parameter");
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

void read_generation(const Field& body, ResponseWriter& call) {
  refuse_unsupported(body);
  if (const Field samplers = body["samplers"]) check_sampler_order(samplers, call.warnings);
  Generation& generation = call.task.generation;
  generation = call.service.options.defaults;
  for (const char* name :
       {"n_predict", "max_tokens", "max_completion_tokens", "max_output_tokens"}) {
    const std::optional<int64_t> most = body[name].integer(-1, int64_t{1} << 53);
    if (most >= 0) generation.max_tokens = std::min<int64_t>(*most, kMaxInt);
  }
  read_sampling(body, call.service.model.tokenizer, generation.sampling);
  if (const Field stop = body["stop"]) generation.stop = read_stops(stop);
  generation.ignore_end = body["ignore_eos"].boolean().value_or(generation.ignore_end);
  generation.reuse_prefix = body["cache_prompt"].boolean().value_or(generation.reuse_prefix);
  for (const char* name : {"n_cmpl", "n"}) {
    call.task.copies = body[name].integer(1, kMaxCopies).value_or(call.task.copies);
  }
  if (body["best_of"].integer(1, kMaxInt) > call.task.copies)
    unsupported(body["best_of"], ", except as equal to 'n'");
  call.task.slot =
      std::max<int>(body["id_slot"].integer(-1, call.service.limits.sequences - 1).value_or(0), 0);
  call.stream = body["stream"].boolean().value_or(false);
}

void exceeds_context(size_t size, const char* unit, const std::string& field,
                     const Service& service) {
  throw ApiError(400,
                 fmt::format("the prompt ({} {}) exceeds the available context size ({} tokens)",
                             size, unit, service.limits.context),
                 field, "context_length_exceeded");
}

void check_bytes(size_t bytes, const std::string& field, const Service& service) {
  if (bytes > service.limits.context * service.longest_piece)
    exceeds_context(bytes, "bytes", field, service);
}

void check_prompt(const std::vector<Token>& tokens, const std::string& field,
                  const Service& service) {
  if (tokens.empty()) throw ApiError(400, fmt::format("'{}' is empty", field), field);
  if (std::ssize(tokens) > service.limits.context)
    exceeds_context(tokens.size(), "tokens", field, service);
}

std::vector<Token> read_tokens(const Field& value, const Tokenizer& tokenizer,
                               EncodeOptions options) {
  if (value.is_string()) return tokenizer.encode(value.text(), options);
  if (!value.is_array()) value.must_be("a text or an array of token ids");
  std::vector<Token> tokens;
  for (const Field item : value) {
    if (item.is_string()) {
      const std::vector<Token> more = tokenizer.encode(item.text(), options);
      tokens.insert(tokens.end(), more.begin(), more.end());
    } else {
      tokens.push_back(read_token(item, tokenizer));
    }
    options.add_bos = false;
  }
  return tokens;
}

void read_prompts(const Field& given, ResponseWriter& call, std::vector<std::string>* echoes) {
  if (!given || (given.is_array() && given.size() == 0))
    given.must_be("a text, token ids, or a batch of them");
  const Service& service = call.service;
  const Tokenizer& tokenizer = service.model.tokenizer;
  const std::string field = given.path();
  const size_t max_tokens = std::max<size_t>(kMaxTokensInAll, service.limits.context);
  size_t total = 0;
  const auto add = [&](const Field& prompt) {
    if (prompt.is_string()) check_bytes(prompt.text().size(), field, service);
    const std::vector<Token>& tokens = call.task.prompts.emplace_back(
        read_tokens(prompt, tokenizer, {.add_bos = true, .parse_special = true}));
    check_prompt(tokens, field, service);
    total += tokens.size() * (echoes != nullptr ? call.task.copies : 1);
    if (total > max_tokens) given.must_be(fmt::format("at most {} tokens in all", max_tokens));
    if (echoes != nullptr)
      echoes->push_back(prompt.is_string() ? prompt.text() : tokenizer.decode(tokens));
  };
  if (!given.is_array()) return add(given);
  for (const Field item : given) {
    if (item.is_number()) return add(given);
  }
  if (given.size() * call.task.copies > kMaxChoices) {
    given.must_be(
        fmt::format("a batch of at most {}, counting each of its 'n' copies", kMaxChoices));
  }
  for (const Field prompt : given) add(prompt);
}

void bind_output(const Field& body, ResponseWriter& call) {
  if (body["tools"].size() > 0 && !body["tool_choice"].is("none"))
    unsupported(body["tools"], ", except in a conversation");
  OutputFormat format = read_output(body);
  if (format.kind == OutputFormat::Kind::kText) format = call.service.options.output;
  if (format.kind == OutputFormat::Kind::kText) return;
  PreparedChat bound = call.service.binder.bind(format);
  call.task.make_constraint = std::move(bound.make_constraint);
  call.warnings.insert(call.warnings.end(), bound.warnings.begin(), bound.warnings.end());
}

}  // namespace onebit::server
