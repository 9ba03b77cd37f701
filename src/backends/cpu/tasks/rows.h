#pragma once

// Portable operations on one row, too cheap to need a version for each instruction set.

#include <cstdint>

#include "graph/program.h"

namespace onebit::cpu {

float dot(const float* a, const float* b, int count);
void rms_norm(const float* in, const float* weight, int count, float epsilon, float* out);
void add(const float* a, const float* b, int count, float* out);

void add_scaled(const float* in, float factor, int count, float* sums);
// Shifts and scales a row to mean 0 and variance 1.
void standardise(const float* in, int count, float epsilon, float* out);

// out = in * weight + bias. `weight` and `bias` may each be null, and `out` may be `in` or `bias`.
void affine(const float* in, const float* weight, const float* bias, int count, float* out);

// values = values * scale + bias. `bias` may be null.
void scale_and_shift(float* values, float scale, const float* bias, int count);

// Writes the RoPE cosines for a position and then the sines, all times table.magnitude.
void rope_cos_sin(const RopeTable& table, int position, float* cos_sin);
void rope_head(const RopeTable& table, const float* cos_sin, const float* in, int head_size,
               float* out);

// Returns the index of the first greatest logit, or -1 if any logit is not finite.
int32_t argmax(const float* logits, int count);

}  // namespace onebit::cpu
