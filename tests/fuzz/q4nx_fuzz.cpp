// The input is config.json, a NUL and model.q4nx. The reader either throws Error or gives tensors
// that can be read to their ends.

#include <algorithm>

#include "base/error.h"
#include "formats/q4nx/q4nx.h"
#include "models/import/q4nx_config.h"
#include "quant/decode.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const size_t length = std::find(data, data + size, 0) - data;
  try {
    const onebit::ModelFile model = onebit::parse_q4nx(
        std::span(data, size).subspan(std::min(length + 1, size)),
        onebit::q4nx::read_config({reinterpret_cast<const char*>(data), length}), "input");
    for (const onebit::Tensor& tensor : model.tensors) onebit::decode_matrix(tensor.matrix);
  } catch (const onebit::Error&) {
    return 0;
  }
  return 0;
}
