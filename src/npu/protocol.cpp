#include "npu/protocol.h"

#include <bit>
#include <nlohmann/json.hpp>

#include "base/fail.h"
#include "base/log.h"

namespace onebit::npu {
namespace {

using Json = nlohmann::json;

// Returns the value at a JSON pointer, or null if there is none.
const Json& at(const Json& root, const char* path) {
  static const Json kNull;
  const Json::json_pointer pointer(path);
  return root.contains(pointer) ? root[pointer] : kNull;
}

std::string text_at(const Json& root, const char* path) {
  return at(root, path).is_string() ? at(root, path).get<std::string>() : "";
}

// Whether the constraint dictates the reply, which the NPU's runtime cannot enforce. An output
// format bans most tokens from the first step on. The grammar of optional tool calls bans few, so
// it is let through and the reply is checked against it token by token.
bool forces_output(Constraint& constraint, int vocabulary) {
  const std::span<const uint64_t> mask = constraint.allowed();
  int allowed = 0;
  for (const uint64_t word : mask) allowed += std::popcount(word);
  return !mask.empty() && allowed < vocabulary / 4;
}

}  // namespace

void require_servable(const Request& request, int vocabulary) {
  const SamplingOptions& sampling = request.sampling;
  const SamplingOptions usual;
  validate(sampling, vocabulary);
  const bool random = sampling.temperature > 0 && sampling.top_k != 1;
  const bool penalised = sampling.repeat_penalty != 1 || sampling.presence_penalty != 0 ||
                         sampling.frequency_penalty != 0;
  SamplingOptions plain = sampling;
  plain.samplers = {SamplerKind::kPenalties, SamplerKind::kTopK, SamplerKind::kTopP,
                    SamplerKind::kMinP, SamplerKind::kTemperature};
  const std::pair<bool, const char*> wants[] = {
      {request.wants_distribution, "post_sampling_probs"},
      {random && (sampling.mirostat != 0 || sampling.dynatemp_range > 0),
       "Mirostat or a dynamic temperature"},
      {active_samplers(sampling) != active_samplers(plain),
       "samplers other than penalties, top-k, top-p and temperature, in that order"},
      {request.pooling.has_value(), "embeddings"},
      {request.wants_logits || request.on_prompt_logits, "logprobs"},
      {request.constraint && forces_output(*request.constraint, vocabulary),
       "a grammar, a response_format or a required tool call"},
      {request.ignore_eos, "ignore_eos"},
      {!sampling.logit_bias.empty(), "logit_bias"},
      {random && sampling.seed, "a seed"},
      {random && sampling.min_p != 0 && sampling.min_p != usual.min_p, "min_p"},
      {penalised && sampling.repeat_last_n != usual.repeat_last_n, "repeat_last_n"},
      {sampling.repeat_penalty < 1 || sampling.presence_penalty < 0 ||
           sampling.frequency_penalty < 0,
       "a penalty that favours repeats"}};
  for (const auto& [wanted, what] : wants) {
    if (wanted)
      fail(ErrorCode::kUnsupported, "the NPU's runtime does not support {}; the CPU and the GPU do",
           what);
  }
}

std::string request_body(const RuntimeRequest& request, const SamplingOptions& sampling,
                         int vocabulary) {
  const bool greedy = sampling.temperature == 0;
  const int top_k = sampling.top_k > 0 ? std::min(sampling.top_k, vocabulary) : vocabulary;
  const Json message{{"role", "user"}, {"content", request.prompt}};
  return Json{{"model", request.model},
              {"messages", Json::array({message})},
              {"stream", true},
              {"max_tokens", request.max_tokens},
              {"think", request.think},
              {"temperature", greedy ? 1 : sampling.temperature},
              {"top_k", greedy ? 1 : top_k},
              {"top_p", greedy ? 1 : sampling.top_p},
              {"min_p", 0},  // the runtime reads min_p as an integer, so it cannot be used
              {"repetition_penalty", sampling.repeat_penalty},
              {"presence_penalty", sampling.presence_penalty},
              {"frequency_penalty", sampling.frequency_penalty}}
      .dump();
}

RuntimeEvent parse_event(std::string_view json) {
  const Json root = Json::parse(json, nullptr, false);
  if (!root.is_object())
    fail(ErrorCode::kDevice, "the NPU's runtime sent something other than JSON");
  RuntimeEvent event{
      .text = text_at(root, "/choices/0/delta/reasoning_content") +
              text_at(root, "/choices/0/delta/content"),
      .finish = text_at(root, "/choices/0/finish_reason"),
      .error = printable(text_at(root, "/error") + text_at(root, "/error/message"), 400),
      .request_at_fault = at(root, "/error/code") == 400};
  if (!at(root, "/choices/0/delta/tool_calls").is_null())
    event.error = "it took part of the reply for a tool call of its own";
  return event;
}

std::string loaded_model(std::string_view json) {
  return text_at(Json::parse(json, nullptr, false), "/models/0/name");
}

}  // namespace onebit::npu
