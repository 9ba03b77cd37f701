// The shapes of attention, and the layout of the KV cache.
//
// Keys and values each have a plane of [page][KV head] blocks. A block is [8 dimensions][32 tokens]
// pieces of 16, 8 or 4 bytes, so that a thread for each token loads contiguously. A quantized block
// ends with FP32 scales, [32 dimensions][32 tokens]. An MLA cache's values are its keys.

layout(constant_id = 3) const uint HEAD_SIZE = 128;
layout(constant_id = 4) const uint VALUE_SIZE = 128;
layout(constant_id = 5) const uint HEADS = 1;
layout(constant_id = 6) const uint KV_HEADS = 1;
layout(constant_id = 7) const uint KEY_BITS = 16;  // 16, 8 or 4
layout(constant_id = 8) const uint VALUE_BITS = 16;
const uint kPage = 32;
const float kMasked = -1e30;

uint64_t block_at(uint64_t plane, const uint bits, uint page, uint head) {
  const uint scale_bytes = bits < 16 ? ceil_div(HEAD_SIZE, 32) * 4 : 0;
  return plane + uint64_t(page * KV_HEADS + head) * (kPage * (HEAD_SIZE * bits / 8 + scale_bytes));
}

uint64_t piece_at(uint64_t block, const uint bits, uint octet, uint token) {
  return block + token * bits + octet * kPage * bits;
}

uint64_t scale_at(uint64_t block, const uint bits, uint octet, uint token) {
  return block + token * 4 + (kPage * HEAD_SIZE * bits / 8 + octet / 4 * kPage * 4);
}

uint page_of(uint first_page, uint position) {
  return word(args.pages + 2 * (first_page + position / kPage));
}

// Loads eight dimensions: FP16 pairs, or codes with their scale in `w`.
uvec4 load_piece(uint64_t block, const uint bits, uint octet, uint token) {
  const uint64_t at = piece_at(block, bits, octet, token);
  if (bits == 16) return At4(at).v;
  return uvec4(bits == 8 ? At2(at).v : uvec2(At1(at).v), 0,
               At1(scale_at(block, bits, octet, token)).v);
}

// Decodes the first (0) or the last (1) four of a piece's dimensions.
vec4 decode_piece(uvec4 piece, const uint bits, const uint which) {
  if (bits == 16)
    return vec4(unpackHalf2x16(piece[2 * which]), unpackHalf2x16(piece[2 * which + 1]));
  const uint codes = bits == 8 ? piece[which] : piece.x >> 16 * which;
  return vec4(ivec4(uvec4(codes) << (32 - bits * uvec4(1, 2, 3, 4))) >> (32 - bits)) *
         uintBitsToFloat(piece.w);
}

// The positions, from x to before y, that the row at `position` attends to. `end` is its
// sequence's.
uvec2 visible(uint position, uint end) {
  if (args.window == kBidirectional) return uvec2(0, end);
  return uvec2(args.window != 0 && position >= args.window ? position + 1 - args.window : 0,
               position + 1);
}

float capped(float score) { return args.cap != 0 ? args.cap * safe_tanh(score / args.cap) : score; }

// Writes four dimensions of attention's output, times the sigmoid of the gate if there is one.
void write_output(uint row, uint head, uint dimension, vec4 values) {
  if (dimension >= VALUE_SIZE) return;
  if (args.gate != 0) {
    const uint gate = args.gate + row * stride_of(HEADS * args.gate_step) + head * args.gate_step;
    [[unroll]] for (uint i = 0; i < 4; ++i)
      values[i] *= sigmoid(load(gate + dimension + i));
  }
  store4(args.to + (row * HEADS + head) * VALUE_SIZE + dimension, values);
}
