#pragma once

// An embedding model as retrieval uses it, whether it runs in the command line or in the server.

#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "tokenizer/tokenizer.h"

namespace onebit {
class EncoderInputs;
struct Model;
}  // namespace onebit

namespace onebit::rag {

using Vector = std::vector<float>;

struct Encoder {
  // Maps texts, each of at most `window` tokens, to vectors of unit length.
  using Embed = std::function<std::vector<Vector>(std::span<const std::string>)>;

  std::string name;  // the model's name or absolute path, by which to load it again
  Tokenizer tokenizer;
  int window = 0;  // the maximum sequence length in tokens, special tokens included
  std::string query_prefix;
  std::string document_prefix;
  Embed embed;
  // Returns encoder_fingerprint(). Call `embed` first: it throws if the model's file has become
  // unreadable, which this does not check.
  std::function<std::string()> fingerprint;
  // Like `fingerprint`, but it takes the identity, size and times of the model's files for their
  // bytes, which is far quicker. While it stays the same, so does the fingerprint.
  std::function<std::string()> stamp;

  // Whether `text`, with the special tokens around it, has at most `window` tokens.
  bool fits(std::string_view text) const;
  // Returns `text`, cut short if need be to at most `window` tokens, special tokens included.
  std::string truncated(std::string_view text) const;
};

// Describes a loaded embedding model. `model` and `inputs` must outlive the result.
Encoder make_encoder(const std::string& name, const Model& model, const EncoderInputs& inputs,
                     Encoder::Embed embed);

// A hash of what decides a document's vector: every weight, the vocabulary, the pooling and the
// document prefix. The maximum sequence length is left out, since it does not change the vector of
// a text that fits.
std::string encoder_fingerprint(const Model& model, const EncoderInputs& inputs);

// Makes a command-line model argument independent of the current folder: a path that exists becomes
// absolute, and anything else is returned unchanged.
std::string absolute_model_name(const std::string& model);

// Chunking counts at least one token for every kMaxBytesPerToken bytes of text. White space and
// unknown words take few tokens however long they are, so the tokenizer's count alone would not
// bound a chunk's bytes.
constexpr size_t kMaxBytesPerToken = 16;

int count_tokens(const Tokenizer& tokenizer, std::string_view text, bool with_special = false);

// The size in bytes of a prefix of `text` that has at most `max_tokens` tokens. The prefix is whole
// characters, and at least one.
size_t fitting_bytes(const Tokenizer& tokenizer, std::string_view text, int max_tokens,
                     bool with_special = false);

}  // namespace onebit::rag
