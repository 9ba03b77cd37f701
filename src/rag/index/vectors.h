#pragma once

// The stored vectors: their format, and the checks that keep those of two encoders from mixing.

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "rag/encoder.h"
#include "rag/index/store.h"

namespace onebit::rag {

// The number of texts in one call of Encoder::embed.
constexpr size_t kEmbeddingBatch = 64;

// Quantises a vector for storing: a float scale, then an int8 for each element, padded with zeros
// to a multiple of 64.
std::string pack_vector(const Vector& vector);

// The inverse of pack_vector(), with its padding.
Vector unpack_vector(std::string_view packed);

// The number of elements that a vector of `length` is padded to.
size_t padded_length(size_t length);

// A query's unit vector, quantised to int16 for integer dot products with packed vectors.
class QueryVector {
 public:
  explicit QueryVector(const Vector& vector);

  // The cosine similarity to a result of pack_vector(). It is not finite if that is damaged or of
  // another size.
  double cosine(std::string_view packed) const;

 private:
  std::vector<int16_t> values_;
};

// Before a search: throws unless `encoder` gives the vectors that the index holds.
void check_encoder(const Store& store, const Encoder& encoder);

// Before indexing: records `encoder` as the index's embedding model, and returns its fingerprint (a
// hash of its weights). Throws if the index was made with another model. If the model of the same
// name has changed, the vectors are dropped, for embed_again() to replace. Files with chunks past
// the encoder's maximum sequence length are marked to be read again.
std::string adopt_encoder(Store& store, const Encoder& encoder);

// The number of chunks whose vectors adopt_encoder() has dropped, in this run or an interrupted
// one.
int64_t chunks_to_embed_again(const Store& store);

// Embeds the chunks whose vectors adopt_encoder() dropped when the model changed, and commits after
// each batch. `progress` gets the batch's size.
void embed_again(Store& store, const Encoder& encoder, const std::string& fingerprint,
                 const std::function<void(int64_t chunks)>& progress);

}  // namespace onebit::rag
