// Decodes every tensor type, for the matmul and embedding shaders. TYPE is a specialisation
// constant, so the driver keeps only one type's code.
//
// A thread works on one row. fetch() loads the bytes of a chunk (128 columns), and decode() turns
// them into a group of 32 int8 codes with their scales.
//
// A quantized matrix is a list of tiles of 32 rows, and a tile is a list of units. A unit is the
// file's own blocks for 128 columns, or for 256 if one block is that wide; weights.cpp gives the
// order of their bytes. It is cut into 16-byte vectors, then words, then perhaps two last bytes,
// and each piece is stored for all 32 rows in turn, so that a subgroup's loads are contiguous.
//
// A float matrix is row-major, with each row padded with zeros to a multiple of 32 columns.

layout(constant_id = 3) const uint TYPE = kQ1_0;
layout(constant_id = 4) const uint UNIT_BYTES = 18;
layout(constant_id = 5) const uint UNIT_CHUNKS = 1;
const bool IS_FLOAT = TYPE <= kBF16;
const uint FLOAT_BYTES = TYPE == kF32 ? 4 : 2;

// The bytes of a tile (32 rows). For float types, kTile times those of a row.
uint tile_bytes(uint columns) {
  if (IS_FLOAT) return kTile * ceil_div(columns, 32) * 32 * FLOAT_BYTES;
  return kTile * ceil_div(columns, kChunk * UNIT_CHUNKS) * UNIT_BYTES;
}

uint64_t float_row(uint64_t weights, uint columns, uint row) {
  return weights + uint64_t(row) * (tile_bytes(columns) / kTile);
}

vec4 float_weights(uint64_t row, uint column) {
  if (TYPE == kF32) return uintBitsToFloat(In4(row + column * 4).v);
  const uvec2 pairs = In2(row + column * 2).v;
  if (TYPE == kF16) return vec4(unpackHalf2x16(pairs.x), unpackHalf2x16(pairs.y));
  return uintBitsToFloat(uvec4(pairs.x << 16, pairs.x, pairs.y << 16, pairs.y) & 0xFFFF0000U);
}

// One row's unit.
struct Unit {
  uint64_t at;
  uint row;
};

uvec4 vector_of(Unit unit, uint index) { return In4(unit.at + unit.row * 16 + index * 512).v; }

uint word_of(Unit unit, uint index) {
  const bool in_vector = index < UNIT_BYTES / 16 * 4;
  const uint offset =
      in_vector ? index / 4 * 512 + unit.row * 16 + index % 4 * 4 : index * 128 + unit.row * 4;
  return In1(unit.at + offset).v;
}

// The word that holds the unit's last two bytes, for an even row and the next.
uint last_of(Unit unit) { return In1(unit.at + (UNIT_BYTES - 2) * kTile + unit.row / 2 * 4).v; }

// A chunk's bytes as loaded. What the fields hold depends on the type.
struct Chunk {
  uvec4 codes[8];
  uvec4 scales;
  uint second;  // 1 if this is the second half of a block of 256
  uint odd;     // 1 for an odd row
};

