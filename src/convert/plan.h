#pragma once

// Chooses the type that each tensor is written as.

#include "convert/source.h"

namespace onebit {

struct TypeChoice {
  Type type = Type::kF32;
  bool copy = false;  // the source's bytes are the result
  bool lossless =
      false;  // the type has at most two bits a weight, and it keeps a sample of the rows
};

struct TypePlan {
  std::vector<TypeChoice> choices;  // one for each of the source's tensors
  std::vector<std::string> notes;
  std::vector<std::string> warnings;
};

TypePlan plan_types(const Source& source, std::optional<Type> wanted);

// SourceTensor::read_row, then encode_row, with an error that names the tensor. `scratch` holds a
// row of floats.
bool encode_source_row(const SourceTensor& source, int64_t row, Type type, float* scratch,
                       uint8_t* out);

}  // namespace onebit
