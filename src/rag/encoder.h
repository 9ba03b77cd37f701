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
  // Maps texts that fit the window to vectors of unit length.
  using Embed = std::function<std::vector<Vector>(std::span<const std::string>)>;

  std::string name;  // a MODEL argument that finds it again from any folder
  Tokenizer tokenizer;
  int window = 0;  // the maximum sequence length in tokens, special tokens included
  std::string query_prefix;
  std::string document_prefix;
  Embed embed;
  // Returns encoder_fingerprint(). Call `embed` first: it throws if the model's file has become
  // unreadable, which this does not check.
  std::function<std::string()> fingerprint;

  // Whether `text`, with the special tokens around it, fits the window.
  bool fits(std::string_view text) const;
  // A prefix of `text` that fits the window: all of it, if it does.
  std::string truncated(std::string_view text) const;
};

// Describes a loaded embedding model. `model` and `inputs` must outlive the result.
Encoder make_encoder(const std::string& name, const Model& model, const EncoderInputs& inputs,
                     Encoder::Embed embed);

// A hash of what decides a document's vector: every weight, the vocabulary, the pooling and the
// document prefix. The window is left out, since it does not change the vector of a text that fits.
std::string encoder_fingerprint(const Model& model, const EncoderInputs& inputs);

// A MODEL argument that means the same from any folder: a path becomes absolute.
std::string absolute_model_name(const std::string& model);

// A text counts as at least one token for this many bytes. White space and unknown words take few
// tokens however long they are, so the tokenizer's count alone would not bound a chunk's bytes.
constexpr size_t kMaxBytesPerToken = 16;

int count_tokens(const Tokenizer& tokenizer, std::string_view text, bool with_special = false);

// The size in bytes of a prefix of `text` that has at most `max_tokens` tokens. The prefix is whole
// characters, and at least one.
size_t fitting_bytes(const Tokenizer& tokenizer, std::string_view text, int max_tokens,
                     bool with_special = false);

}  // namespace onebit::rag
