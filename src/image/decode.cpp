// Reads PNG, JPEG and WebP through libpng, libjpeg and libwebp. Each reader parses the header when
// it is constructed, so that the size is checked before any pixel is decoded.

#include <cstdio>  // jpeglib.h needs FILE
// clang-format off
#include <jpeglib.h>
#include <jerror.h>
// clang-format on
#include <libexif/exif-data.h>
#include <png.h>
#include <webp/demux.h>

#include <algorithm>
#include <cstring>
#include <string_view>

#include "base/fail.h"
#include "base/log.h"
#include "image/image.h"

namespace onebit::image {
namespace {

using namespace std::string_view_literals;

constexpr std::string_view kExifPrefix = "Exif\0\0"sv;

const uint8_t* bytes_of(std::string_view text) {
  return reinterpret_cast<const uint8_t*>(text.data());
}

std::string_view text_of(const uint8_t* bytes, size_t size) {
  return {reinterpret_cast<const char*>(bytes), size};
}

[[noreturn]] void damaged(std::string_view reason) {
  fail(ErrorCode::kBadInput, "is a damaged image: {}", printable(reason));
}

// Returns EXIF's orientation, from 1 (upright) to 8.
int orientation_in(std::string_view exif) {
  if (exif.empty()) return 1;
  std::string block(exif.starts_with(kExifPrefix) ? ""sv : kExifPrefix);
  block += exif;
  const std::unique_ptr<ExifData, decltype(&exif_data_unref)> data(
      exif_data_new_from_data(bytes_of(block), static_cast<unsigned>(block.size())),
      exif_data_unref);
  const ExifEntry* entry =
      data ? exif_content_get_entry(data->ifd[EXIF_IFD_0], EXIF_TAG_ORIENTATION) : nullptr;
  if (entry == nullptr || entry->format != EXIF_FORMAT_SHORT || entry->size < 2) return 1;
  const int value = exif_get_short(entry->data, exif_data_get_byte_order(data.get()));
  return value >= 1 && value <= 8 ? value : 1;
}

// Blends RGBA pixels with white, in place, and keeps the RGB.
std::vector<uint8_t> over_white(std::vector<uint8_t> pixels) {
  const size_t count = pixels.size() / 4;
  for (size_t i = 0; i < count; ++i) {
    const int alpha = pixels[4 * i + 3];
    for (size_t c = 0; c < 3; ++c)
      pixels[3 * i + c] = (pixels[4 * i + c] * alpha + 255 * (255 - alpha) + 127) / 255;
  }
  pixels.resize(3 * count);
  return pixels;
}

class Reader {
 public:
  Reader() = default;
  Reader(const Reader&) = delete;
  Reader& operator=(const Reader&) = delete;
  virtual ~Reader() = default;

  virtual std::vector<uint8_t> read_rgb() = 0;

  Size size;  // as stored, before rotation
  int orientation = 1;

 protected:
  size_t pixel_count() const { return static_cast<size_t>(size.area()); }
};

class PngReader final : public Reader {
 public:
  explicit PngReader(std::string_view bytes) : unread_(bytes) {
    png_set_read_fn(state_.png, this, [](png_structp png, png_bytep out, size_t count) {
      std::string_view& unread = static_cast<PngReader*>(png_get_io_ptr(png))->unread_;
      if (count > unread.size()) damaged("it is cut short");
      std::memcpy(out, unread.data(), count);
      unread.remove_prefix(count);
    });
    // Text and colour profiles are not used, and may be compressed a thousandfold.
    png_set_keep_unknown_chunks(state_.png, PNG_HANDLE_CHUNK_NEVER,
                                bytes_of("zTXt\0iTXt\0iCCP\0"sv), 3);
    png_read_info(state_.png, state_.info);
    size = {static_cast<int>(png_get_image_width(state_.png, state_.info)),
            static_cast<int>(png_get_image_height(state_.png, state_.info))};
    png_uint_32 exif_bytes = 0;
    png_bytep exif = nullptr;
    if (png_get_eXIf_1(state_.png, state_.info, &exif_bytes, &exif) != 0)
      orientation = orientation_in(text_of(exif, exif_bytes));
  }

