// Whatever the bytes, the reader either throws Error or gives tensors that can be read to their
// ends.

#include "base/error.h"
#include "formats/gguf/gguf.h"
#include "quant/decode.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  try {
    const onebit::ModelFile model = onebit::parse_gguf({data, size}, "input");
    for (const onebit::Tensor& tensor : model.tensors) onebit::decode_matrix(tensor.matrix);
  } catch (const onebit::Error&) {
    return 0;
  }
  return 0;
}
