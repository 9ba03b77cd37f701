// Prepares query, key and value heads in shared memory (RMS norm, RoPE, and the rotation of a 4-bit
// cache), and writes keys and values to the KV cache. Include kv_cache.glsl first.

layout(constant_id = 9) const uint PAIRS = 0;  // that RoPE rotates
layout(constant_id = 10) const bool NEOX = false;
layout(constant_id = 11) const uint ROTATION =
    4;  // the block of a 4-bit cache's Hadamard transform
layout(constant_id = 12) const uint SLOTS = 1;
const uint HEAD_VECTORS = (HEAD_SIZE + 3) / 4;

shared vec4 staged[SLOTS * HEAD_VECTORS];

// GLSL's sin() and cos() are accurate only near zero, so whole turns are first taken off exactly.
vec2 cos_sin(float angle) {
  const float turns = round(angle * 0.15915494);
  const float many = round(turns / 256) * 256;
  precise float rest = angle - many * 6.28125 - (turns - many) * 6.28125;
  precise float within = rest - many * 0.0019359588623046875 -
                         (turns - many) * 0.0019359588623046875 + turns * 6.516827182e-7;
  return vec2(cos(within), sin(within));
}

// A subgroup loads one of `heads` heads into a slot.
void stage_head(uint slot, HeadSource source, uint heads, uint row, uint head, bool rope,
                uint position) {
  const uint from = source.at + row * stride_of(heads * source.step) + head * source.step;
  float square = 0;
  for (uint vector = LANE; vector < HEAD_VECTORS; vector += SUBGROUP) {
    const uvec4 own = min(4 * vector + uvec4(0, 1, 2, 3), HEAD_SIZE - 1);
    const bvec4 turned = lessThan(own, uvec4(rope ? 2 * PAIRS : 0));
    const bvec4 leads = NEOX ? lessThan(own, uvec4(PAIRS)) : bvec4(true, false, true, false);
    const uvec4 partner = mix(own, NEOX ? mix(own - PAIRS, own + PAIRS, leads) : own ^ 1, turned);
    const uvec4 pair = mix(uvec4(0), NEOX ? min(own, partner) : own / 2, turned);
    vec4 x, other, frequency;
    [[unroll]] for (uint i = 0; i < 4; ++i) {
      x[i] = load(from + own[i]);
      other[i] = load(from + partner[i]);
      frequency[i] = load(args.frequencies + pair[i]);
    }
    square += dot(x, x);
    if (source.norm != 0) {
      [[unroll]] for (uint i = 0; i < 4; ++i) {
        x[i] *= load(source.norm + own[i]);
        other[i] *= load(source.norm + partner[i]);
      }
    }
    [[unroll]] for (uint i = 0; i < 4; ++i) {
      precise float angle = float(position) * frequency[i];
      const vec2 turn = cos_sin(angle) * args.magnitude;
      if (turned[i]) x[i] = x[i] * turn.x + (leads[i] ? -other[i] : other[i]) * turn.y;
    }
    staged[slot * HEAD_VECTORS + vector] = x;
  }
  if (source.norm == 0) return;
  const float factor = inversesqrt(subgroupAdd(square) / HEAD_SIZE + source.epsilon);
  for (uint vector = LANE; vector < HEAD_VECTORS; vector += SUBGROUP)
    staged[slot * HEAD_VECTORS + vector] *= factor;
}

// The subgroup that staged a slot applies the Hadamard transform to it.
void rotate_head(uint slot) {
  const uint first = slot * HEAD_VECTORS;
  for (uint vector = LANE; vector < HEAD_VECTORS; vector += SUBGROUP)
    staged[first + vector] =
        hadamard4(hadamard2(staged[first + vector])) * inversesqrt(float(ROTATION));
  for (uint apart = 1; apart < ROTATION / 4; apart *= 2) {
    sync_subgroup();
    for (uint i = LANE; i < HEAD_VECTORS / 2; i += SUBGROUP) {
      const uint at = first + i / apart * 2 * apart + i % apart;
      const vec4 a = staged[at];
      const vec4 b = staged[at + apart];
      staged[at] = a + b;
      staged[at + apart] = a - b;
    }
  }
}

// The subgroup that staged a slot writes it to the KV cache. A lane takes eight dimensions.
void write_head(uint slot, uint64_t block, const uint bits, uint token) {
  sync_subgroup();
  for (uint first = 0; first < HEAD_SIZE / 8; first += SUBGROUP) {
    const uint octet = min(first + LANE, HEAD_SIZE / 8 - 1);
    const bool writes = first + LANE < HEAD_SIZE / 8;
    const vec4 a = staged[slot * HEAD_VECTORS + 2 * octet];
    const vec4 b = staged[slot * HEAD_VECTORS + 2 * octet + 1];
    const uint64_t at = piece_at(block, bits, octet, token);
    if (bits == 16) {
      if (writes)
        At4(at).v = uvec4(to_halves(a.xy), to_halves(a.zw), to_halves(b.xy), to_halves(b.zw));
      continue;
    }
    // The value of greatest magnitude, with its sign moved to the lowest bit.
    const uvec4 tops = max(floatBitsToUint(a) << 1 | floatBitsToUint(a) >> 31,
                           floatBitsToUint(b) << 1 | floatBitsToUint(b) >> 31);
    uint top = max(max(tops.x, tops.y), max(tops.z, tops.w));
    top = max(top, subgroupShuffleXor(top, 1));
    top = max(top, subgroupShuffleXor(top, 2));
    const float scale = uintBitsToFloat(top >> 1 | top << 31) / (bits == 8 ? 127 : -8);
    const float inverse = top > 0x08000000U ? 1 / scale : 0;
    if (!writes) continue;
    if (bits == 8) {
      At2(at).v = uvec2(to_bytes(a * inverse), to_bytes(b * inverse));
    } else {
      const uvec4 codes = (uvec4(ivec4(round(min(a * inverse, 7)))) & 15) |
                          (uvec4(ivec4(round(min(b * inverse, 7)))) & 15) << 16;
      At1(at).v = codes.x | codes.y << 4 | codes.z << 8 | codes.w << 12;
    }
    if (octet % 4 == 0) At1(scale_at(block, bits, octet, token)).v = floatBitsToUint(scale);
  }
}

const uint kQuery = 0, kKey = 1, kValue = 2;

// A subgroup stages a query, or stages a key or a value and writes it to the KV cache.
void prepare_head(uint slot, uint kind, uint row, uint head, uint position, uint first_page) {
#define PICK(field) \
  (kind == kQuery ? args.queries.field : kind == kKey ? args.keys.field : args.values.field)
  const HeadSource source = HeadSource(PICK(at), PICK(step), PICK(norm), PICK(epsilon));
  const uint page = kind != kQuery ? page_of(first_page, position) : 0;
  stage_head(slot, source, kind == kQuery ? HEADS : KV_HEADS, row, head, kind != kValue, position);
  const uint bits = kind == kValue ? VALUE_BITS : KEY_BITS;
  if ((KEY_BITS == 4 || VALUE_BITS == 4) && bits == 4) rotate_head(slot);
  if (kind == kQuery) return;
  const uint64_t plane = kind == kKey ? args.key_cache : args.value_cache;
  write_head(slot, block_at(plane, bits, page, head), bits, position % kPage);
}
