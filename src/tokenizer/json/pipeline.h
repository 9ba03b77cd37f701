#pragma once

// Reads the stages of a tokenizer.json that surround its vocabulary: the normalizer, the
// pre-tokenizer, the model's options and the post-processor.

#include <string>
#include <string_view>
#include <vector>

#include "formats/json.h"
#include "tokenizer/vocabulary.h"

namespace onebit {

// What TokenizerImporter needs to know of a tokenizer.json's normalizer, pre-tokenizer, model and
// post-processor.
struct JsonPipeline {
  enum class Model { kBpe, kWordPiece, kUnigram };

  Model model = Model::kBpe;
  Spelling spelling = Spelling::kByteLevel;
  // Whether the normalizer prepends a space to a text, and so to each `normalized` added token.
  bool normalizer_prepends = false;
  bool nfc = false;
  // Whether the post-processor sets the tokens around a text, such as BOS and EOS. If so,
  // first_token and last_token are their texts, or "" where it adds none.
  bool has_template = false;
  std::string first_token;
  std::string last_token;
};

// Reads all of a tokenizer.json (`root`) but its vocabulary, merges and added tokens, and sets the
// matching keys in `metadata`. Throws kUnsupported for a step that is not implemented.
JsonPipeline read_pipeline(const JsonField& root, Metadata& metadata);

// The declarations below are shared by pipeline.cpp and encoder_pipelines.cpp.

using JsonSteps = std::vector<JsonField>;

// Throws kUnsupported: "{what} is not supported".
[[noreturn]] void refuse_json(std::string_view what);

// The "type" field of a pipeline step, escaped for use in an error message.
std::string type_of(const JsonField& step);

// Reads a Metaspace pre-tokenizer into `metadata`, and returns whether a space is prepended to a
// text. `prepends` says that the normalizer already prepends one.
bool read_metaspace(const JsonField& step, bool prepends, Metadata& metadata);

// Read the normalizers and pre-tokenizer `steps` of a WordPiece or Unigram model into `metadata`.
void read_word_piece(const JsonField& model, const JsonSteps& normalizers, const JsonSteps& steps,
                     Metadata& metadata);
void read_unigram(const JsonField& model, const JsonSteps& normalizers, const JsonSteps& steps,
                  Metadata& metadata);

}  // namespace onebit
