#include "capi/arguments.h"

#include <algorithm>

#include "base/log.h"
#include "sampling/parameters.h"

namespace onebit::capi {
namespace {

constexpr size_t kLargestStruct = 4096;
constexpr int kMaxThreads = 1024;
constexpr int kMaxTokens = 1 << 24;

template <class Number>
constexpr auto kModelDefault = static_cast<Number>(ONEBIT_MODEL_DEFAULT);

template <class Number>
void set_if_given(Number given, Number& setting) {
  if (given != kModelDefault<Number>) setting = given;
}

// Copies a caller's struct. Fields that one from an earlier release lacks become zero, and one from
// a later release passes if its unknown fields are all zero.
template <class Struct>
Struct read_struct(const Struct& given, const char* name) {
  check_size<Struct>(given.size, name);
  const size_t known = std::min(given.size, sizeof given);
  const std::span bytes(reinterpret_cast<const char*>(&given), given.size);
  if (std::ranges::any_of(bytes.subspan(known), [](char byte) { return byte != 0; })) {
    fail(ErrorCode::kUnsupported, "{} sets a field that libonebit {} does not have", name,
         ONEBIT_VERSION);
  }
  Struct whole{};
  std::memcpy(&whole, bytes.data(), known);
  return whole;
}

int within(int value, int min, int max, const char* name) {
  if (value < min || value > max)
    fail(ErrorCode::kBadInput, "`{}` is {}, not {} to {}", name, value, min, max);
  return value;
}

std::optional<int> limit(int value, const char* name) {
  if (value < -1) fail(ErrorCode::kBadInput, "`{}` is {}; -1 means no limit", name, value);
  return value == -1 ? std::nullopt : std::optional(value);
}

Role parse_role(std::string_view name) {
  if (name == "system") return Role::kSystem;
  if (name == "user") return Role::kUser;
  if (name == "assistant") return Role::kAssistant;
  fail(ErrorCode::kBadInput, "a message's role is '{}', not system, user or assistant",
       printable(name));
}

SamplingOverrides sampling_overrides(const onebit_options& options) {
  SamplingOverrides overrides;
  for (const auto& [name, value] : array(options.parameters, options.parameter_count, "parameters"))
    overrides.set(&required(name, "parameters[i].name"), value);
  if (options.samplers != nullptr) {
    const ParsedSamplers parsed = parse_sampler_list(options.samplers);
    if (!parsed.unknown.empty())
      fail(ErrorCode::kBadInput, "'{}' names no sampler", printable(parsed.unknown.front()));
    overrides.samplers = parsed.samplers;
  }
  if (options.dry_breakers != nullptr || options.dry_breaker_count > 0) {
    std::vector<std::string>& breakers = overrides.dry_sequence_breakers.emplace();
    for (const char* text : array(options.dry_breakers, options.dry_breaker_count, "dry_breakers"))
      breakers.emplace_back(&required(text, "dry_breakers[i]"));
  }
  return overrides;
}

}  // namespace

void check_size(size_t given, size_t first, size_t own, const char* name) {
  if ((given < own && given != first) || given > kLargestStruct) {
    fail(ErrorCode::kBadInput,
         "the size of {} is given as {}; set it with sizeof, which is {} here", name, given, own);
  }
}

onebit_options default_options() {
  return {.size = sizeof(onebit_options),
          .seed = -1,
          .max_tokens = -1,
          .reasoning_budget = -1,
          .temperature = kModelDefault<float>,
          .top_k = kModelDefault<int32_t>,
          .top_p = kModelDefault<float>,
          .min_p = kModelDefault<float>,
          .repeat_penalty = kModelDefault<float>,
          .presence_penalty = kModelDefault<float>};
}

onebit_options read_options(const onebit_options* given) {
  return given != nullptr ? read_struct(*given, "onebit_options") : default_options();
}

LoadOptions load_options(const char* path, const onebit_load_options* given) {
  LoadOptions made{.model = {.model = &required(path, "path")}};
  if (given == nullptr) return made;
  const onebit_load_options options = read_struct(*given, "onebit_load_options");
  if (options.device != nullptr) made.model.device.device = options.device;
  if (options.isa != nullptr) made.model.device.isa = options.isa;
  if (options.chat_template != nullptr) made.chat_template = options.chat_template;
  made.model.device.threads = within(options.threads, 0, kMaxThreads, "threads");
  made.model.plan.memory_budget = options.memory_budget;
  made.model.plan.context = within(options.context, 0, kMaxTokens, "context");
  made.model.plan.batch_rows = within(options.batch_tokens, 0, kMaxTokens, "batch_tokens");
  if (options.byte_cache != 0) made.model.plan.cache_types = {KvCacheType::kQ8, KvCacheType::kQ8};
  made.max_context = within(options.most_context, 0, kMaxTokens, "most_context");
  made.model.hidden_states = options.embeddings != 0;
  for (const onebit_adapter& adapter : array(options.adapters, options.adapter_count, "adapters"))
    made.model.adapters.push_back(
        {&required(adapter.path, "adapters[i].path"), static_cast<float>(adapter.scale)});
  return made;
}

Request make_request(const onebit_options& options, const SamplingOptions& defaults) {
  Request request{.max_tokens = limit(options.max_tokens, "max_tokens"),
                  .sampling = defaults,
                  .ignore_eos = options.ignore_end != 0};
  set_if_given(options.temperature, request.sampling.temperature);
  set_if_given(options.top_k, request.sampling.top_k);
  set_if_given(options.top_p, request.sampling.top_p);
  set_if_given(options.min_p, request.sampling.min_p);
  set_if_given(options.repeat_penalty, request.sampling.repeat_penalty);
  set_if_given(options.presence_penalty, request.sampling.presence_penalty);
  request.sampling = sampling_overrides(options).over(request.sampling);
  const auto scales = array(options.adapter_scales, options.adapter_scale_count, "adapter_scales");
  request.lora.assign(scales.begin(), scales.end());
  if (options.seed != -1) request.sampling.seed = static_cast<uint64_t>(options.seed);
  for (const char* text : array(options.stop, options.stop_count, "stop")) {
    if (required(text, "stop[i]") == '\0') fail(ErrorCode::kBadInput, "a stop string is empty");
    request.stop.emplace_back(text);
  }
  return request;
}

OutputFormat output_format(const onebit_options& options) {
  if (options.json_schema != nullptr && options.grammar != nullptr) {
    fail(ErrorCode::kBadInput, "`json_schema` and `grammar` are both set");
  }
  if (options.json_schema != nullptr) return {OutputFormat::Kind::kJsonSchema, options.json_schema};
  if (options.grammar != nullptr) return {OutputFormat::Kind::kGrammar, options.grammar};
  return {};
}

Conversation make_conversation(std::span<const onebit_message> messages,
                               const onebit_options& options) {
  if (messages.empty()) fail(ErrorCode::kBadInput, "there are no messages");
  Conversation conversation{.output = output_format(options)};
  conversation.thinking.budget = limit(options.reasoning_budget, "reasoning_budget");
  for (const onebit_message& message : messages) {
    conversation.turns.push_back(
        {parse_role(&required(message.role, "role")), &required(message.content, "content")});
  }
  return conversation;
}

}  // namespace onebit::capi
