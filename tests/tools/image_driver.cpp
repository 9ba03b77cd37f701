// Decodes an image, resizes it if asked, and prints "WIDTH HEIGHT\n" and then the RGB bytes.
//
//   image_driver FILE [WIDTH HEIGHT bicubic|lanczos]

#include <cstdio>
#include <string>

#include "base/error.h"
#include "base/file.h"
#include "image/image.h"

int main(int argc, char** argv) try {
  using namespace onebit::image;
  if (argc != 2 && argc != 5) return 2;
  const File file{argv[1], onebit::read_file(argv[1])};
  Bitmap bitmap = decode(file);
  if (read_size(file) != bitmap.size) return 3;
  if (argc == 5) {
    bitmap = resize(bitmap, {std::stoi(argv[2]), std::stoi(argv[3])},
                    std::string(argv[4]) == "lanczos" ? Filter::kLanczos : Filter::kBicubic);
  }
  std::printf("%d %d\n", bitmap.size.width, bitmap.size.height);
  std::fwrite(bitmap.rgb.data(), 1, bitmap.rgb.size(), stdout);
  return 0;
} catch (const std::exception& error) {
  std::fputs(error.what(), stderr);
  return 1;
}
