// Where a recurrent op reads a sequence's state from, and where it saves it. The workgroup's
// sequence is gl_WorkGroupID.y.

const uint kNoSlot = 0xFFFFFFFFU;

struct Sequence {
  uint row;
  uint rows;
  uint slot_in;
  uint first_saved;
};

Sequence find_sequence() {
  const uvec4 fields = run_at(args.sequences, gl_WorkGroupID.y);
  return Sequence(fields.x, fields.y, fields.z, fields.w);
}

uint64_t state_at(uint slot, uint index) {
  return args.states + (uint64_t(slot) * args.state_stride + index) * 4;
}

float load_state(uint slot, uint index) {
  return slot == kNoSlot ? 0 : uintBitsToFloat(At1(state_at(slot, index)).v);
}

void store_state(uint slot, uint index, float value) {
  At1(state_at(slot, index)).v = floatBitsToUint(value);
}
