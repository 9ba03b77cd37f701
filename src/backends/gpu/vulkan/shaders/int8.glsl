// Activations as int8 with a scale for every 32, and the dot product of packed bytes.

#extension GL_EXT_spirv_intrinsics : require

// OpSDot with packed operands. Debian 12's compiler lacks GL_EXT_integer_dot_product.
spirv_instruction(extensions = ["SPV_KHR_integer_dot_product"], capabilities = [ 6018, 6019 ],
                  id = 4450) int packed_dot(uint a, uint b, spirv_literal int format);

int dot16(uvec4 a, uvec4 b, int sum) {
  sum += packed_dot(a.x, b.x, 0);
  sum += packed_dot(a.y, b.y, 0);
  sum += packed_dot(a.z, b.z, 0);
  return sum + packed_dot(a.w, b.w, 0);
}

// Neighbouring lanes quantize 32 activations, `vectors` fours (2 or 4) each. Returns the lane's
// codes, and sets `scales` to their scale and the sum of the quantized values. A NaN or an infinity
// reaches the scale.
uvec4 quantize(vec4 values[4], const uint vectors, out vec2 scales) {
  uint top = 0;
  [[unroll]] for (uint i = 0; i < vectors; ++i)
    top = max(top, magnitude_bits(values[i]));
  top = max(top, subgroupShuffleXor(top, 1));
  if (vectors == 2) top = max(top, subgroupShuffleXor(top, 2));
  const float inverse = top > 0x04000000U ? 127 / uintBitsToFloat(top) : 0;
  uvec4 codes = uvec4(0);
  int sum = 0;
  [[unroll]] for (uint i = 0; i < vectors; ++i) {
    codes[i] = to_bytes(values[i] * inverse);
    sum += packed_dot(codes[i], 0x01010101U, 0);
  }
  sum += subgroupShuffleXor(sum, 1);
  if (vectors == 2) sum += subgroupShuffleXor(sum, 2);
  scales = uintBitsToFloat(top) * (1.0 / 127) * vec2(1, sum);
  return codes;
}