Chunk fetch(uint64_t tile, uint row, uint chunk) {
  const Unit u = Unit(tile + chunk / UNIT_CHUNKS * (kTile * UNIT_BYTES), row);
  const uint h = chunk % UNIT_CHUNKS;
  Chunk c;
  c.second = h;
  c.odd = row % 2;

  // The main codes are `count` consecutive vectors.
  uint count = 4;
  if (TYPE == kQ1_0 || TYPE == kPTQ1_0 || TYPE == kIQ1_S || TYPE == kIQ1_M || TYPE == kIQ2_S) {
    count = 1;
  } else if ((TYPE >= kQ2_0 && TYPE <= kTQ1_0) || TYPE == kQ2_K || TYPE == kQ3_K ||
             TYPE >= kIQ2_XXS) {
    count = 2;
  } else if (TYPE == kQ8_0) {
    count = 8;
  }
  uint first = TYPE == kTQ1_0 ? 0 : count * h;
  if (TYPE == kQ2_K || TYPE == kQ4_K) first += 1;
  if (TYPE == kQ3_K) first += 2;
  if (TYPE == kQ5_K) first += 3;
  [[unroll]] for (uint i = 0; i < 8; ++i) {
    if (i < count) c.codes[i] = vector_of(u, first + i);
  }

  if (UNIT_BYTES % 4 != 0) c.scales.w = last_of(u);
  if (TYPE == kQ2_0) {
    c.scales.x = word_of(u, 8);
  } else if (TYPE == kPTQ1_0) {
    c.scales.xyz = uvec3(word_of(u, 4), word_of(u, 5), word_of(u, 6));
  } else if (TYPE == kTQ1_0) {
    c.codes[2] = vector_of(u, 2);
    c.scales.x = word_of(u, 12);
  } else if (TYPE == kQ4_0 || TYPE == kQ5_0 || TYPE == kQ8_0 || TYPE == kIQ4_NL ||
             TYPE == kIQ4_XS) {
    if (TYPE == kQ5_0) c.codes[4] = vector_of(u, 4);
    c.scales.xy = uvec2(word_of(u, UNIT_BYTES / 4 - 2), word_of(u, UNIT_BYTES / 4 - 1));
  } else if (TYPE == kQ4_1 || TYPE == kQ5_1) {
    if (TYPE == kQ5_1) c.codes[4] = vector_of(u, 4);
    c.scales = vector_of(u, UNIT_BYTES / 16 - 1);
  } else if (TYPE == kMXFP4) {
    c.scales.x = word_of(u, 16);
  } else if (TYPE == kQ2_K) {
    c.codes[2] = vector_of(u, 0);
    c.scales.x = word_of(u, 20);
  } else if (TYPE == kQ3_K) {
    c.codes[2] = vector_of(u, 0);
    c.codes[3] = vector_of(u, 1);
    c.scales.xyz = uvec3(word_of(u, 24), word_of(u, 25), word_of(u, 26));
  } else if (TYPE == kQ4_K || TYPE == kQ5_K) {
    c.scales = vector_of(u, 0);
    if (TYPE == kQ5_K) c.codes[4] = vector_of(u, 1), c.codes[5] = vector_of(u, 2);
  } else if (TYPE == kQ6_K) {
    c.codes[4] = vector_of(u, 8 + 2 * h);
    c.codes[5] = vector_of(u, 9 + 2 * h);
    c.codes[6] = vector_of(u, 12);
  } else if (TYPE == kIQ1_S || TYPE == kIQ1_M) {
    c.codes[1] = vector_of(u, 2);
    if (TYPE == kIQ1_M) c.scales.xy = uvec2(word_of(u, 12), word_of(u, 13));
  } else if (TYPE == kIQ2_XS) {
    c.scales.x = word_of(u, 16 + h);
  } else if (TYPE == kIQ2_S) {
    c.codes[1] = vector_of(u, 2 + h);
    c.codes[2] = vector_of(u, 4);
  } else if (TYPE == kIQ3_XXS) {
    c.codes[2] = vector_of(u, 4 + h);
  } else if (TYPE == kIQ3_S) {
    [[unroll]] for (uint i = 0; i < 4; ++i)
      c.codes[2][i] = word_of(u, 18 + 4 * h + i);
    c.scales.xy = uvec2(word_of(u, 26), word_of(u, 16 + h));
  }
  return c;
}

// 32 weights of a row. Weight i is scale * (code / boost - ZERO) + least, where the code is byte i
// of `low` and then of `high`. Each of `scale` and `least` has a value for either half.
struct Group {
  uvec4 low;
  uvec4 high;
  vec2 scale;
  vec2 least;
  float boost;
};

// Sets of types are masks, because glslc miscompiles nested && and || in constants.
#define TYPE_IN(mask) (((mask) >> TYPE & 1) != 0)
#define RANGE(first, last) ((2U << last) - (1U << first))

