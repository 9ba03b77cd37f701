#pragma once

// Converts a tokenizer.json to GGUF metadata. The caller applies the files saved beside it (added
// and special tokens), and store() then writes the keys.

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "tokenizer/added_tokens.h"
#include "tokenizer/json/pipeline.h"

namespace onebit {

class TokenizerImporter {
 public:
  // `root` is a parsed tokenizer.json. With `ignores_byte_level_unknown`, the unk_token of a
  // byte-level BPE is ignored: some converters name one that the original never used.
  TokenizerImporter(const JsonField& root, bool ignores_byte_level_unknown);

  int64_t size() const { return std::ssize(tokens_); }
  std::optional<int64_t> find(const std::string& spelling) const;
  bool is_control(int64_t id) const;

  // Adds a token, or replaces the flags of one already added. `fields` is a Hugging Face AddedToken
  // as JSON.
  void add_token(int64_t id, const JsonField& fields);
  void add_token(AddedToken token, bool special);
  // Makes a token that tokenizer_config.json names, such as its pad_token, a control token, if it
  // is a normal token shaped like a tag ("<pad>").
  void make_special(int64_t id);

  void set_id(const char* name, int64_t id);

  // Pads the vocabulary to `model_size` tokens (0: no padding), checks that the result loads, and
  // replaces the tokenizer keys of `metadata` with it. Call it only once.
  void store(int64_t model_size, Metadata& metadata);

  Metadata keys;  // the tokenizer.* keys gathered so far
  JsonPipeline pipeline;

 private:
  void read_model_tokens(const JsonField& vocabulary);
  void read_merges(const JsonField& merges);
  void read_unknown_token(const JsonField& model);
  void grow(size_t count);
  void put_token(int64_t id, const std::string& spelling, TokenType type);
  void store_bos_or_eos(const std::string& spelling, const char* id_key, const char* add_key);
  void store_added_tokens();
  bool convert_added_word(const AddedToken& added);
  MetaValue::Reals scores_from_merges() const;

  MetaValue::Strings tokens_;  // by id; "" for an unused id
  std::vector<TokenType> types_;
  std::vector<bool> in_model_;  // by id: whether model.vocab has the token
  std::unordered_map<std::string, int64_t> ids_;
  std::map<int64_t, AddedToken> added_;
  MetaValue::Strings merges_;
  MetaValue::Reals scores_;  // by id; Unigram only
};

}  // namespace onebit
