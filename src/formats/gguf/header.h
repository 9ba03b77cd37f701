#pragma once

// The part of a GGUF before its tensor data, as the file states it. gguf.cpp checks it against the
// data.

#include "formats/model_file.h"

namespace onebit {

struct GgufEntry {
  Tensor tensor;        // without its data. Id 42 is given as kQ2_0, whichever layout it has
  uint64_t offset = 0;  // from the start of the data
};

struct GgufHeader {
  Metadata metadata;
  std::vector<GgufEntry> entries;
  uint64_t alignment = 0;
  uint64_t data_start = 0;  // may lie past the end of the file
};

// Offsets and sizes stay under 2^50, so that their sums cannot overflow.
GgufHeader read_gguf_header(std::span<const uint8_t> bytes, const std::string& name);

// A count and that many keys, as GGUF encodes them. It moves `position`, which lies within the
// bytes, past them.
Metadata read_gguf_metadata(std::span<const uint8_t> bytes, size_t& position,
                            const std::string& name);

// The bytes of one item of a metadata type of fixed size; for a string or an array, those of its
// length.
size_t meta_item_bytes(MetaType type);

}  // namespace onebit
