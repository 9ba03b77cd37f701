#pragma once

// Chooses the type that each tensor is written as.

#include "models/import/source.h"

namespace onebit {

using models::Source;
using models::SourceTensor;

struct TypeChoice {
  Type type = Type::kF32;
  bool copy = false;  // the source's bytes are copied unchanged
  // The type has at most two bits a weight, and held a sample of the rows exactly.
  bool lossless = false;
};

struct TypePlan {
  std::vector<TypeChoice> choices;  // one for each of the source's tensors
  std::vector<std::string> notes;
  std::vector<std::string> warnings;
};

TypePlan plan_types(const Source& source, std::optional<Type> wanted);

// Whether a BitNet checkpoint stores or scales the tensor as a ternary matrix.
bool is_marked_ternary(const SourceTensor& source);

// Reads and encodes a row. Returns whether it was 1-bit or ternary already, and so was not rounded;
// false for a float type. An error names the tensor. `scratch` holds a row of floats.
bool encode_source_row(const SourceTensor& source, int64_t row, Type type, float* scratch,
                       uint8_t* out);

}  // namespace onebit