const uint ZERO = TYPE_IN(RANGE(kQ2_0, kTQ1_0))    ? 1
                  : TYPE == kQ3_K                  ? 4
                  : TYPE == kQ4_0                  ? 8
                  : TYPE_IN(RANGE(kIQ1_S, kIQ1_M)) ? 9
                  : TYPE == kQ5_0                  ? 16
                  : TYPE == kQ6_K                  ? 32
                                                   : 0;
const bool SIGNED_CODES = TYPE_IN(1U << kQ8_0 | RANGE(kIQ4_NL, kMXFP4) | RANGE(kIQ2_XXS, kIQ3_S));
const bool HAS_LEAST =
    TYPE_IN(1U << kQ1_0 | 1U << kQ4_1 | 1U << kQ5_1 | 1U << kQ2_K | RANGE(kQ4_K, kQ5_K));
// Whether the halves of a group have scales of their own.
const bool TWO_SCALES =
    TYPE_IN(RANGE(kQ2_K, kQ3_K) | 1U << kQ6_K | 1U << kIQ1_M | RANGE(kIQ2_XS, kIQ2_S));

const uint kOnes = 0x01010101U;

uint bits_of(uint value, uint first, uint count) {
  return bitfieldExtract(value, int(first), int(count));
}

// Moves the low four bits to the low bit of four bytes.
uvec4 spread(uvec4 bits) { return (bits & 15) * 0x00204081U & kOnes; }

// Each byte is a base-3 fraction. Returns the digit whose place has the value 1 / (3 * power).
uvec4 base3(uvec4 bytes, uvec4 power) {
  const uvec4 even = ((bytes & 0x00FF00FFU) * power & 0x00FF00FFU) * 3;
  const uvec4 odd = ((bytes >> 8 & 0x00FF00FFU) * power & 0x00FF00FFU) * 3;
  return (even >> 8 & 0x00030003U) | (odd & 0x03000300U);
}

// Looks both nibbles of each byte up in a table of 256 pairs, whose second value is in byte 2.
uvec2 nibble_values(uint table, uint bytes) {
  const uint first = word(table + (bytes & 255)) | word(table + bits_of(bytes, 8, 8)) << 8;
  const uint last = word(table + bits_of(bytes, 16, 8)) | word(table + (bytes >> 24)) << 8;
  return uvec2((first & 0xFFFFU) | last << 16, first >> 16 | (last & 0xFFFF0000U));
}

uvec4 bytes_of(uint value) { return uvec4(value) >> uvec4(0, 8, 16, 24) & 255; }

// Looks up two entries of eight weights, or four of four.
uvec4 octets(uint table, uvec2 index) {
  return uvec4(In2(address(table + 2 * index.x)).v, In2(address(table + 2 * index.y)).v);
}
uvec4 quads(uint table, uvec4 index) {
  return uvec4(word(table + index.x), word(table + index.y), word(table + index.z),
               word(table + index.w));
}

// Negates the 16 levels, none of which is zero, whose bits are set.
uvec4 with_signs(uvec4 levels, uint signs) {
  const uvec4 minus = spread(uvec4(signs) >> uvec4(0, 4, 8, 12));
  return (levels ^ minus * 255) + minus;
}

// Extends four runs of seven sign bits to bytes with an even number of set bits.
uint with_parity(uvec4 signs) {
  const uvec4 bytes = (signs & 127) | (uvec4(bitCount(signs & 127)) & 1) << 7;
  return bytes.x | bytes.y << 8 | bytes.z << 16 | bytes.w << 24;
}

