#pragma once

// Work on one row that is too light to need a version for each instruction set.

#include <cstdint>

#include "graph/program.h"

namespace onebit::cpu {

float dot(const float* a, const float* b, int count);
void rms_norm(const float* in, const float* weight, int count, float epsilon, float* out);
void add(const float* a, const float* b, int count, float* out);

void add_scaled(const float* in, float factor, int count, float* sums);
void standardise(const float* in, int count, float epsilon,
                 float* out);  // to a mean of 0 and a variance of 1

// out = in * weight + bias. Either may be null, and `out` may be `in` or `bias`.
void affine(const float* in, const float* weight, const float* bias, int count, float* out);

// values = values * scale + bias. `bias` may be null.
void scale_and_shift(float* values, float scale, const float* bias, int count);

// Writes the table's cosines and then its sines, both times its magnitude.
void rope_turns(const RopeTable& table, int position, float* turns);
void rope_head(const RopeTable& table, const float* turns, const float* in, int head_size,
               float* out);

// As StepResult::likeliest.
int32_t likeliest(const float* logits, int count);

}  // namespace onebit::cpu
