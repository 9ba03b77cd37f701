#version 460
// Looks up and dequantizes rows of an embedding table. A thread takes 32 columns.
// Grid: rows, runs of columns.

#define ARGS EmbedArgs
#include "common.glsl"
#include "weights.glsl"

void main() {
  const uint token = gl_WorkGroupID.x;
  const uint group = gl_GlobalInvocationID.y * THREADS + THREAD;
  if (token >= word(args.count) || group * 32 >= args.columns) return;
  const uint row = min(row_info(token, args.index), args.last_row);
  const uint to = args.to + token * stride_of(args.columns);
  if (IS_FLOAT) {
    for (uint column = group * 32; column < min(group * 32 + 32, args.columns); column += 4)
      store4(to + column, float_weights(float_row(args.weights, args.columns, row), column));
    return;
  }
  const uint64_t tile = args.weights + uint64_t(row / kTile) * tile_bytes(args.columns);
  const Chunk chunk = fetch(tile, row % kTile, group / 4);
  Group w;
  [[unroll]] for (uint g = 0; g < 4; ++g) {
    if (g == group % 4) w = decode(chunk, g, args.table, false);
  }
  [[unroll]] for (uint i = 0; i < 8; ++i) {
    const uint four = (i < 4 ? w.low[i % 4] : w.high[i % 4]) ^ (SIGNED_CODES ? 0x80808080U : 0);
    const vec4 codes = vec4(bytes_of(four)) - float(SIGNED_CODES ? 128 : ZERO);
    store4(to + group * 32 + 4 * i, (codes * w.scale[i / 4] + w.least[i / 4]) * args.scale);
  }
}