// Group g of a codebook type, whose last scale is d.
void decode_codebook(Chunk c, const uint g, uint table, float d, inout Group w) {
  const uint h = c.second;
  const uvec2 pair = g % 2 == 0 ? c.codes[g / 2].xy : c.codes[g / 2].zw;
  uvec4 index;
  uvec2 scales;
  uint signs;
  if (TYPE == kIQ1_S || TYPE == kIQ1_M) {
    const uint extra = (h == 0 ? c.codes[1][g / 2] : c.codes[1][2 + g / 2]) >> g % 2 * 16;
    const uvec4 high = uvec4(extra) >> uvec4(0, 1, 2, 3) * (TYPE == kIQ1_S ? 3 : 4);
    index = bytes_of(c.codes[0][g]) | (high & 7) << 8;
    uvec4 minus = uvec4(extra >> 15 & 1);
    scales = uvec2(extra >> 12 & 7);
    if (TYPE == kIQ1_M) {
      minus = high >> 3 & 1;
      const uvec2 tops = (c.scales.xy >> 12 & 15) | (c.scales.xy >> 24 & 0xF0);
      d = unpackHalf2x16(tops.x | tops.y << 8).x;
      scales =
          uvec2(h == 0 ? c.scales.x : c.scales.y) >> (g / 2 * 16 + g % 2 * 6 + uvec2(0, 3)) & 7;
    }
    // The table has each level plus 8. A weight is its level plus or minus 1.
    const uvec4 raise = (1 - minus) * (2 * kOnes);
    w.low = octets(table, index.xy) + raise.xxyy;
    w.high = octets(table, index.zw) + raise.zzww;
  } else {
    const uvec4 sevens = uvec4(0, 7, 14, 21);
    if (TYPE == kIQ2_XXS) {
      index = bytes_of(pair.x);
      signs = with_parity(uvec4(pair.y) >> sevens);
      scales = uvec2(pair.y >> 28);
    } else if (TYPE == kIQ2_XS) {
      const uvec4 entries = pair.xxyy >> uvec4(0, 16, 0, 16);
      index = entries & 511;
      signs = with_parity(entries >> 9);
      scales = uvec2(c.scales.x) >> (8 * g + uvec2(0, 4)) & 15;
    } else if (TYPE == kIQ2_S) {
      const uvec2 extra = (h == 0 ? c.codes[2].xz : c.codes[2].yw) >> 8 * g;
      index = bytes_of(c.codes[0][g]) | (uvec4(extra.x) >> uvec4(0, 2, 4, 6) & 3) << 8;
      signs = c.codes[1][g];
      scales = uvec2(extra.y) >> uvec2(0, 4) & 15;
    } else if (TYPE == kIQ3_XXS) {
      signs = with_parity(uvec4(c.codes[2][g]) >> sevens);
      scales = uvec2(c.codes[2][g] >> 28);
    } else {
      signs = c.codes[2][g];
      scales = uvec2(bits_of(c.scales.x, 16 * h + 4 * g, 4));
    }
    if (TYPE >= kIQ3_XXS) {
      const uvec4 high =
          TYPE == kIQ3_S ? uvec4(c.scales.y) >> (8 * g + uvec4(0, 1, 2, 3)) : uvec4(0);
      w.low = quads(table, bytes_of(pair.x) | (high & 1) << 8);
      w.high = quads(table, bytes_of(pair.y) | (high >> 4 & 1) << 8);
    } else {
      w.low = octets(table, index.xy);
      w.high = octets(table, index.zw);
    }
    w.low = with_signs(w.low, signs);
    w.high = with_signs(w.high, signs >> 16);
  }
  w.scale = d * (TYPE == kIQ3_S ? 1 : TYPE == kIQ3_XXS ? 0.25 : 0.125) * vec2(2 * scales + 1);
}

// Converts a number below 2^23. NVIDIA's conversion instruction has an eighth of an add's rate.
float small_float(uint value) { return uintBitsToFloat(value | 0x4B000000U) - 8388608.0; }

