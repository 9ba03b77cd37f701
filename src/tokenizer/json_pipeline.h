#pragma once

#include "tokenizer/json_fields.h"
#include "tokenizer/vocabulary.h"

namespace onebit {

// What a tokenizer.json does to a text around its vocabulary.
struct JsonPipeline {
  enum class Model { kBpe, kWordPiece, kUnigram };

  Model model = Model::kBpe;
  Spelling spelling = Spelling::kByteLevel;
  bool normaliser_prepends =
      false;  // a space, and so also to each added token that is marked "normalized"
  bool nfc = false;
  bool has_template = false;  // whether it says which tokens go around a text
  std::string first_token;    // their spellings, or empty
  std::string last_token;
};

// Reads the normalizer, the pre-tokenizer, the model's options and the post-processor, and sets the
// keys for them.
JsonPipeline read_pipeline(const json_field::Json& root, Metadata& metadata);

// What its two source files share.

using JsonSteps = std::vector<const json_field::Json*>;

[[noreturn]] void refuse_json(std::string_view what);

// Gives whether a space is put before a text. `prepends` says that the normalizer has done so.
bool read_metaspace(const json_field::Json& step, bool prepends, Metadata& metadata);

void read_word_piece(const json_field::Json& model, const JsonSteps& normalisers,
                     const JsonSteps& steps, Metadata& metadata);
void read_unigram(const json_field::Json& model, const JsonSteps& normalisers,
                  const JsonSteps& steps, Metadata& metadata);

}  // namespace onebit
