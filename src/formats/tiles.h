#pragma once

// What Q4NX and the older versions of 1BP share: matrices as grids of tiles, with a scale for each
// 32 weights of a row.

#include <array>
#include <functional>

#include "base/memory.h"
#include "formats/model_file.h"

namespace onebit {

inline constexpr int kTileRows = 32;
inline constexpr int kTileColumns = 256;
inline constexpr int kGroupColumns = 32;
inline constexpr int kTileGroups = kTileColumns / kGroupColumns;

// 32 quantised weights of one row. Weight i is codes[i] * scale + zero.
struct CodedGroup {
  float scale = 0;
  float zero = 0;
  std::array<int8_t, kGroupColumns> codes{};

  float weight(int64_t i) const { return static_cast<float>(codes[i]) * scale + zero; }
};

// Adds a tensor with no data yet. The caller must have checked that its rows are whole blocks of
// `type`.
Tensor& add_tensor(ModelFile& model, std::string name, std::vector<int64_t> shape, Type type);

// Adds an F32 vector that the model owns.
void add_vector(ModelFile& model, std::string name, const std::vector<float>& values);

// Both allocate and fill the tensor's bytes, which the model then owns, and throw for a number that
// the tensor's type cannot hold. fill_from_groups writes Q4_1 (codes from 0 to 15) or Q8_0 (no zero
// point); `group` indexes a row's groups of 32 weights.
void fill_from_groups(ModelFile& model, Tensor& tensor,
                      const std::function<CodedGroup(int64_t row, int64_t group)>& get);
void fill_from_floats(ModelFile& model, Tensor& tensor,
                      const std::function<void(int64_t row, float* out)>& get);

}  // namespace onebit