// Decodes group g of the chunk; g must be a constant once loops are unrolled. If `in_place`, 1-bit
// and 2-bit codes are masked but not shifted, which multiplies them by `boost`.
Group decode(Chunk c, const uint g, uint table, const bool in_place) {
  const uint h = c.second;
  const vec2 last = unpackHalf2x16(c.scales.w);
  const float d = c.odd == 0 ? last.x : last.y;
  Group w;
  w.scale = vec2(d);
  w.least = vec2(0);
  w.boost = 1;
  if (TYPE == kQ1_0) {
    const uint kept = in_place ? g : 0;
    w.low = c.codes[0] >> (g - kept) & kOnes << kept;
    w.high = c.codes[0] >> (4 + g - kept) & kOnes << kept;
    w.boost = float(1 << kept);
    w.scale = vec2(2 * d);
    w.least = vec2(-d);
  } else if ((TYPE >= kQ2_0 && TYPE <= kTQ2_0) || TYPE == kQ2_K || TYPE == kQ3_K) {
    const uint shift = TYPE == kI2_S ? 6 - 2 * g : 2 * g;
    const uint kept = in_place && shift < 6 && TYPE != kQ3_K ? shift : 0;
    w.low = c.codes[0] >> (shift - kept) & 3 * kOnes << kept;
    w.high = c.codes[1] >> (shift - kept) & 3 * kOnes << kept;
    w.boost = float(1 << kept);
    if (TYPE == kQ2_0) w.scale = vec2(unpackHalf2x16(c.scales.x)[g / 2]);
    if (TYPE == kI2_S) w.scale = vec2(1);
    if (TYPE == kQ2_K) {
      const uint four = h == 0 ? c.codes[2][g / 2] : c.codes[2][2 + g / 2];
      const uvec2 both = uvec2(four) >> (g % 2 * 16 + uvec2(0, 8));
      w.scale = unpackHalf2x16(c.scales.x).x * vec2(both & 15);
      w.least = -unpackHalf2x16(c.scales.x).y * vec2(both >> 4 & 15);
    }
    if (TYPE == kQ3_K) {
      w.low |= (c.codes[2] >> (4 * h + g) & kOnes) << 2;
      w.high |= (c.codes[3] >> (4 * h + g) & kOnes) << 2;
      const uint four = (c.scales[g / 2] >> 4 * h & 15 * kOnes) |
                        (c.scales.z >> (4 * h + g / 2 * 2) & 3 * kOnes) << 4;
      w.scale = d * (vec2(uvec2(four) >> (g % 2 * 16 + uvec2(0, 8)) & 63) - 32);
    }
  } else if (TYPE == kPTQ1_0) {
    // The last two bytes hold four digits each. Here they are followed by their next digits.
    const uint end =
        (c.scales.z & 0xFFFFU) | ((c.scales.z & 255) * 3 & 255) << 16 | (c.scales.z >> 8) * 3 << 24;
    if (g < 3) w.low = base3(c.codes[0], uvec4(g == 0 ? 1 : g == 1 ? 9 : 81));
    if (g < 2) w.high = base3(c.codes[0], uvec4(g == 0 ? 3 : 27));
    if (g == 2) w.high = base3(c.scales.xyxy, uvec4(1, 1, 3, 3));
    if (g == 3) {
      w.low = base3(c.scales.xyxy, uvec4(9, 9, 27, 27));
      w.high = base3(uvec4(c.scales.xy, end, end), uvec4(81, 81, 1, 9));
    }
    w.scale = vec2(unpackHalf2x16(c.scales.z).y);
  } else if (TYPE == kTQ1_0) {
    // The first 160 weights are the five digits of 32 bytes, the next 80 those of 16 bytes, and the
    // last 16 four digits of 4 bytes.
    const uint wide_power = h == 1 ? 81 : g == 0 ? 1 : g == 1 ? 3 : g == 2 ? 9 : 27;
    const uint power = g == 1 ? 1 : g == 2 ? 9 : 81;
    const bool wide = h == 0 || g == 0;
    w.low = base3(wide ? c.codes[0] : c.codes[2], uvec4(wide ? wide_power : power));
    const uvec4 narrow_bytes = g == 3 ? c.scales.xxxx : c.codes[2];
    const uvec4 narrow_power = g == 3 ? uvec4(1, 3, 9, 27) : uvec4(3 * power);
    w.high = base3(wide ? c.codes[1] : narrow_bytes, wide ? uvec4(wide_power) : narrow_power);
  } else if (TYPE >= kQ4_0 && TYPE <= kQ5_1) {
    w.low = c.codes[g] & 15 * kOnes;
    w.high = c.codes[g] >> 4 & 15 * kOnes;
    if (TYPE >= kQ5_0) {
      w.low |= spread(uvec4(c.codes[4][g]) >> uvec4(0, 4, 8, 12)) << 4;
      w.high |= spread(uvec4(c.codes[4][g]) >> uvec4(16, 20, 24, 28)) << 4;
    }
    w.scale =
        vec2(HAS_LEAST ? unpackHalf2x16(c.scales[g]).x : unpackHalf2x16(c.scales[g / 2])[g % 2]);
    if (HAS_LEAST) w.least = vec2(unpackHalf2x16(c.scales[g]).y);
  } else if (TYPE == kQ8_0) {
    w.low = c.codes[2 * g];
    w.high = c.codes[2 * g + 1];
    w.scale = vec2(unpackHalf2x16(c.scales[g / 2])[g % 2]);
  } else if (TYPE == kQ4_K || TYPE == kQ5_K) {
    w.low = c.codes[g / 2 * 2] >> g % 2 * 4 & 15 * kOnes;
    w.high = c.codes[g / 2 * 2 + 1] >> g % 2 * 4 & 15 * kOnes;
    if (TYPE == kQ5_K) {
      w.low |= (c.codes[4] >> (4 * h + g) & kOnes) << 4;
      w.high |= (c.codes[5] >> (4 * h + g) & kOnes) << 4;
    }
    // This chunk's four 6-bit scales, and its four minimums.
    const uvec2 later =
        (uvec2(c.scales.w, c.scales.w >> 4) & 15 * kOnes) | (c.scales.yz >> 2 & 48 * kOnes);
    const uvec2 four = h == 0 ? c.scales.yz & 63 * kOnes : later;
    w.scale = vec2(unpackHalf2x16(c.scales.x).x * small_float(bits_of(four.x, 8 * g, 8)));
    w.least = vec2(-unpackHalf2x16(c.scales.x).y * small_float(bits_of(four.y, 8 * g, 8)));
  } else if (TYPE == kQ6_K) {
    w.low =
        (c.codes[g % 2 * 2] >> g / 2 * 4 & 15 * kOnes) | (c.codes[4] >> 2 * g << 4 & 48 * kOnes);
    w.high = (c.codes[g % 2 * 2 + 1] >> g / 2 * 4 & 15 * kOnes) |
             (c.codes[5] >> 2 * g << 4 & 48 * kOnes);
    const int four = int(h == 0 ? c.codes[6][g / 2] : c.codes[6][2 + g / 2]);
    w.scale = d * vec2(ivec2(four) << (ivec2(24, 16) - int(g % 2 * 16)) >> 24);
  } else if (TYPE >= kIQ4_NL && TYPE <= kMXFP4) {
    [[unroll]] for (uint i = 0; i < 4; ++i) {
      const uvec2 values = nibble_values(table, c.codes[g][i]);
      w.low[i] = values.x;
      w.high[i] = values.y;
    }
    if (TYPE == kIQ4_NL) w.scale = vec2(unpackHalf2x16(c.scales[g / 2])[g % 2]);
    if (TYPE == kIQ4_XS) {
      const uint group = 4 * h + g;
      const uint scale = bits_of(c.scales.y, 4 * group, 4) | bits_of(c.scales.x, 16 + 2 * group, 2)
                                                                 << 4;
      w.scale = vec2(unpackHalf2x16(c.scales.x).x * (small_float(scale) - 32));
    }
    if (TYPE == kMXFP4) {
      const uint exponent = bits_of(c.scales.x, 8 * g, 8);
      w.scale =
          vec2(uintBitsToFloat(exponent < 2 ? 0x00200000U << exponent : (exponent - 1) << 23));
    }
  } else {
    decode_codebook(c, g, table, d, w);
  }
  return w;
}