  std::vector<uint8_t> read_rgb() override {
    png_structp png = state_.png;
    png_set_expand(png);
    png_set_strip_16(png);
    png_set_gray_to_rgb(png);
    png_set_add_alpha(png, 255, PNG_FILLER_AFTER);
    const int passes = png_set_interlace_handling(png);
    png_read_update_info(png, state_.info);
    std::vector<uint8_t> rgba(4 * pixel_count());
    for (int pass = 0; pass < passes; ++pass) {
      for (int y = 0; y < size.height; ++y)
        png_read_row(png, &rgba[size_t{4} * y * size.width], nullptr);
    }
    return over_white(std::move(rgba));
  }

 private:
  struct State {
    png_structp png = png_create_read_struct(
        PNG_LIBPNG_VER_STRING, nullptr, [](png_structp, png_const_charp text) { damaged(text); },
        [](png_structp, png_const_charp) {});
    png_infop info = png_create_info_struct(png);
    ~State() { png_destroy_read_struct(&png, &info, nullptr); }
  };

  std::string_view unread_;
  State state_;
};

class JpegReader final : public Reader {
 public:
  explicit JpegReader(std::string_view bytes) {
    jpeg_decompress_struct& jpeg = state_.jpeg;
    jpeg.err = jpeg_std_error(&errors_);
    errors_.error_exit = fail_with_message;
    // libjpeg only warns of these, and fills the rest of the image with grey.
    errors_.emit_message = [](j_common_ptr common, int /*level*/) {
      const int code = common->err->msg_code;
      if (code == JWRN_JPEG_EOF || code == JWRN_HIT_MARKER || code == JWRN_HUFF_BAD_CODE)
        fail_with_message(common);
    };
    jpeg_create_decompress(&jpeg);
    // Each scan of a progressive file is a pass over all pixels, and may take only a few bytes.
    progress_.progress_monitor = [](j_common_ptr common) {
      constexpr int kMaxScans = 100;
      if (reinterpret_cast<j_decompress_ptr>(common)->input_scan_number > kMaxScans)
        damaged("it has too many scans");
    };
    jpeg.progress = &progress_;
    jpeg_mem_src(&jpeg, bytes_of(bytes), bytes.size());
    jpeg_save_markers(&jpeg, JPEG_APP0 + 1, 0xFFFF);
    jpeg_read_header(&jpeg, TRUE);
    size = {static_cast<int>(jpeg.image_width), static_cast<int>(jpeg.image_height)};
    for (jpeg_saved_marker_ptr each = jpeg.marker_list; each != nullptr; each = each->next) {
      const std::string_view marker = text_of(each->data, each->data_length);
      if (!marker.starts_with(kExifPrefix)) continue;
      orientation = orientation_in(marker);
      break;
    }
  }

  std::vector<uint8_t> read_rgb() override {
    jpeg_decompress_struct& jpeg = state_.jpeg;
    const bool is_cmyk = jpeg.num_components == 4;
    const size_t channels = is_cmyk ? 4 : 3;
    jpeg.out_color_space = is_cmyk ? JCS_CMYK : JCS_RGB;
    jpeg_start_decompress(&jpeg);
    std::vector<uint8_t> pixels(channels * pixel_count());
    for (int y = 0; y < size.height; ++y) {
      JSAMPROW row = &pixels[channels * y * size.width];
      jpeg_read_scanlines(&jpeg, &row, 1);
    }
    // CMYK is stored inverted, as Adobe's programs write it.
    for (size_t i = 0; is_cmyk && i < pixel_count(); ++i) {
      const int light = pixels[4 * i + 3];
      for (size_t c = 0; c < 3; ++c) pixels[3 * i + c] = (pixels[4 * i + c] * light + 127) / 255;
    }
    pixels.resize(3 * pixel_count());
    return pixels;
  }

 private:
  struct State {
    jpeg_decompress_struct jpeg{};
    ~State() { jpeg_destroy_decompress(&jpeg); }
  };

  [[noreturn]] static void fail_with_message(j_common_ptr common) {
    char message[JMSG_LENGTH_MAX];
    common->err->format_message(common, message);
    damaged(message);
  }

