#version 460
// Counting-sorts the (token, expert) jobs by expert into tiles, with one workgroup. The order of an
// expert's jobs varies from run to run, but no result depends on it.

#define ARGS SortArgs
#include "common.glsl"

shared uint counts[1024];
shared uint tiles_taken;

uint part_of(uint job) {
  return uint(
      load(args.routes + job / args.per_row * stride_of(2 * args.per_row) + job % args.per_row));
}

void main() {
  const uint jobs = word(args.count) * args.per_row;
  for (uint part = THREAD; part < args.parts; part += THREADS) counts[part] = 0;
  if (THREAD == 0) tiles_taken = 0;
  barrier();
  for (uint job = THREAD; job < jobs; job += THREADS) {
    const uint part = part_of(job);
    if (part < args.parts) atomicAdd(counts[part], 1);
  }
  barrier();
  for (uint part = THREAD; part < args.parts; part += THREADS) {
    const uint count = counts[part];
    uint tile = atomicAdd(tiles_taken, ceil_div(count, args.tile_jobs));
    counts[part] = args.order + tile * args.tile_jobs;  // now this expert's next free place
    for (uint done = 0; done < count; done += args.tile_jobs, ++tile) {
      At4(address(args.tiles + 4 * tile)).v =
          uvec4(part, args.order + tile * args.tile_jobs, min(args.tile_jobs, count - done), 0);
    }
  }
  barrier();
  for (uint tile = tiles_taken + THREAD; tile < args.tile_count; tile += THREADS)
    At4(address(args.tiles + 4 * tile)).v = uvec4(0);
  for (uint job = THREAD; job < jobs; job += THREADS) {
    const uint part = part_of(job);
    if (part < args.parts) store_word(atomicAdd(counts[part], 1), job);
  }
}
