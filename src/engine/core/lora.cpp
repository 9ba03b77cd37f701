#include "engine/core/lora.h"

#include <bit>
#include <cmath>

#include "base/fail.h"
#include "engine/state/hash.h"

namespace onebit {

void check_lora_scale(double scale) {
  if (std::abs(scale) <= kMaxLoraScale) return;
  fail(ErrorCode::kUsage, "a LoRA adapter's scale must be from -{0} to {0}, not {1:g}",
       kMaxLoraScale, scale);
}

std::vector<float> default_lora_scales(const Model& model) {
  std::vector<float> scales;
  scales.reserve(model.adapters.size());
  for (const LoadedLora& adapter : model.adapters) scales.push_back(adapter.scale);
  return scales;
}

CacheScope::Digest lora_digest(const Model& model, std::span<const float> scales) {
  Hasher hasher;
  for (size_t i = 0; i < scales.size(); ++i) {
    if (scales[i] == 0) continue;
    hasher.add({static_cast<int64_t>(model.adapters[i].hash), std::bit_cast<int32_t>(scales[i])});
  }
  return std::bit_cast<CacheScope::Digest>(hasher.value());
}

void append_lora_rows(const Model& model, std::span<const float> scales, int rows,
                      std::vector<float>& input) {
  const Program& program = model.graph.program;
  const size_t width = program.values[program.inputs.back().value].width;
  for (int row = 0; row < rows; ++row) {
    input.insert(input.end(), scales.begin(), scales.end());
    input.resize(input.size() + width - scales.size());
  }
}

}  // namespace onebit
