#pragma once

// Fingerprints of a model, so that a saved KV cache is never used with another one.

#include <array>
#include <cstdint>

#include "engine/core/model.h"

namespace onebit {

// Two hashes. [0] covers every byte of the model's files. [1] covers what else decides the KV
// cache: metadata after overrides and corrections, the shapes of the state, and the RoPE tables.
using ModelIdentity = std::array<uint64_t, 2>;

// A large file is hashed once: its hash is remembered under the user's cache folder, by inode,
// size, mtime and ctime. Throws if a file has been overwritten since the model was opened.
ModelIdentity identify(const Model& model);

// The hash of one file's bytes, remembered in the same way.
uint64_t hash_file(const MappedFile& file);

// The identity in version 1 state files, which covers only samples of each large tensor.
ModelIdentity identify_version_1(const Model& model);

}  // namespace onebit
