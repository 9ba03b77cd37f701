#include "convert/plan.h"

#include <algorithm>
#include <map>

#include "base/fail.h"
#include "base/log.h"
#include "quant/encode.h"

namespace onebit {
namespace {

using models::Coding;

constexpr int64_t kSampleRows = 16;

std::string_view name_of(Type type) { return type_info(type).name; }

bool is_float(Type type) { return type_info(type).block_weights == 1; }

bool fits(const SourceTensor& source, Type type) {
  return source.tensor.matrix.columns % type_info(type).block_weights == 0;
}

// Whether --type applies to the tensor: it does to the matrices that every GGUF reader takes in any
// type. Others, such as routers and convolutions, keep their own.
bool is_retypable(const Tensor& tensor) {
  constexpr std::string_view kNames[] = {"token_embd",       "per_layer_token_embd",
                                         "output",           "attn_q",
                                         "attn_k",           "attn_v",
                                         "attn_qkv",         "attn_qkv_gate",
                                         "attn_q_a",         "attn_q_b",
                                         "attn_kv_a_mqa",    "attn_k_b",
                                         "attn_v_b",         "attn_output",
                                         "attn_gate",        "ssm_in",
                                         "ssm_out",          "in_proj",
                                         "out_proj",         "shared_out",
                                         "eh_proj",          "ffn_gate",
                                         "ffn_up",           "ffn_down",
                                         "ffn_gate_exps",    "ffn_up_exps",
                                         "ffn_gate_up_exps", "ffn_down_exps",
                                         "ffn_gate_shexp",   "ffn_up_shexp",
                                         "ffn_down_shexp",   "ffn_latent_down",
                                         "ffn_latent_up"};
  std::string_view name = tensor.name;
  if (tensor.shape.size() < 2 || !name.ends_with(".weight")) return false;
  name.remove_suffix(7);
  if (name.starts_with("v.blk.") || name.starts_with("v.deepstack.") || name.starts_with("mm."))
    return true;
  return std::ranges::find(kNames, name.substr(name.rfind('.') + 1)) != std::end(kNames);
}

// Whether a sample of the rows is 1-bit or ternary already, in a way that `type` can hold.
bool holds_exactly(const SourceTensor& source, Type type) {
  if (!fits(source, type)) return false;
  const Matrix& matrix = source.tensor.matrix;
  std::vector<float> values(matrix.columns);
  std::vector<uint8_t> bytes(row_bytes(type, matrix.columns));
  for (int64_t i = 0; i < kSampleRows; ++i) {
    if (!encode_source_row(source, matrix.rows * i / kSampleRows, type, values.data(),
                           bytes.data()))
      return false;
  }
  return true;
}

// The next type to try when rows fit no block of `type`: one with shorter blocks and no fewer bits.
Type fallback(Type type) {
  if (is_low_bit(type)) return Type::kQ4_0;
  if (type == Type::kQ4_K) return Type::kQ5_0;
  return type == Type::kQ5_K || type == Type::kQ6_K ? Type::kQ8_0 : Type::kF16;
}

Type first_that_fits(const SourceTensor& source, Type type) {
  while (!fits(source, type)) type = fallback(type);
  return type;
}

struct Decision {
  Type type;
  std::string reason;  // for the log: why `type` is not the requested one; empty if it is
};

// Chooses a matrix's type when `wanted` is requested. `is_head` marks the LM head, and `in_bitnet`
// a checkpoint that says which of its matrices are ternary.
Decision decide(const SourceTensor& source, Type wanted, bool is_head, bool in_bitnet = false) {
  const Matrix& matrix = source.tensor.matrix;
  if (matrix.type == wanted && source.coding == Coding::kPlain) return {wanted};
  if (is_float(wanted) && fits(source, wanted)) return {wanted};
  if (holds_exactly(source, wanted)) return {wanted};

  const std::string misfit =
      fmt::format("rows of {} do not divide into {}'s blocks of {}", matrix.columns,
                  name_of(wanted), type_info(wanted).block_weights);
  if (is_low_bit(wanted) && (wanted != Type::kQ1_0 || !fits(source, wanted)) &&
      holds_exactly(source, Type::kQ2_0)) {
    return {Type::kQ2_0,
            fits(source, wanted)
                ? fmt::format("{} cannot hold these low-bit weights exactly", name_of(wanted))
                : misfit};
  }
  const bool coarse = type_info(wanted).block_bytes * 8 < type_info(wanted).block_weights * 6;
  if (coarse && (is_head || (is_low_bit(wanted) && source.tensor.name == "token_embd.weight"))) {
    return {first_that_fits(source, Type::kQ6_K),
            "the embedding and the output head suffer most from rounding"};
  }
  if (in_bitnet && is_low_bit(wanted) && !is_marked_ternary(source))
    return {first_that_fits(source, Type::kQ8_0), "the model keeps these weights unquantised"};
  return {first_that_fits(source, wanted), fits(source, wanted) ? "" : misfit};
}

// The type that keeps a tensor's values when none is asked for.
Type own_type(const SourceTensor& source) {
  const Type type = source.tensor.matrix.type;
  if (source.tensor.shape.size() == 1) return Type::kF32;
  if (source.coding != Coding::kPlain) return decide(source, Type::kTQ2_0, false).type;
  if (source.scale != 1) return holds_exactly(source, Type::kTQ2_0) ? Type::kTQ2_0 : Type::kF32;
  return type == Type::kQ2_0_128 ? Type::kPQ2_0 : type;
}

// Counts the tensors that one message is about, and remembers the first one's name.
struct Tally {
  int count = 0;
  std::string first;

