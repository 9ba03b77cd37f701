#pragma once

// `onebit convert`, between all the containers. It lies here because Q4NX's writer does.

#include "hub/resolve.h"

namespace onebit {

enum class Container { kGguf, kOnebp, kQ4nx };

struct ExportOptions {
  std::string output;
  Container container = Container::kGguf;
  std::optional<Type> type;  // of the matrices; with none they keep their values
  std::string tokenizer;     // a tokenizer.json, in place of the model's own
  ProgressFn progress;
};

// Writes any MODEL. Where that takes two steps, a temporary GGUF lies beside the output between
// them.
void export_model(const std::string& model, const ExportOptions& options);

}  // namespace onebit
