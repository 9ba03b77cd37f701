// Stands in for decode.cpp in a build without the image libraries.

#include "base/fail.h"
#include "image/image.h"

namespace onebit::image {

Size read_size(const File& /*file*/) {
  fail(ErrorCode::kUnsupported, "this build of onebit reads no images (ONEBIT_IMAGES is off)");
}

Bitmap decode(const File& file) { return {read_size(file), {}}; }

}  // namespace onebit::image
