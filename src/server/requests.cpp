#include "server/requests.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <limits>
#include <mutex>

#include "base/fail.h"
#include "base/log.h"
#include "server/json.h"

namespace onebit::server {
namespace {

constexpr int kMostInt = std::numeric_limits<int>::max();
constexpr int kMostCopies = 128;
constexpr size_t kMostChoices = 2048;
constexpr size_t kMostTokensInAll = 300'000;
constexpr int kMostLogprobs = 20;
constexpr size_t kMostStops = 64;
constexpr size_t kMostStopBytes = 1024;

// Fields that would change the answer and are not implemented, with the values, as JSON, that ask for nothing.
constexpr std::array<std::pair<const char*, const char*>, 27> kUnsupported{{
    {"tool_choice", R"(["none", "auto"])"},
    {"function_call", R"(["none", "auto"])"},
    {"functions", "[[]]"},
    {"response_format", R"([{}, {"type": "text"}])"},
    {"grammar", R"([""])"},
    {"json_schema", "[]"},
    {"guided_json", "[]"},
    {"guided_regex", "[]"},
    {"guided_choice", "[]"},
    {"guided_grammar", "[]"},
    {"structured_outputs", "[]"},
    {"web_search_options", "[]"},
    {"modalities", R"([["text"]])"},
    {"image_data", "[[]]"},
    {"suffix", R"([""])"},
    {"continue_final_message", "[false]"},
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

[[noreturn]] void unsupported(const std::string& field, const std::string& advice) {
  throw ApiError(400, fmt::format("'{}' is not supported by this server{}", field, advice), field,
                 "unsupported_parameter");
}

// llama.cpp's list of samplers must hold ours, in our order. The others do nothing unless their own fields are set.
void check_sampler_order(const Json& samplers) {
  const Json ours{"penalties", "top_k", "top_p", "min_p", "temperature"};
  Json listed = Json::array();
  for (const Json& name : samplers) {
    if (std::find(ours.begin(), ours.end(), name) != ours.end()) listed.push_back(name);
  }
  if (listed != ours) unsupported("samplers", ", whose order is always " + dump(ours));
}

void refuse_unsupported(const Json& body) {
  const Json* tools = find_field(body, "tools");
  if (tools != nullptr && !tools->empty() && body.value("tool_choice", Json()) != "none") unsupported("tools", "");
  for (const auto& [name, harmless_text] : kUnsupported) {
    const Json* value = find_field(body, name);
    if (value == nullptr) continue;
    const Json harmless = Json::parse(std::string(harmless_text));
    if (std::find(harmless.begin(), harmless.end(), *value) != harmless.end()) continue;
    unsupported(name, harmless.empty() ? "" : ", except as " + dump(harmless.back()));
  }
  if (const Json* samplers = find_field(body, "samplers")) check_sampler_order(*samplers);
}

[[noreturn]] void exceeds_context(size_t size, const char* unit, const char* field, const Service& service) {
  throw ApiError(400,
                 fmt::format("the prompt ({} {}) exceeds the available context size ({} tokens)", size, unit,
                             service.limits.context),
                 field, "context_length_exceeded");
}

// Spares the tokenising of a text that could not fit even if every token were the longest.
void check_bytes(size_t bytes, const char* field, const Service& service) {
  if (bytes > service.limits.context * service.longest_piece) exceeds_context(bytes, "bytes", field, service);
}

void check_prompt(const std::vector<Token>& tokens, const char* field, const Service& service) {
  if (tokens.empty()) throw ApiError(400, fmt::format("'{}' is empty", field), field);
  if (std::ssize(tokens) > service.limits.context) exceeds_context(tokens.size(), "tokens", field, service);
}

Token read_token(const Json& value, const char* field, const Tokenizer& tokenizer) {
  if (!value.is_number_unsigned() || value.get<uint64_t>() >= static_cast<uint64_t>(tokenizer.size())) {
    throw ApiError(400,
                   fmt::format("'{}' holds {}, but token ids run from 0 to {}", field, printable(dump(value), 40),
                               tokenizer.size() - 1),
                   field);
  }
  return value.get<Token>();
}

// --- Sampling

// OpenAI's {"ID": BIAS}, or llama.cpp's [[ID or TEXT, BIAS or false]].
std::vector<LogitBias> read_biases(const Json& given, const Tokenizer& tokenizer) {
  std::vector<LogitBias> biases;
  const auto add = [&](const Json& what, const Json& amount) {
    const bool bans = amount == false;
    if (!bans && !amount.is_number()) bad_field("logit_bias", "made of numbers, or of false to ban a token");
    const float bias = bans ? -std::numeric_limits<float>::infinity() : amount.get<float>();
    for (const Token token : read_tokens(Json::array({what}), "logit_bias", tokenizer, {})) {
      biases.push_back({token, bias});
    }
    if (std::ssize(biases) > tokenizer.size()) bad_field("logit_bias", "no longer than the vocabulary");
  };
  if (given.is_object()) {
    for (const auto& [key, amount] : given.get_ref<const Json::object_t&>()) {
      int64_t id = 0;
      const auto [end, error] = std::from_chars(key.data(), key.data() + key.size(), id);
      const bool is_id = error == std::errc() && end == key.data() + key.size();
      add(!is_id ? Json(key) : id < 0 ? Json(id) : Json(static_cast<uint64_t>(id)), amount);
    }
    return biases;
  }
  for (const Json& pair : given) {
    if (!pair.is_array() || pair.size() != 2) bad_field("logit_bias", "an object of token ids, or an array of pairs");
    add(pair[0], pair[1]);
  }
  return biases;
}

void read_sampling(const Json& body, const Tokenizer& tokenizer, SamplingOptions& options) {
  const auto read = [&](const char* name, float& value) { value = number_field(body, name).value_or(value); };
  read("temperature", options.temperature);
  read("top_p", options.top_p);
  read("min_p", options.min_p);
  read("repetition_penalty", options.repeat_penalty);
  read("repeat_penalty", options.repeat_penalty);
  read("presence_penalty", options.presence_penalty);
  read("frequency_penalty", options.frequency_penalty);
  options.top_k = integer_field(body, "top_k", -1, kMostInt).value_or(options.top_k);
  options.repeat_last_n = integer_field(body, "repeat_last_n", -1, kMostInt).value_or(options.repeat_last_n);
  if (const Json* seed = find_field(body, "seed")) {
    if (!seed->is_number_integer()) bad_field("seed", "an integer");
    const bool fresh = !seed->is_number_unsigned() && *seed == -1;
    options.seed = fresh ? std::nullopt : std::optional(seed->get<uint64_t>());
  }
  if (const Json* biases = find_field(body, "logit_bias")) options.logit_bias = read_biases(*biases, tokenizer);
  validate(options, tokenizer.size());
}

std::vector<std::string> read_stops(const Json& given) {
  std::vector<std::string> stops;
  for (const Json& stop : given) {  // a lone string is a range of itself
    if (given.is_object() || given.size() > kMostStops || !stop.is_string() ||
        stop.get_ref<const std::string&>().size() > kMostStopBytes) {
      bad_field("stop",
                fmt::format("a string, or an array of up to {}, of up to {} bytes", kMostStops, kMostStopBytes));
    }
    if (!stop.get_ref<const std::string&>().empty()) stops.push_back(stop.get<std::string>());
  }
  return stops;
}

// What the dialects that generate text have in common.
void read_generation(const Json& body, const Service& service, Call& call) {
  refuse_unsupported(body);
  Generation& generation = call.task.generation;
  generation = service.options.defaults;
  for (const char* name : {"n_predict", "max_tokens", "max_completion_tokens"}) {
    const std::optional<int64_t> most = integer_field(body, name, -1, int64_t{1} << 53);
    if (most >= 0) generation.max_tokens = std::min<int64_t>(*most, kMostInt);
  }
  read_sampling(body, service.model.tokenizer, generation.sampling);
  if (const Json* stop = find_field(body, "stop")) generation.stop = read_stops(*stop);
  generation.ignore_end = boolean_field(body, "ignore_eos").value_or(generation.ignore_end);
  generation.reuse_prefix = boolean_field(body, "cache_prompt").value_or(generation.reuse_prefix);
  for (const char* name : {"n_cmpl", "n"}) {
    call.task.copies = integer_field(body, name, 1, kMostCopies).value_or(call.task.copies);
  }
  if (integer_field(body, "best_of", 1, kMostInt) > call.task.copies)
    unsupported("best_of", ", except as equal to 'n'");
  call.stream = boolean_field(body, "stream").value_or(false);
  if (const Json* options = object_field(body, "stream_options")) {
    call.include_usage = boolean_field(*options, "include_usage").value_or(false);
  }
}

// --- Conversations

std::string read_content(const Json* content, const std::string& field) {
  if (content == nullptr) return {};
  if (content->is_string()) return content->get<std::string>();
  if (!content->is_array()) bad_field(field, "a string or an array of parts");
  std::string text;
  for (const Json& part : *content) {
    const std::optional<std::string> type = string_field(part, "type");
    if (!type) bad_field(field, "made of objects that have a 'type'");
    const bool is_refusal = type == "refusal";
    if (!is_refusal && type != "text" && type != "input_text" && type != "output_text") {
      const std::string what = type->find("image") != std::string::npos ? "an image" : "a part";
      throw ApiError(400,
                     fmt::format("'{}' holds {} of type '{}', but this server reads only text, even with --mmproj",
                                 field, what, printable(*type)),
                     field, "unsupported_content");
    }
    const std::optional<std::string> piece = string_field(part, is_refusal ? "refusal" : "text");
    if (!piece) bad_field(field, "made of parts that have a 'text'");
    text += (text.empty() ? "" : "\n") + *piece;
  }
  return text;
}

// Templates expect a call's arguments as an object. Any that are not one stay text.
void open_arguments(Json& calls, const std::string& field) {
  if (!calls.is_array()) bad_field(field, "an array");
  for (Json& call : calls) {
    if (!call.contains("function") || !call["function"].contains("arguments")) continue;
    Json& arguments = call["function"]["arguments"];
    try {
      if (arguments.is_string()) arguments = parse_object(arguments.get<std::string>());
    } catch (const ApiError&) {
      continue;
    }
  }
}

Json read_message(const Json& given, size_t index) {
  const std::string field = fmt::format("messages[{}]", index);
  if (!given.is_object()) bad_field(field, "an object");
  const Json role = given.value("role", Json());
  const Json roles{"system", "developer", "user", "assistant", "tool", "function"};
  if (std::find(roles.begin(), roles.end(), role) == roles.end()) {
    bad_field(field + ".role", "system, developer, user, assistant or tool");
  }
  const Json* content = find_field(given, "content");
  if (content == nullptr && role != "assistant") bad_field(field + ".content", "a string or an array of parts");
  Json message = given;
  message["content"] = read_content(content, field + ".content");
  if (role == "developer") message["role"] = "system";
  if (find_field(message, "tool_calls") != nullptr) open_arguments(message["tool_calls"], field + ".tool_calls");
  return message;
}

// System messages that open the conversation become one. One that the template would refuse, drop or move stays where
// it is as the user's words, joined to theirs because some templates insist that the roles alternate.
Json arrange(Json messages, const ChatFormat& format) {
  Json result = Json::array();
  bool opening = true;
  bool last_was_recast = false;
  for (Json& message : messages) {
    const bool is_system = message["role"] == "system";
    opening = opening && is_system;
    const bool recast = is_system && !(opening ? format.keeps_first_system : format.keeps_late_system);
    if (recast) message["role"] = "user";
    const bool follows_its_kind = !result.empty() && result.back()["role"] == message["role"];
    if (follows_its_kind && (opening || recast || last_was_recast)) {
      result.back()["content"].get_ref<std::string&>() += "\n\n" + message["content"].get<std::string>();
    } else {
      result.push_back(std::move(message));
    }
    last_was_recast = recast;
  }
  return result;
}

Prompt render_conversation(const Json& body, const Service& service, bool must_fit) {
  if (!service.chat) throw ApiError(400, service.why_no_chat);
  const Json* given = find_field(body, "messages");
  if (given == nullptr || !given->is_array() || given->empty()) bad_field("messages", "an array that is not empty");
  Json messages = Json::array();
  size_t bytes = 0;  // but for the assistant's, of which a template may drop the reasoning
  for (const Json& each : *given) {
    const Json& message = messages.emplace_back(read_message(each, messages.size()));
    if (message["role"] != "assistant") bytes += message["content"].get_ref<const std::string&>().size();
  }
  if (must_fit) check_bytes(bytes, "messages", service);
  if (must_fit && std::ssize(messages) > service.limits.context) {
    exceeds_context(messages.size(), "messages", "messages", service);
  }

  ChatOptions options{.add_generation_prompt = boolean_field(body, "add_generation_prompt").value_or(true),
                      .enable_thinking = service.options.thinking,
                      .kwargs = service.options.template_kwargs};
  const Json* given_kwargs = object_field(body, "chat_template_kwargs");
  Json kwargs = given_kwargs != nullptr ? *given_kwargs : Json::object();
  boolean_field(kwargs, "enable_thinking");  // the string "false" would be true
  if (const std::optional<std::string> effort = string_field(body, "reasoning_effort")) {
    options.enable_thinking = effort != "none";
    if (effort != "none") kwargs.emplace("reasoning_effort", *effort);
  }
  return service.chat->renderer.apply(arrange(std::move(messages), *service.chat), nullptr, kwargs, options);
}

// --- The dialects

// A prompt is a text, or an array that holds a token id. Any other array is a batch of them.
void read_prompts(const Json& body, const char* field, bool echo, const Service& service, Call& call) {
  const Json* given = find_field(body, field);
  if (given == nullptr || (given->is_array() && given->empty()))
    bad_field(field, "a text, token ids, or a batch of them");
  const Tokenizer& tokenizer = service.model.tokenizer;
  const size_t most_tokens = std::max<size_t>(kMostTokensInAll, service.limits.context);
  size_t total = 0;
  const auto add = [&](const Json& prompt) {
    if (prompt.is_string()) check_bytes(prompt.get_ref<const std::string&>().size(), field, service);
    const std::vector<Token>& tokens =
        call.task.prompts.emplace_back(read_tokens(prompt, field, tokenizer, {.add_bos = true, .parse_special = true}));
    check_prompt(tokens, field, service);
    total += tokens.size() * (echo ? call.task.copies : 1);
    if (total > most_tokens) bad_field(field, fmt::format("at most {} tokens in all", most_tokens));
    if (echo) call.echoes.push_back(prompt.is_string() ? prompt.get<std::string>() : tokenizer.decode(tokens));
  };
  const auto is_id = [](const Json& item) { return item.is_number(); };
  if (!given->is_array() || std::any_of(given->begin(), given->end(), is_id)) return add(*given);
  if (given->size() * call.task.copies > kMostChoices) {
    bad_field(field, fmt::format("a batch of at most {}, counting each of its 'n' copies", kMostChoices));
  }
  for (const Json& prompt : *given) add(prompt);
}

void read_chat(const Json& body, const Service& service, Call& call) {
  read_generation(body, service, call);
  const std::optional<int64_t> top = integer_field(body, "top_logprobs", 0, kMostLogprobs);
  if (boolean_field(body, "logprobs").value_or(false)) {
    call.task.logprobs = top.value_or(0);
  } else if (top > 0) {
    bad_field("logprobs", "true where 'top_logprobs' is given");
  }
  check_prompt(call.task.prompts.emplace_back(render_conversation(body, service, true).tokens), "messages", service);
}

void read_completion(const Json& body, const Service& service, Call& call) {
  read_generation(body, service, call);
  const Json logprobs = body.value("logprobs", Json());
  if (!logprobs.is_boolean()) call.task.logprobs = integer_field(body, "logprobs", 0, kMostLogprobs);
  if (logprobs == true) call.task.logprobs = 0;
  const bool echo = boolean_field(body, "echo").value_or(false);
  call.task.scores_prompt = echo && call.task.logprobs;
  read_prompts(body, "prompt", echo, service, call);
}

void read_native(const Json& body, const Service& service, Call& call) {
  read_generation(body, service, call);
  if (const auto top = integer_field(body, "n_probs", 0, kMostLogprobs); top > 0) call.task.logprobs = top;
  call.return_tokens = boolean_field(body, "return_tokens").value_or(false);
  read_prompts(body, "prompt", false, service, call);
}

void read_embedding(const Json& body, const Service& service, Call& call) {
  const std::string format = string_field(body, "encoding_format").value_or("float");
  if (format != "float" && format != "base64") bad_field("encoding_format", "float or base64");
  if (integer_field(body, "embd_normalize", -1, kMostInt).value_or(2) != 2)
    unsupported("embd_normalize", ", except as 2");
  call.base64 = format == "base64";
  const int width = service.model.graph.output_width;
  call.dimensions = integer_field(body, "dimensions", 1, width).value_or(width);
  call.task.pooling = service.options.pooling;
  call.task.generation.reuse_prefix = service.options.defaults.reuse_prefix;
  if (const Json* input = find_field(body, "input");
      input != nullptr && !input->empty() && !input->front().is_string()) {
    static std::once_flag warned;
    std::call_once(warned, log_warning,
                   "embeddings were asked of token ids, which must be this model's own; LangChain's OpenAIEmbeddings "
                   "sends tiktoken's unless check_embedding_ctx_length=False");
  }
  read_prompts(body, "input", false, service, call);
}

}  // namespace

std::vector<Token> read_tokens(const Json& value, const char* field, const Tokenizer& tokenizer,
                               EncodeOptions options) {
  if (value.is_string()) return tokenizer.encode(value.get_ref<const std::string&>(), options);
  if (!value.is_array()) bad_field(field, "a text or an array of token ids");
  std::vector<Token> tokens;
  for (const Json& item : value) {
    if (item.is_string()) {
      const std::vector<Token> more = tokenizer.encode(item.get_ref<const std::string&>(), options);
      tokens.insert(tokens.end(), more.begin(), more.end());
    } else {
      tokens.push_back(read_token(item, field, tokenizer));
    }
    options.add_bos = false;
  }
  return tokens;
}

Prompt read_conversation(const Json& body, const Service& service) {
  refuse_unsupported(body);
  return render_conversation(body, service, false);
}

Call read_call(Dialect dialect, const Json& body, const Service& service) {
  const bool embeds = service.options.pooling.has_value();
  if (embeds != (dialect == Dialect::kEmbedding)) {
    throw ApiError(501, embeds ? "this server was started with --embeddings, and serves nothing else"
                               : "this server does not serve embeddings; start one with --embeddings");
  }
  Call call{.dialect = dialect};
  switch (dialect) {
    case Dialect::kChat: read_chat(body, service, call); break;
    case Dialect::kCompletion: read_completion(body, service, call); break;
    case Dialect::kNative: read_native(body, service, call); break;
    case Dialect::kEmbedding: read_embedding(body, service, call); break;
  }
  return call;
}

}  // namespace onebit::server
