// Writes tokens into KV cache pages, and converts pages to and from FP16. kv_layouts.h has the
// layout. A head is rotated if its type is 4-bit, given a unit, and rounded to codes, which are
// then scattered among those of the page's other tokens.

#include "backends/cpu/simd/kv_layouts.h"

namespace onebit::cpu::ONEBIT_ISA {
namespace {

// The bounds on a token's integers.
struct Bounds {
  float element;
  float norm;
};

Bounds bounds_of(const HeadFormat& format, const Plane& plane) {
  if (!plane.keys) return {kMaxValue, __builtin_inff()};
  return {format.latent != 0 ? kMaxValue : kMaxElement,
          plane.type == KvCacheType::kQ4 ? kMaxQ4KeyNorm : kMaxKeyNorm};
}

// Rounds a head to FP16, and then to multiples of a power of two, which it returns. The result is
// still FP16, and is a fixed point of this function, so a saved page is restored bit for bit.
float round_to_16_bits(float* head, int squares, Bounds bounds) {
  for (int i = 0; i < squares * kSide; i += kLanes) {
    uint16_t fp16[kLanes];
    store_fp16(fp16, load<Floats>(head + i));
    store(head + i, load_fp16(fp16));
  }
  for (float unit = 0;;) {
    const float least = unit_for(head, squares, bounds.element, bounds.norm, 0x1p-24F);
    if (__builtin_isnan(least) != 0) return least;
    const auto power_of_two = as<float>((as<uint32_t>(least) + 0x007FFFFF) & 0x7F800000);
    if (power_of_two == unit) return unit;
    unit = power_of_two;
    for (int i = 0; i < squares * kSide; i += kLanes)
      store(head + i, to_floats(rounded(load<Floats>(head + i) * (1 / unit))) * unit);
  }
}

// Returns the step of 32 elements, as a whole number of units.
float step_of(const float* elements, KvCacheType type, float per_unit) {
  Floats high{};
  Floats low{};
  for (int i = 0; i < kSide; i += kLanes) {
    high = greater(high, load<Floats>(elements + i));
    low = greater(low, -load<Floats>(elements + i));
  }
  high = greatest_of_lanes(high) * per_unit;
  low = greatest_of_lanes(low) * per_unit;
  if (type == KvCacheType::kQ8) return whole_steps(greater(high, low) * (1.0F / 127), 255)[0];
  const float size = whole_steps(greater(high, low) * 0.125F - 0.5F, kMaxElement / 8)[0];
  return high[0] > low[0] ? -size : size;
}

// Stores one token's 32 codes in a square.
template <KvCacheType kType, bool kKeys>
void scatter(const int32_t* codes, int token, uint8_t* square) {
  ONEBIT_UNROLL
  for (int i = 0; i < kSide; ++i) {
    const int summed = kKeys ? i : token;
    const int row = summed / 2;
    const int column = kKeys ? token : i;
    if constexpr (kType == KvCacheType::kF16) {
      store(square + 2 * ((row * kSide + column) * 2 + summed % 2), static_cast<int16_t>(codes[i]));
    } else if constexpr (kType == KvCacheType::kQ8) {
      const int field = (row / 2 * kSide + column) * 2 + summed % 2;
      square[2 * field + row % 2] = static_cast<uint8_t>(codes[i]);
    } else {
      constexpr int kPartner = kKeys ? 2 : kSide / 2;  // the element in the byte's high nibble
      if ((i & kPartner) != 0) continue;
      const int field = (row / 2 * (kSide / 2) + column % (kSide / 2)) * 2 + summed % 2;
      square[2 * field + nibble_of(kKeys, row, column / (kSide / 2)) / 2] =
          static_cast<uint8_t>((codes[i] & 15) | (codes[i | kPartner] & 15) << 4);
    }
  }
}

// Stores a head, which is padded with zeros to whole squares and is overwritten.
void write_plane(const HeadFormat& format, const Plane& plane, float* head, int token,
                 uint8_t* page) {
  using enum KvCacheType;
  using Scatter = void (*)(const int32_t*, int, uint8_t*);
  constexpr Scatter kScatters[][2] = {{scatter<kF16, false>, scatter<kF16, true>},
                                      {scatter<kQ8, false>, scatter<kQ8, true>},
                                      {scatter<kQ4, false>, scatter<kQ4, true>}};
  rotate(format, plane, format.size, head);
  const Bounds bounds = bounds_of(format, plane);
  const float unit = plane.quantized()
                         ? unit_for(head, plane.squares, bounds.element, bounds.norm, 0x1p-32F)
                         : round_to_16_bits(head, plane.squares, bounds);
  store(page + plane.offset + sizeof(float) * token, unit);
  const Floats greatest_code = splat(plane.type == kQ4 ? 7 : plane.type == kQ8 ? 127 : INT16_MAX);
  for (int square = 0; square < plane.squares; ++square, head += kSide) {
    const float step = plane.quantized() ? step_of(head, plane.type, 1 / unit) : 1;
    if (plane.quantized())
      store(page + plane.steps_at(square) + 2 * token, static_cast<int16_t>(step));
    int32_t codes[kSide];
    for (int i = 0; i < kSide; i += kLanes) {
      const Floats exact = load<Floats>(head + i) * (1 / (step * unit));
      store(codes + i, rounded(greater(lesser(exact, greatest_code), -1 - greatest_code)));
    }
    kScatters[static_cast<int>(plane.type)][plane.keys ? 1 : 0](codes, token,
                                                                page + plane.codes_at(square));
  }
}

int planes_of(const HeadFormat& format) { return format.latent != 0 ? 1 : 2; }
Plane plane_of(const HeadFormat& format, int index) {
  return index == 0 ? key_plane(format) : value_plane(format);
}

size_t head_page_bytes(const HeadFormat& format) { return value_plane(format).end(); }

void write_head(const HeadFormat& format, const float* key, const float* value, int slot,
                uint8_t* head_page, float* work) {
  for (int index = 0; index < planes_of(format); ++index) {
    copy_padded(index == 0 ? key : value, format.size, work);
    write_plane(format, plane_of(format, index), work, slot, head_page);
  }
}

void read_page(const HeadFormat& format, const uint8_t* head_page, uint16_t* fp16, float* work) {
  const int padded = squares_of(format.size) * kSide;
  auto* halves = reinterpret_cast<uint16_t*>(work + padded);
  auto* spare = reinterpret_cast<Square*>(work + 2 * padded);
  for (int index = 0; index < planes_of(format); ++index) {
    const Plane plane = plane_of(format, index);
    const Square* integers = integers_of(plane, head_page, spare);
    Square* transposed = spare + plane.squares;
    for (int square = 0; plane.keys && square < plane.squares; ++square)
      keys_as_values(integers[square], transposed[square]);
    if (plane.keys) integers = transposed;
    for (int token = 0; token < kPageTokens; ++token, fp16 += format.size) {
      const auto unit = load<float>(head_page + plane.offset + sizeof(float) * token);
      for (int i = 0; i < padded; i += kLanes) {
        const auto pairs = load<Words>(integers[i / kSide].pairs[token / 2][i % kSide]);
        const auto own = as<SignedWords>(token % 2 == 0 ? pairs << 16 : pairs) >> 16;
        store(work + i, to_floats(as<Words>(own)) * unit);
      }
      rotate(format, plane, format.size, work);
      for (int i = 0; i < padded; i += kLanes) store_fp16(halves + i, load<Floats>(work + i));
      std::memcpy(fp16, halves, sizeof(uint16_t) * format.size);
    }
  }
}

void write_page(const HeadFormat& format, const uint16_t* fp16, uint8_t* head_page, float* work) {
  const int padded = squares_of(format.size) * kSide;
  auto* halves = reinterpret_cast<uint16_t*>(work + padded);
  std::memset(halves, 0, sizeof(uint16_t) * padded);
  for (int row = 0; row < planes_of(format) * kPageTokens; ++row, fp16 += format.size) {
    std::memcpy(halves, fp16, sizeof(uint16_t) * format.size);
    for (int i = 0; i < padded; i += kLanes) store(work + i, load_fp16(halves + i));
    write_plane(format, plane_of(format, row / kPageTokens), work, row % kPageTokens, head_page);
  }
}

}  // namespace

const CacheKernels kCache{true, head_page_bytes, write_head, read_page, write_page};

}  // namespace onebit::cpu::ONEBIT_ISA
