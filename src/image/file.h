#pragma once

// An image as a user gives it: the bytes of a PNG, JPEG or WebP file, not yet decoded.

#include <memory>
#include <string>
#include <vector>

namespace onebit::image {

struct File {
  std::string name;  // for messages: a path, or the place in a request
  std::string bytes;
  std::string problem = {};  // if not empty, why there are no bytes
};

using SharedFile = std::shared_ptr<const File>;
using Files = std::vector<SharedFile>;

constexpr size_t kMaxFileBytes = size_t{64} << 20;
constexpr size_t kMaxImagesInPrompt = 256;

}  // namespace onebit::image