  void add(const Tensor& tensor) {
    if (count++ == 0) first = printable(tensor.name);
  }
  std::string text() const {
    return count == 1 ? first : fmt::format("{} tensors, such as {}", count, first);
  }
};

}  // namespace

bool is_marked_ternary(const SourceTensor& source) {
  return source.coding != Coding::kPlain || source.scale != 1;
}

bool encode_source_row(const SourceTensor& source, int64_t row, Type type, float* scratch,
                       uint8_t* out) {
  source.read_row(row, scratch);
  try {
    return encode_row(type, scratch, source.tensor.matrix.columns, out);
  } catch (const Error& error) {
    fail(error.code(), "tensor {}: {}", printable(source.tensor.name), error.what());
  }
}

TypePlan plan_types(const Source& source, std::optional<Type> wanted) {
  const auto is_output = [](const SourceTensor& each) {
    return each.tensor.name == "output.weight";
  };
  const std::string_view head =
      std::ranges::any_of(source.tensors, is_output) ? "output.weight" : "token_embd.weight";

  const bool in_bitnet = std::ranges::any_of(source.tensors, is_marked_ternary);

  TypePlan plan;
  std::map<std::pair<Type, std::string>, Tally> exceptions;
  Tally ruined;
  Tally rounded_twice;
  for (const SourceTensor& each : source.tensors) {
    const Tensor& tensor = each.tensor;
    const Type stored = tensor.matrix.type;
    const auto [type, reason] = wanted && is_retypable(tensor)
                                    ? decide(each, *wanted, tensor.name == head, in_bitnet)
                                    : Decision{own_type(each)};
    const bool copy =
        !is_float(type) && (type == stored || (type == Type::kPQ2_0 && stored == Type::kQ2_0_128));
    const bool rounded = !copy && !is_float(type) && !holds_exactly(each, type);
    plan.choices.push_back({type, copy, is_low_bit(type) && !rounded});
    if (!reason.empty()) exceptions[{type, reason}].add(tensor);
    if (rounded && is_low_bit(type)) ruined.add(tensor);
    if (rounded && !is_float(stored) && !is_low_bit(type)) rounded_twice.add(tensor);
  }

  for (const auto& [cause, tally] : exceptions) {
    plan.notes.push_back(
        fmt::format("fallback to {} for {}: {}", name_of(cause.first), tally.text(), cause.second));
  }
  if (ruined.count != 0) {
    plan.warnings.push_back(fmt::format(
        "rounding an ordinary model to 1 or 2 bits ruins it: {} is for models trained that way, "
        "and changes the weights of {}. Q4_K and Q4_0 are the smallest types that keep a model "
        "usable",
        name_of(wanted.value_or(Type::kTQ2_0)), ruined.text()));
  }
  if (rounded_twice.count != 0) {
    plan.warnings.push_back(fmt::format(
        "the source is quantised already ({}); converting from its F16 or BF16 original loses less",
        rounded_twice.text()));
  }
  return plan;
}

}  // namespace onebit
