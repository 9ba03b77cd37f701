// Finds the rows of activations and the part of the weights that a matmul's workgroup multiplies.
// args.h defines jobs and parts. Include weights.glsl first.

layout(constant_id = 6) const uint COLUMNS = 128;
layout(constant_id = 7) const uint MODE = kPlain;
layout(constant_id = 8) const uint FLAGS = 0;
layout(constant_id = 9) const uint ACTIVATION = kNoGate;
layout(constant_id = 10) const uint TOKENS = 1;  // the jobs in a tile
const bool GATED = ACTIVATION != kNoGate;
const uint CHUNKS = (COLUMNS + kChunk - 1) / kChunk;
#define HAS(flag) ((FLAGS & flag) != 0)

struct Jobs {
  uint part;
  uint first;
  uint stride;
  uint count;  // 0 if the workgroup has nothing to do
};

Jobs find_jobs(uint tile) {
  if (MODE == kSorted) {
    const uvec4 fields = In4(address(args.jobs + 4 * tile)).v;
    return Jobs(fields.x, fields.y, 1, fields.z);
  }
  const uint per_row = MODE == kPlain ? 1 : args.per_row;
  const uint token = tile / per_row * TOKENS;
  const uint within = tile % per_row;
  const uint count = HAS(kOneToken) ? 1 : min(TOKENS, max(word(args.count), token) - token);
  Jobs jobs = Jobs(within, token * per_row + within, per_row, count);
  if (MODE == kRouted && count > 0) {
    jobs.part = uint(load(args.jobs + token * stride_of(2 * per_row) + within));
    if (jobs.part >= args.parts) jobs.count = 0;
  }
  return jobs;
}

// The number of the tile's i-th job. Past the last job it repeats that one.
uint job_at(Jobs jobs, uint i) {
  const uint place = jobs.first + min(i, jobs.count - 1) * jobs.stride;
  return MODE == kSorted ? word(place) : place;
}

uint input_row(uint job) { return HAS(kSharedInput) ? job / args.per_row : job; }

// Push constants may be indexed only uniformly, so this selects each field.
Segment segment_at(uint index) {
  if (HAS(kOneSegment)) return args.first;
#define PICK(field) \
  (index == 0 ? args.first.field : index == 1 ? args.second.field : args.third.field)
  return Segment(PICK(weights), PICK(rows), PICK(to), PICK(bias), PICK(scale));
}

// Cuts each segment into blocks of `size` rows, and numbers them all. Gate and up alternate.
uint count_blocks(const uint size) {
  return ceil_div(args.first.rows, size) + ceil_div(args.second.rows, size) +
         ceil_div(args.third.rows, size);
}

// Returns the block's segment, and its first row there.
uvec2 find_block(uint block, const uint size) {
  if (GATED) return uvec2(block % 2, block / 2 * size);
  if (HAS(kOneSegment)) return uvec2(0, block * size);
  const uint second = ceil_div(args.first.rows, size);
  const uint third = second + ceil_div(args.second.rows, size);
  if (block < second) return uvec2(0, block * size);
  return block < third ? uvec2(1, (block - second) * size) : uvec2(2, (block - third) * size);
}

// The address of the tile that holds this row of this part.
uint64_t tile_at(Segment segment, uint part, uint row) {
  const uint part_tiles = ceil_div(segment.rows, kTile) * (HAS(kJoined) ? 2 : 1);
  return segment.weights + uint64_t(part * part_tiles + row / kTile) * tile_bytes(COLUMNS);
}

// Applies a segment's scale and bias to one dot product.
float scaled(Segment segment, uint row, float sum) {
  return sum * segment.scale + (HAS(kBiased) && segment.bias != 0 ? load(segment.bias + row) : 0);
}

float residual_of(uint job, uint row) {
  const uint at = job * stride_of(args.first.rows) + min(row, args.first.rows - 1);
  return HAS(kResidual) ? load(args.residual + at) : 0;
}

// Writes one output from its dot product and, if gated, that of `up`.
void finish(Segment segment, uint job, uint row, float sum, float up, float residual) {
  float value = scaled(segment, row, sum);
  if (GATED) value = activate(ACTIVATION, value) * scaled(args.second, row, up);
  store(segment.to + job * stride_of(segment.rows) + row, value + residual);
}
