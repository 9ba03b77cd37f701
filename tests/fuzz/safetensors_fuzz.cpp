// Whatever the bytes, the reader either throws Error or gives tensors that lie in the file and can
// hold their shapes.

#include <cstdlib>

#include "base/error.h"
#include "formats/safetensors/safetensors.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  try {
    for (const auto& [name, tensor] : onebit::parse_safetensors({data, size}, "input")) {
      size_t elements = 1;
      for (const int64_t extent : tensor.shape) elements *= extent;
      if (tensor.bytes.size() < elements) std::abort();
      if (elements != 0 && (tensor.bytes.data() < data || &tensor.bytes.back() >= data + size))
        std::abort();
    }
  } catch (const onebit::Error&) {
    return 0;
  }
  return 0;
}
