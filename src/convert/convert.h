#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "quant/types.h"

namespace onebit {

// Changes whenever the same source and options would give other bytes. Caches of converted models
// put it in their key.
inline constexpr int kConverterVersion = 1;

struct ConvertOptions {
  // The type of the matrices; vectors are always F32. With none, each matrix keeps the values that
  // the source has.
  std::optional<Type> type;
  int threads = 0;        // 0: one for each core
  std::string name;       // for general.name, in place of the source's
  std::string tokenizer;  // a tokenizer.json, in place of the source's own
  // Told how many weights are written and how many there are, on the calling thread. It may throw
  // to stop.
  std::function<void(uint64_t done, uint64_t total)> progress;
};

struct ConvertResult {
  std::string architecture;
  uint64_t weights = 0;
  uint64_t bytes = 0;           // of the file
  std::map<Type, int> tensors;  // how many of each type
};

// What ConvertOptions::type may be.
std::vector<Type> convertible_types();

// Writes `source`, a folder of safetensors or a GGUF, to the GGUF `output`, which appears only once
// it is whole. Fallback types and ruinous rounding are announced through base/log.h before the
// first call of `progress`.
ConvertResult convert(const std::string& source, const std::string& output,
                      const ConvertOptions& options = {});

}  // namespace onebit
