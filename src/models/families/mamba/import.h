#pragma once

// The import of the Mamba mixers, which the hybrid families share.

#include <string>

#include "models/import/blocks.h"

namespace onebit::models::mamba {

struct MixerConfig {
  int64_t inner;
  int64_t state;
  int64_t taps;  // the convolution's kernel size
  bool bias;
  bool conv_bias;
  int64_t heads = 0;   // Mamba 2 only
  int64_t groups = 1;  // Mamba 2 only
};

// Writes the mixer's sizes to the metadata, and returns `mixer`.
MixerConfig set_mixer(Config& config, const MixerConfig& mixer);
void read_heads(const Section& top, Config& config, MixerConfig& mixer, const char* heads_key,
                int64_t groups);
// Reads Mamba 2's bounds on the time step. Only the lower one is implemented.
void read_step_limit(const Section& top, Config& config, const char* key);
// Reads the rank of Mamba 1's time step, which may be "auto".
int64_t read_step_rank(const Section& top, Config& config, const char* key);
void import_convolution(Importer& in, const std::string& module, const MixerConfig& mixer,
                        int64_t channels);
void import_mamba2_mixer(Importer& in, const std::string& module, const MixerConfig& mixer);

}  // namespace onebit::models::mamba
