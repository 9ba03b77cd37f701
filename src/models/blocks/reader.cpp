#include "models/blocks/reader.h"

#include <algorithm>
#include <cmath>

#include "base/fail.h"
#include "base/log.h"

namespace onebit::models {
namespace {

// Keys that converters write for every model, with the value at which each changes nothing.
constexpr std::pair<std::string_view, double> kNeutralValues[] = {
    {"attention.causal", 1},
    {"attention.clamp_kqv", 0},
    {"attention.max_alibi_bias", 0},
    {"attention.sliding_window", 0},
    {"attn_logit_softcapping", 0},
    {"embedding_scale", 1},
    {"expert_count", 0},
    {"expert_group_count", 1},
    {"expert_group_used_count", 1},
    {"expert_used_count", 0},
    {"final_logit_softcapping", 0},
    {"logit_scale", 1},
    {"residual_scale", 1},
    {"use_parallel_residual", 0},
};

// Keys that describe the model and have no part in its logits.
constexpr std::string_view kDescriptiveKeys[] = {"attention.layer_norm_epsilon",
                                                 "pooling_type",
                                                 "rope.scaling.finetuned",
                                                 "tensor_data_layout",
                                                 "vocab_size",
                                                 "onebit.window",
                                                 "onebit.query_prefix",
                                                 "onebit.document_prefix"};

bool is_harmless(const Metadata& metadata, const std::string& key, std::string_view name) {
  if (std::ranges::find(kDescriptiveKeys, name) != std::end(kDescriptiveKeys)) return true;
  const MetaValue& value = *metadata.find(key);
  if (value.is_array || value.type == MetaType::kString) return false;
  const double number = value.type == MetaType::kBool ? metadata.boolean(key).value_or(false)
                                                      : metadata.real(key).value_or(0);
  return std::ranges::find(kNeutralValues, std::pair(name, number)) != std::end(kNeutralValues);
}

std::string pattern_text(const std::vector<int64_t>& shape) {
  std::string text;
  for (const int64_t size : shape) {
    text += (text.empty() ? "" : ", ") + (size == 0 ? std::string("any") : std::to_string(size));
  }
  return "[" + text + "]";
}

// Compares a tensor's shape with a pattern in which 0 matches any size. Trailing 1s are ignored.
bool has_shape(const Tensor& tensor, const std::vector<int64_t>& shape) {
  for (size_t i = 0; i < std::max(shape.size(), tensor.shape.size()); ++i) {
    const int64_t wanted = i < shape.size() ? shape[i] : 1;
    if (wanted != 0 && wanted != (i < tensor.shape.size() ? tensor.shape[i] : 1)) return false;
  }
  return true;
}

}  // namespace

Reader::Reader(const ModelFile& file, std::string_view architecture, int context, bool drafts)
    : metadata_(file.metadata),
      prefix_(std::string(architecture) + "."),
      rotation_(file),
      context_(context),
      drafts_(drafts) {
  for (const Tensor& tensor : file.tensors) {
    tensors_.emplace(tensor.name, &tensor);
    untaken_tensors_.insert(tensor.name);
  }
}

int Reader::context() { return context_ > 0 ? context_ : count("context_length", 1 << 30); }

bool Reader::has(std::string_view key) const {
  return metadata_.find(prefix_ + std::string(key)) != nullptr;
}

const std::string& Reader::take(std::string_view key) {
  return *taken_keys_.insert(prefix_ + std::string(key)).first;
}

void Reader::ignore(std::string_view key) { take(key); }

void Reader::refuse(std::string_view key, std::string_view what) const {
  fail(ErrorCode::kUnsupported, "metadata {}{} asks for {}, which is not implemented", prefix_, key,
       printable(what));
}

int Reader::count(std::string_view key, int max, std::optional<int> fallback) {
  const std::string& name = take(key);
  const std::optional<int64_t> value = metadata_.integer(name);
  if (!value && !fallback) fail(ErrorCode::kBadInput, "metadata {} is missing", name);
  const int64_t result = value ? *value : *fallback;
  if (result < 1 || result > max)
    fail(ErrorCode::kBadInput, "metadata {} is {}, not 1 to {}", name, result, max);
  return static_cast<int>(result);
}

int Reader::count_or_zero(std::string_view key, int max) {
  return metadata_.integer(take(key)).value_or(0) == 0 ? 0 : count(key, max);
}

std::optional<std::vector<int>> Reader::list(std::string_view key, int layers, int max) {
  const std::string& name = take(key);
  const MetaValue* value = metadata_.find(name);
  if (value == nullptr || !value->is_array) return {};
  const MetaValue::Integers& items = *metadata_.integers(name);
  if (std::ssize(items) < layers) {
    fail(ErrorCode::kBadInput, "metadata {} has {} items, for {} layers", name, items.size(),
         layers);
  }
  std::vector<int> result;
  for (int i = 0; i < layers; ++i) {
    if (items[i] < 0 || items[i] > max) {
      fail(ErrorCode::kBadInput, "metadata {} holds {}, not 0 to {}", name, items[i], max);
    }
    result.push_back(static_cast<int>(items[i]));
  }
  return result;
}

std::vector<int> Reader::counts(std::string_view key, int layers, int max,
                                std::optional<int> fallback) {
  std::optional<std::vector<int>> each = list(key, layers, max);
  return each ? std::move(*each) : std::vector<int>(layers, count(key, max, fallback));
}

bool Reader::flag(std::string_view key, bool fallback) {
  return metadata_.boolean(take(key)).value_or(fallback);
}

std::optional<double> Reader::real(std::string_view key) {
  const std::string& name = take(key);
  const std::optional<double> value = metadata_.real(name);
  if (value && (!std::isfinite(*value) || *value < 0))
    fail(ErrorCode::kBadInput, "metadata {} is {}", name, *value);
  return value;
}

double Reader::positive(std::string_view key, std::optional<double> fallback) {
  const std::optional<double> value = real(key);
  if (!value && !fallback) fail(ErrorCode::kBadInput, "metadata {}{} is missing", prefix_, key);
  if (value == 0.0)
    fail(ErrorCode::kBadInput, "metadata {}{} is 0, but must be positive", prefix_, key);
  return value ? *value : *fallback;
}

std::optional<std::string> Reader::string(std::string_view key) {
  return metadata_.string(take(key));
}

const Tensor* Reader::optional_tensor(const std::string& name, const std::vector<int64_t>& shape) {
  const auto entry = tensors_.find(name);
  if (entry == tensors_.end()) return nullptr;
  untaken_tensors_.erase(name);
  const Tensor* tensor = entry->second;
  if (!has_shape(*tensor, shape)) {
    fail(ErrorCode::kBadInput, "tensor {} has shape {}, but the metadata calls for {}", name,
         pattern_text(tensor->shape), pattern_text(shape));
  }
  return tensor;
}

const Tensor& Reader::tensor(const std::string& name, const std::vector<int64_t>& shape) {
  const Tensor* found = optional_tensor(name, shape);
  if (found == nullptr) {
    // A mixture of experts lacks the dense feed-forward tensors. Naming its key explains more than
    // naming the missing tensor.
    if (const std::string key = prefix_ + "expert_count";
        !taken_keys_.contains(key) && metadata_.integer(key) > 0) {
      refuse("expert_count", "a mixture of experts in this architecture");
    }
    fail(ErrorCode::kBadInput, "tensor {} is missing", name);
  }
  return *found;
}

void Reader::ignore_tensors(const std::string& prefix) {
  std::erase_if(untaken_tensors_, [&](std::string_view name) { return name.starts_with(prefix); });
  rotation_.ignore(prefix);
}

void Reader::refuse_leftovers() const {
  for (const auto& [key, value] : metadata_.entries()) {
    if (!key.starts_with(prefix_) || taken_keys_.contains(key)) continue;
    if (is_harmless(metadata_, key, std::string_view(key).substr(prefix_.size()))) continue;
    fail(ErrorCode::kUnsupported, "metadata {} may change the arithmetic and is not implemented",
         printable(key));
  }
  if (!untaken_tensors_.empty()) {
    fail(ErrorCode::kUnsupported,
         "tensor {} has no place in this architecture as it is implemented",
         printable(*untaken_tensors_.begin()));
  }
  rotation_.refuse_leftovers();
}

}  // namespace onebit::models
