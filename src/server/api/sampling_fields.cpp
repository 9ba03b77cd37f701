#include "server/api/sampling_fields.h"

#include <algorithm>
#include <charconv>
#include <limits>

#include "base/fail.h"
#include "base/log.h"
#include "sampling/parameters.h"
#include "server/api/requests.h"

namespace onebit::server {
namespace {

constexpr size_t kMaxBadWords = 1024;
constexpr size_t kMaxBadWordBytes = 256;

// Whether a seed means "random". llama.cpp holds its seed in 32 unsigned bits, so its clients send
// either -1 or 4294967295.
bool is_random_seed(uint64_t bits) { return bits == UINT64_MAX || bits == UINT32_MAX; }

std::vector<std::string> read_strings(const Field& array) {
  std::vector<std::string> strings;
  for (const Field item : array) strings.push_back(item.text());
  return strings;
}

// Parses `logit_bias`: OpenAI's {"ID": BIAS}, or llama.cpp's [[ID or TEXT, BIAS or false]].
std::vector<LogitBias> read_biases(const Field& given, const Tokenizer& tokenizer) {
  const EncodeOptions bounded{.max_tokens = static_cast<size_t>(tokenizer.size())};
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
      add(is_id ? std::vector{static_cast<Token>(id)} : tokenizer.encode(key, bounded), given[key]);
    }
    return biases;
  }
  for (const Field pair : given) {
    if (!pair.is_array() || pair.size() != 2) {
      given.must_be("an object of token ids, or an array of pairs");
    }
    const Field target = pair.at(0);
    add(target.is_string() ? tokenizer.encode(target.text(), bounded)
                           : std::vector{read_token(target, tokenizer)},
        pair.at(1));
  }
  return biases;
}

// Parses `samplers`: an array of names, or a string with one letter for each sampler. Unknown ones
// get a warning and are skipped, as in llama-server: clients still list samplers that llama.cpp has
// removed.
std::vector<SamplerKind> read_sampler_chain(const Field& given, Warnings& warnings) {
  const ParsedSamplers parsed = given.is_string() ? parse_sampler_letters(given.text())
                                                  : parse_sampler_names(read_strings(given));
  for (const std::string& name : parsed.unknown) {
    warnings.push_back(fmt::format("the unknown sampler '{}' is ignored", printable(name)));
  }
  return parsed.samplers;
}

void read_number(const Field& value, const SamplingParameter& parameter,
                 SamplingOverrides& overrides) {
  if (!value) return;
  const double number = parameter.is_integer()
                            ? static_cast<double>(*value.integer(-kMaxInt, kMaxInt))
                            : double{*value.number()};
  if (number < parameter.min || number > parameter.max) value.must_be(parameter.range);
  overrides.set(parameter.name, number);
}

SamplingOverrides read_overrides(const Field& body, const Tokenizer& tokenizer,
                                 Warnings& warnings) {
  SamplingOverrides overrides;
  for (const SamplingParameter& parameter : sampling_parameters()) {
    if (parameter.name == std::string_view("repeat_penalty")) {
      read_number(body["repetition_penalty"], parameter, overrides);  // vLLM's name
    }
    read_number(body[parameter.name], parameter, overrides);
  }
  if (const std::optional<uint64_t> seed = body["seed"].bits()) {
    overrides.seed.emplace(is_random_seed(*seed) ? std::nullopt : seed);
  }
  if (const Field biases = body["logit_bias"])
    overrides.logit_bias = read_biases(biases, tokenizer);
  if (const Field chain = body["samplers"])
    overrides.samplers = read_sampler_chain(chain, warnings);
  if (const Field breakers = body["dry_sequence_breakers"]) {
    overrides.dry_sequence_breakers = read_strings(breakers);
  }
  return overrides;
}

// As in vLLM, each word is banned both at the start of a text and after a space.
std::vector<std::vector<Token>> read_bad_words(const Field& given, const Tokenizer& tokenizer) {
  if (given.size() > kMaxBadWords) given.must_be(fmt::format("at most {} words", kMaxBadWords));
  std::vector<std::vector<Token>> sequences;
  for (const Field item : given) {
    const std::string& text = item.text();
    const size_t start = text.find_first_not_of(' ');
    if (start == std::string::npos || text.size() > kMaxBadWordBytes) {
      item.must_be(fmt::format("a word of 1 to {} bytes", kMaxBadWordBytes));
    }
    const std::string word = text.substr(start);
    for (const std::string& spelling : {word, " " + word}) {
      std::vector<Token> tokens = tokenizer.encode(spelling, {.parse_special = true});
      if (!tokens.empty()) sequences.push_back(std::move(tokens));
    }
  }
  return sequences;
}

TokenRules read_token_rules(const Field& body, const Tokenizer& tokenizer,
                            const Generation& generation) {
  const std::span<const Token> end_tokens = tokenizer.end_tokens();
  TokenRules rules{.banned_sequences = read_bad_words(body["bad_words"], tokenizer),
                   .end_tokens = {end_tokens.begin(), end_tokens.end()},
                   .vocabulary_size = tokenizer.size()};
  if (const Field ids = body["allowed_token_ids"]) {
    if (ids.size() == 0) ids.must_be("an array of at least one token id");
    for (const Field id : ids) rules.allowed.push_back(read_token(id, tokenizer));
  }
  const auto min_tokens = static_cast<int>(body["min_tokens"].integer(0, kMaxInt).value_or(0));
  if (min_tokens > 0 && !generation.stop.empty()) {
    unsupported(body["min_tokens"], " together with stop strings");
  }
  if (!generation.ignore_eos) rules.min_tokens = min_tokens;
  for (const Field id : body["stop_token_ids"]) {
    if (generation.ignore_eos || !tokenizer.is_end(read_token(id, tokenizer))) {
      unsupported(body["stop_token_ids"], ", except for the model's own end tokens; use 'stop'");
    }
  }
  return rules;
}

}  // namespace

void read_sampling(const Field& body, const Tokenizer& tokenizer, Generation& generation,
                   Warnings& warnings) {
  generation.sampling = read_overrides(body, tokenizer, warnings).over(generation.sampling);
  validate(generation.sampling, tokenizer.size());
  generation.token_rules = read_token_rules(body, tokenizer, generation);
}

Json describe_generation(const Generation& generation) {
  const SamplingOptions& sampling = generation.sampling;
  const int max_tokens = generation.max_tokens.value_or(-1);
  Json settings = Json::object({{"n_predict", max_tokens},
                                {"max_tokens", max_tokens},
                                {"seed", sampling.seed ? Json(*sampling.seed) : Json(-1)}});
  for (const SamplingParameter& parameter : sampling_parameters()) {
    const double value = parameter.get(sampling);
    settings.add(parameter.name,
                 parameter.is_integer() ? Json(static_cast<int64_t>(value)) : Json(value));
  }
  Json samplers = Json::array();
  for (const SamplerKind kind : sampling.samplers) samplers.push(sampler_name(kind));
  Json biases = Json::array();
  for (const auto [token, bias] : sampling.logit_bias) {
    biases.push(Json::object({{"token", token}, {"bias", bias}}));  // a ban (-inf) becomes null
  }
  return settings.add("dry_sequence_breakers", sampling.dry_sequence_breakers)
      .add("samplers", samplers)
      .add("logit_bias", biases)
      .add("stop", generation.stop)
      .add("ignore_eos", generation.ignore_eos);
}

}  // namespace onebit::server
