#pragma once

// The part of a GGUF before its tensor data, as the file states it. gguf.cpp checks it against the
// data.

#include "formats/model_file.h"

namespace onebit {

struct GgufEntry {
  Tensor tensor;  // has no data yet. Type id 42 is kQ2_0 here, whichever of its layouts it has
  uint64_t offset = 0;  // in bytes, from the start of the tensor data
};

struct GgufHeader {
  Metadata metadata;
  std::vector<GgufEntry> entries;
  uint64_t alignment = 0;
  uint64_t data_start = 0;  // may lie past the end of the file
};

// Parses the header. It refuses offsets and sizes of 2^50 or more, so that their sums cannot
// overflow.
GgufHeader read_gguf_header(std::span<const uint8_t> bytes, const std::string& name);

// Reads a count and that many key-value pairs in GGUF's encoding, starting at `position`, which it
// advances.
Metadata read_gguf_metadata(std::span<const uint8_t> bytes, size_t& position,
                            const std::string& name);

// Returns the size in bytes of one item of `type`; for a string or an array, that of its length
// field.
size_t meta_item_bytes(MetaType type);

}  // namespace onebit
