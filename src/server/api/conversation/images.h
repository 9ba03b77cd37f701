#pragma once

// Reads the images of a request. They must be in the request itself: the server fetches no URL and
// opens no path.

#include <string>

#include "server/api/dialect.h"

namespace onebit::server {

// Reads base64, bare or as a data URL. Anything else gives a file with a File::problem. `name` is
// the image's place in the request.
image::SharedFile read_inline_image(const Field& data, std::string name);

// Reads an image block of any API.
image::SharedFile read_image_block(const Field& block);

}  // namespace onebit::server
