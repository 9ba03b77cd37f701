#include "tokenizer/json/importer.h"

#include <algorithm>
#include <utility>

#include "base/fail.h"
#include "base/log.h"
#include "tokenizer/corrections.h"

namespace onebit {
namespace {

namespace key = tokenizer_key;
using Model = JsonPipeline::Model;

int64_t id_of(const JsonField& value) {
  const std::optional<int64_t> id = value.integer(0, kMaxTokens - 1);
  if (!id) value.must_be("a token id");
  return *id;
}

// Returns `text` with each U+2581 replaced by a space.
std::string without_space_marks(std::string text) {
  for (size_t at = 0; (at = text.find(kSpaceMark, at)) != std::string::npos;) {
    text.replace(at, kSpaceMark.size(), " ");
  }
  return text;
}

}  // namespace

TokenizerImporter::TokenizerImporter(const JsonField& root, bool ignores_byte_level_unknown)
    : pipeline(read_pipeline(root, keys)) {
  const JsonField model = root["model"];
  read_model_tokens(model["vocab"]);
  read_merges(model["merges"]);
  for (const JsonField token : root["added_tokens"]) add_token(id_of(token["id"]), token);
  if (!ignores_byte_level_unknown || pipeline.spelling != Spelling::kByteLevel) {
    read_unknown_token(model);
  }
}

std::optional<int64_t> TokenizerImporter::find(const std::string& spelling) const {
  const auto found = ids_.find(spelling);
  return found == ids_.end() ? std::nullopt : std::optional(found->second);
}

bool TokenizerImporter::is_control(int64_t id) const {
  return id >= 0 && id < size() && types_[id] == TokenType::kControl;
}

void TokenizerImporter::set_id(const char* name, int64_t id) {
  keys.set(name, MetaValue::u32(static_cast<uint32_t>(id)));
}

void TokenizerImporter::grow(size_t count) {
  if (count <= tokens_.size()) return;
  tokens_.resize(count);
  types_.resize(count, TokenType::kUnused);
  in_model_.resize(count);
}

void TokenizerImporter::put_token(int64_t id, const std::string& spelling, TokenType type) {
  grow(static_cast<size_t>(id) + 1);
  std::string& slot = tokens_[id];
  if (!slot.empty() && slot != spelling) {
    fail(ErrorCode::kBadInput, "id {} is given to both '{}' and '{}'", id, printable(slot),
         printable(spelling));
  }
  const int64_t known = ids_.try_emplace(spelling, id).first->second;
  if (known != id) {
    fail(ErrorCode::kBadInput, "'{}' has two ids, {} and {}", printable(spelling), known, id);
  }
  slot = spelling;
  if (types_[id] != TokenType::kUnknown) types_[id] = type;
}

void TokenizerImporter::read_model_tokens(const JsonField& vocabulary) {
  if (pipeline.model == Model::kUnigram) {
    for (const JsonField entry : vocabulary) {
      if (entry.size() != 2 || !entry.at(1)) entry.must_be("a piece and its score");
      put_token(std::ssize(scores_), entry.at(0).text(), TokenType::kNormal);
      scores_.push_back(*entry.at(1).number());
    }
  } else {
    for (const auto& [spelling, id] : vocabulary.members()) {
      const bool is_byte = pipeline.spelling == Spelling::kSentencePiece && fallback_byte(spelling);
      put_token(id_of(id), std::string(spelling), is_byte ? TokenType::kByte : TokenType::kNormal);
    }
  }
  if (tokens_.empty()) fail(ErrorCode::kBadInput, "the model has no 'vocab'");
  for (size_t id = 0; id < tokens_.size(); ++id) in_model_[id] = !tokens_[id].empty();
}

void TokenizerImporter::read_merges(const JsonField& merges) {
  for (const JsonField merge : merges) {
    const bool is_pair = merge.is_array() && merge.size() == 2;
    if (!is_pair && !merge.is_string()) merge.must_be("a string or a pair of strings");
    std::string line = is_pair ? merge.at(0).text() + " " + merge.at(1).text() : merge.text();
    if (std::ranges::count(line, ' ') != 1) merge.must_be("two tokens without spaces");
    merges_.push_back(std::move(line));
  }
}

void TokenizerImporter::read_unknown_token(const JsonField& model) {
  std::optional<int64_t> unknown = model["unk_id"].integer(0, size() - 1);
  if (!unknown) unknown = find(model["unk_token"].string().value_or(""));
  if (!unknown) return;
  set_id(key::kUnknown, *unknown);
  if (pipeline.spelling == Spelling::kSentencePiece) {
    types_[*unknown] = TokenType::kUnknown;
    return;
  }
  // onebit's byte-level BPE never emits an unknown token, so it matches the original only if every
  // byte that can occur in UTF-8 has a token.
  for (int byte = 0; byte <= 0xF4; ++byte) {
    if (byte != 0xC0 && byte != 0xC1 && !find(spell_byte(static_cast<uint8_t>(byte)))) {
      refuse_json(fmt::format("an unk_token that stands in for byte {}", byte));
    }
  }
}

void TokenizerImporter::add_token(int64_t id, const JsonField& fields) {
  const bool special = fields["special"].boolean().value_or(false);
  add_token({.text = fields["content"].text(),
             .token = static_cast<Token>(id),
             .lstrip = fields["lstrip"].boolean().value_or(false),
             .rstrip = fields["rstrip"].boolean().value_or(false),
             .normalized = fields["normalized"].boolean().value_or(!special),
             .single_word = fields["single_word"].boolean().value_or(false)},
            special);
}

void TokenizerImporter::add_token(AddedToken token, bool special) {
  const Token id = token.token;
  if (token.text.empty()) fail(ErrorCode::kBadInput, "the added token {} has no content", id);
  put_token(id, token.text, special ? TokenType::kControl : TokenType::kAdded);
  added_[id] = std::move(token);
}

// Only a token that looks like a tag is changed: a pad_token such as "!" must stay visible in
// replies.
void TokenizerImporter::make_special(int64_t id) {
  if (types_[id] == TokenType::kNormal && looks_like_markup(tokens_[id]))
    types_[id] = TokenType::kControl;
}

// Sets the GGUF type and text of an added word (an added token that is not a tag such as </think>)
// so that it decodes correctly and, if model.vocab has it too, can still come from ordinary
// tokenization. Returns whether it must also be listed under the key kAddedIds, with its original
// text.
bool TokenizerImporter::convert_added_word(const AddedToken& added) {
  const Token id = added.token;
  const bool word_piece = pipeline.model == Model::kWordPiece;
  if (in_model_[id]) {
    std::string bytes;
    const bool spellable = append_token_bytes(pipeline.spelling, added.text, bytes);
    if (!spellable || (bytes == added.text && !word_piece && !added.single_word)) return false;
    types_[id] = TokenType::kNormal;
    return true;
  }
  if (pipeline.spelling == Spelling::kByteLevel) return added.single_word;
  tokens_[id] = without_space_marks(added.text);
  if (word_piece || (added.normalized && pipeline.normalizer_prepends)) tokens_[id].insert(0, " ");
  return true;
}

void TokenizerImporter::store_added_tokens() {
  MetaValue::Integers listed_ids;
  MetaValue::Strings listed_texts;
  for (const auto& [id, added] : added_) {
    const bool is_word = types_[id] == TokenType::kAdded && !looks_like_markup(added.text);
    if (!is_word || !convert_added_word(added)) continue;
    listed_ids.push_back(id);
    listed_texts.push_back(added.text);
  }
  if (!listed_ids.empty()) {
    keys.set(key::kAddedIds, MetaValue::i32_array(std::move(listed_ids)));
    keys.set(key::kAddedTexts, MetaValue::string_array(std::move(listed_texts)));
  }
  for (const auto& [name, flag] : kAddedTokenFlags) {
    MetaValue::Integers ids;
    for (const auto& [id, added] : added_) {
      if (added.*flag) ids.push_back(id);
    }
    if (!ids.empty()) keys.set(name, MetaValue::i32_array(std::move(ids)));
  }
}

// Makes `spelling`, the token that the post-processor puts before or after a text, the BOS or EOS
// under `id_key`. `add_key` is set to true unless tokenizer_config.json has already set it.
void TokenizerImporter::store_bos_or_eos(const std::string& spelling, const char* id_key,
                                         const char* add_key) {
  const bool adds = keys.boolean(add_key).value_or(!spelling.empty());
  if (!spelling.empty()) {
    const std::optional<int64_t> id = find(spelling);
    const std::optional<int64_t> named = keys.integer(id_key);
    if (!id) {
      fail(ErrorCode::kBadInput, "the post-processor adds '{}', which is not a token",
           printable(spelling));
    }
    if (!named) set_id(id_key, *id);
    if (adds && named && named != id) {
      fail(ErrorCode::kUnsupported, "the post-processor adds '{}', but {} is {}",
           printable(spelling), id_key, *named);
    }
  }
  keys.set(add_key, MetaValue::boolean(adds && keys.find(id_key) != nullptr));
}

// SentencePiece scores, for engines that merge by score: the earlier a token's first merge, the
// higher its score. Without merges, lower ids score higher, which is how SentencePiece numbers its
// pieces.
MetaValue::Reals TokenizerImporter::scores_from_merges() const {
  MetaValue::Reals scores(tokens_.size(), -1e9);
  const bool spaces_last = ranks_space_runs_last(tokens_);
  for (size_t id = 0; merges_.empty() && id < scores.size(); ++id) {
    const bool is_space_run =
        without_space_marks(tokens_[id]).find_first_not_of(' ') == std::string::npos;
    if (!is_space_run || !spaces_last) scores[id] = -static_cast<double>(id);
  }
  for (size_t rank = merges_.size(); rank-- > 0;) {
    std::string joined = merges_[rank];
    std::erase(joined, ' ');
    if (const std::optional<int64_t> id = find(joined)) scores[*id] = -static_cast<double>(rank);
  }
  return scores;
}

void TokenizerImporter::store(int64_t model_size, Metadata& metadata) {
  if (model_size > kMaxTokens) {
    fail(ErrorCode::kUnsupported, "the model has {} tokens; the limit is {}", model_size,
         kMaxTokens);
  }
  if (model_size > 0 && size() > model_size) {
    fail(ErrorCode::kBadInput, "it has {} tokens, but the model has only {}", size(), model_size);
  }
  grow(static_cast<size_t>(std::max<int64_t>(model_size, 0)));
  store_added_tokens();
  store_bos_or_eos(pipeline.first_token, key::kBos, key::kAddBos);
  store_bos_or_eos(pipeline.last_token, key::kEos, key::kAddEos);
  const bool word_piece = pipeline.model == Model::kWordPiece;
  const MetaValue* eos = keys.find(key::kEos);
  if (eos != nullptr && (word_piece || keys.find(key::kAddSeparator) != nullptr)) {
    keys.set(key::kSeparator, *eos);
  }

  MetaValue::Integers types;
  for (size_t id = 0; id < tokens_.size(); ++id) {
    std::string& token = tokens_[id];
    if (token.empty()) token = fmt::format("[PAD{}]", id);
    // GGUF marks word-initial pieces with U+2581, where WordPiece marks the others with "##".
    if (word_piece && types_[id] == TokenType::kNormal) {
      token.starts_with("##") ? token.erase(0, 2) : token.insert(0, kSpaceMark);
    }
    types.push_back(static_cast<int64_t>(types_[id]));
  }
  if (pipeline.model == Model::kUnigram) {
    scores_.resize(tokens_.size());
    keys.set(key::kScores, MetaValue::f32_array(std::move(scores_)));
  } else if (pipeline.model == Model::kBpe) {
    if (pipeline.spelling == Spelling::kSentencePiece) {
      keys.set(key::kScores, MetaValue::f32_array(scores_from_merges()));
    }
    keys.set(key::kMerges, MetaValue::string_array(std::move(merges_)));
  }
  keys.set(key::kTokens, MetaValue::string_array(std::move(tokens_)));
  keys.set(key::kTypes, MetaValue::i32_array(std::move(types)));
  Tokenizer::from_metadata(keys);  // throws if it would not load

  std::vector<std::string> stale;
  for (const auto& [name, value] : metadata.entries()) {
    const bool kept = name.starts_with(key::kChatTemplate) || name == key::kSegmentCount;
    if (name.starts_with("tokenizer.") && !kept) stale.push_back(name);
  }
  for (const std::string& name : stale) metadata.erase(name);
  for (const auto& [name, value] : keys.entries()) metadata.set(name, value);
}

}  // namespace onebit