  jpeg_error_mgr errors_{};
  jpeg_progress_mgr progress_{};
  State state_;
};

class WebpReader final : public Reader {
 public:
  explicit WebpReader(std::string_view bytes) : data_{bytes_of(bytes), bytes.size()} {
    const std::unique_ptr<WebPDemuxer, decltype(&WebPDemuxDelete)> chunks(WebPDemux(&data_),
                                                                          WebPDemuxDelete);
    if (!chunks) damaged("its chunks are cut short or invalid");
    size = {static_cast<int>(WebPDemuxGetI(chunks.get(), WEBP_FF_CANVAS_WIDTH)),
            static_cast<int>(WebPDemuxGetI(chunks.get(), WEBP_FF_CANVAS_HEIGHT))};
    if (WebPChunkIterator exif; WebPDemuxGetChunk(chunks.get(), "EXIF", 1, &exif) != 0) {
      orientation = orientation_in(text_of(exif.chunk.bytes, exif.chunk.size));
      WebPDemuxReleaseChunkIterator(&exif);
    }
  }

  // The animation decoder reads still images too.
  std::vector<uint8_t> read_rgb() override {
    const std::unique_ptr<WebPAnimDecoder, decltype(&WebPAnimDecoderDelete)> decoder(
        WebPAnimDecoderNew(&data_, nullptr), WebPAnimDecoderDelete);
    uint8_t* rgba = nullptr;
    int timestamp = 0;
    if (!decoder || WebPAnimDecoderGetNext(decoder.get(), &rgba, &timestamp) == 0)
      damaged("its pixels cannot be decoded");
    return over_white({rgba, rgba + 4 * pixel_count()});
  }

 private:
  WebPData data_;
};

std::unique_ptr<Reader> open_format(std::string_view bytes) {
  if (bytes.starts_with("\x89PNG")) return std::make_unique<PngReader>(bytes);
  if (bytes.starts_with("\xFF\xD8")) return std::make_unique<JpegReader>(bytes);
  if (bytes.starts_with("RIFF") && bytes.size() >= 12 && bytes.substr(8, 4) == "WEBP")
    return std::make_unique<WebpReader>(bytes);
  fail(ErrorCode::kBadInput, "is not a PNG, JPEG or WebP image");
}

// Passes the file's reader to `use`, and puts the file's name before any error.
template <class Use>
auto with_reader(const File& file, Use use) {
  try {
    if (!file.problem.empty()) throw Error(ErrorCode::kBadInput, file.problem);
    const std::unique_ptr<Reader> reader = open_format(file.bytes);
    const Size size = reader->size;
    if (size.area() > kMaxPixels || std::max(size.width, size.height) > kMaxSide) {
      fail(ErrorCode::kBadInput,
           "is an image of {} by {} pixels; the limits are {} in all and {} on a side", size.width,
           size.height, kMaxPixels, kMaxSide);
    }
    return use(*reader);
  } catch (const Error& error) {
    fail(error.code(), "'{}' {}", printable(file.name, 400), error.what());
  }
}

bool swaps_axes(int orientation) { return orientation >= 5; }

Size upright_size(Size stored, int orientation) {
  return swaps_axes(orientation) ? Size{stored.height, stored.width} : stored;
}

Bitmap turn_upright(Bitmap stored, int orientation) {
  if (orientation == 1) return stored;
  // Whether the stored image's columns and rows run backwards.
  const bool flips_x = orientation == 2 || orientation == 3 || orientation >= 7;
  const bool flips_y = orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7;
  Bitmap upright{upright_size(stored.size, orientation), std::vector<uint8_t>(stored.rgb.size())};
  uint8_t* out = upright.rgb.data();
  for (int y = 0; y < upright.size.height; ++y) {
    for (int x = 0; x < upright.size.width; ++x) {
      const int column = swaps_axes(orientation) ? y : x;
      const int row = swaps_axes(orientation) ? x : y;
      out = std::copy_n(stored.pixel(flips_x ? stored.size.width - 1 - column : column,
                                     flips_y ? stored.size.height - 1 - row : row),
                        3, out);
    }
  }
  return upright;
}

}  // namespace

Size read_size(const File& file) {
  return with_reader(file,
                     [](Reader& reader) { return upright_size(reader.size, reader.orientation); });
}

Bitmap decode(const File& file) {
  return with_reader(file, [](Reader& reader) {
    return turn_upright({reader.size, reader.read_rgb()}, reader.orientation);
  });
}

}  // namespace onebit::image
