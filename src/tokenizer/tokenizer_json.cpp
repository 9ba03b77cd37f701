#include "tokenizer/tokenizer_json.h"

#include <algorithm>
#include <filesystem>
#include <unordered_map>

#include "base/file.h"
#include "base/log.h"
#include "tokenizer/json_pipeline.h"

namespace onebit {
namespace {

namespace key = tokenizer_key;
using json_field::flag;
using json_field::get;
using json_field::Json;
using json_field::list;
using json_field::text;

constexpr size_t kMaxJsonBytes = size_t{256} << 20;

// A tokenizer on its way into metadata.
struct Draft {
  Metadata keys;
  JsonPipeline pipeline;
  MetaValue::Strings tokens;  // empty where no token has the id
  MetaValue::Integers types;
  MetaValue::Strings merges;
  MetaValue::Reals scores;  // Unigram's
  MetaValue::Integers strip_left;
  MetaValue::Integers strip_right;
  std::unordered_map<std::string, int64_t> ids;

  std::optional<int64_t> find(const std::string& spelling) const {
    const auto found = ids.find(spelling);
    return found == ids.end() ? std::nullopt : std::optional(found->second);
  }
  void set_id(const char* name, int64_t id) {
    keys.set(name, MetaValue::u32(static_cast<uint32_t>(id)));
  }
};

// Runs `action`, with `path` put before the message of any error.
template <class Action>
auto naming(const std::string& path, Action action) {
  try {
    return action();
  } catch (const Error& error) {
    fail(error.code(), "{}: {}", path, error.what());
  }
}

Json read_json(const std::string& path) {
  const std::string source = read_text_file(path, kMaxJsonBytes);
  if (source.starts_with("version https://git-lfs")) {
    fail(ErrorCode::kBadInput, "{} is a Git LFS pointer, not the file itself", path);
  }
  try {
    Json root = Json::parse(json_field::with_finite_numbers(source));
    if (!root.is_object())
      fail(ErrorCode::kBadInput, "{} must hold a JSON object, not {}", path, root.type_name());
    return root;
  } catch (const Json::exception& error) {
    const std::string_view message = error.what();
    fail(ErrorCode::kBadInput, "{} is not JSON: {}", path,
         printable(message.substr(message.find(' ') + 1), 200));
  }
}

// Calls `reader` with the file's content, if there is such a file.
template <class Reader>
void read_optional(const std::string& path, Reader reader) {
  if (!std::filesystem::exists(path)) return;
  const Json root = read_json(path);
  naming(path, [&] { reader(root); });
}

int64_t id_of(const Json& value, std::string_view owner) {
  if (!value.is_number_integer() || value < 0 || value >= kMaxTokens) {
    fail(ErrorCode::kBadInput, "the id of '{}' must be an integer from 0 to {}", printable(owner),
         kMaxTokens - 1);
  }
  return value.get<int64_t>();
}

void grow(Draft& draft, size_t size) {
  if (size <= draft.tokens.size()) return;
  draft.tokens.resize(size);
  draft.types.resize(size, static_cast<int64_t>(TokenType::kUnused));
}

void put_token(Draft& draft, int64_t id, const std::string& spelling, TokenType type) {
  grow(draft, static_cast<size_t>(id) + 1);
  std::string& slot = draft.tokens[id];
  if (!slot.empty() && slot != spelling) {
    fail(ErrorCode::kBadInput, "id {} is given to both '{}' and '{}'", id, printable(slot),
         printable(spelling));
  }
  const int64_t known = draft.ids.try_emplace(spelling, id).first->second;
  if (known != id)
    fail(ErrorCode::kBadInput, "'{}' has two ids, {} and {}", printable(spelling), known, id);
  slot = spelling;
  draft.types[id] = static_cast<int64_t>(type);
}

void put_added_token(Draft& draft, int64_t id, const Json& token) {
  const std::string spelling = text(token, "content");
  if (spelling.empty()) fail(ErrorCode::kBadInput, "the added token {} has no content", id);
  const bool special = flag(token, "special").value_or(false);
  const bool marked = draft.pipeline.spelling == Spelling::kSentencePiece &&
                      spelling.find(' ') != std::string::npos;
  const bool rewritten = !special && draft.pipeline.model != JsonPipeline::Model::kBpe;
  const bool changed = flag(token, "normalized").value_or(!special) &&
                       (draft.pipeline.normaliser_prepends || marked || rewritten);
  if (changed || flag(token, "single_word").value_or(false)) {
    fail(ErrorCode::kUnsupported, "the added token '{}' is marked {}, which is not supported",
         printable(spelling),
         changed ? "'normalized' under a normalizer that changes it" : "'single_word'");
  }
  put_token(draft, id, spelling, special ? TokenType::kControl : TokenType::kAdded);
  if (flag(token, "lstrip").value_or(false)) draft.strip_left.push_back(id);
  if (flag(token, "rstrip").value_or(false)) draft.strip_right.push_back(id);
}

void read_merges(const Json& model, Draft& draft) {
  for (const Json& merge : list(model, "merges")) {
    const bool pair =
        merge.is_array() && merge.size() == 2 && merge[0].is_string() && merge[1].is_string();
    if (!pair && !merge.is_string()) {
      fail(ErrorCode::kBadInput, "merge {} must be a string or a pair of strings",
           draft.merges.size());
    }
    std::string line = pair ? merge[0].get<std::string>() + " " + merge[1].get<std::string>()
                            : merge.get<std::string>();
    if (std::count(line.begin(), line.end(), ' ') != 1) {
      fail(ErrorCode::kBadInput, "merge {}, '{}', must be two tokens without spaces",
           draft.merges.size(), printable(line));
    }
    draft.merges.push_back(std::move(line));
  }
}

void read_unknown_token(const Json& model, Draft& draft) {
  std::optional<int64_t> unknown = draft.find(text(model, "unk_token"));
  if (!get(model, "unk_id").is_null()) unknown = id_of(get(model, "unk_id"), "unk_id");
  if (unknown >= std::ssize(draft.tokens))
    fail(ErrorCode::kBadInput, "'unk_id' is {}, which is no token", *unknown);
  if (!unknown) return;
  draft.set_id(key::kUnknown, *unknown);
  if (draft.pipeline.spelling == Spelling::kSentencePiece) {
    draft.types[*unknown] = static_cast<int64_t>(TokenType::kUnknown);
    return;
  }
  for (int byte = 0; byte <= 0xF4; ++byte) {  // those that occur in UTF-8
    if (byte != 0xC0 && byte != 0xC1 && !draft.find(spell_byte(static_cast<uint8_t>(byte)))) {
      fail(ErrorCode::kUnsupported, "an unk_token that stands in for byte {} is not supported",
           byte);
    }
  }
}

void read_vocabulary(const Json& model, Draft& draft) {
  if (draft.pipeline.model == JsonPipeline::Model::kUnigram) {
    for (const Json& entry : list(model, "vocab")) {
      const int64_t id = std::ssize(draft.scores);
      if (!entry.is_array() || entry.size() != 2 || !entry[0].is_string() ||
          !entry[1].is_number()) {
        fail(ErrorCode::kBadInput, "entry {} of 'vocab' must be a piece and its score", id);
      }
      put_token(draft, id, entry[0].get<std::string>(), TokenType::kNormal);
      draft.scores.push_back(entry[1].get<float>());
    }
  } else {
    const Json& vocabulary = get(model, "vocab", Json::value_t::object, "an object");
    for (auto entry = vocabulary.begin(); entry != vocabulary.end(); ++entry) {
      const bool byte =
          draft.pipeline.spelling == Spelling::kSentencePiece && fallback_byte(entry.key());
      put_token(draft, id_of(*entry, entry.key()), entry.key(),
                byte ? TokenType::kByte : TokenType::kNormal);
    }
  }
  if (draft.tokens.empty()) fail(ErrorCode::kBadInput, "the model has no 'vocab'");
}

Draft read_tokenizer(const std::string& path) {
  const Json root = read_json(path);
  return naming(path, [&] {
    Draft draft;
    draft.pipeline = read_pipeline(root, draft.keys);
    const Json& model = get(root, "model");
    read_vocabulary(model, draft);
    for (const Json& token : list(root, "added_tokens")) {
      put_added_token(draft, id_of(get(token, "id"), text(token, "content")), token);
    }
    read_merges(model, draft);
    // FastFlowLM's converter names an unknown token even for a byte-level vocabulary, whose source
    // uses none.
    const bool repacked =
        std::filesystem::exists(std::filesystem::path(path).replace_filename("model.q4nx"));
    if (!repacked || draft.pipeline.spelling != Spelling::kByteLevel)
      read_unknown_token(model, draft);
    return draft;
  });
}

// The post-processor's token for one side becomes BOS or EOS, and is added unless `draft` already
// says otherwise.
void settle_side(Draft& draft, const std::string& spelling, const char* id_key,
                 const char* add_key) {
  const bool adds = draft.keys.boolean(add_key).value_or(!spelling.empty());
  if (!spelling.empty()) {
    const std::optional<int64_t> id = draft.find(spelling);
    const std::optional<int64_t> named = draft.keys.integer(id_key);
    if (!id)
      fail(ErrorCode::kBadInput, "the post-processor adds '{}', which is not a token",
           printable(spelling));
    if (!named) draft.set_id(id_key, *id);
    if (adds && named && named != id) {
      fail(ErrorCode::kUnsupported, "the post-processor adds '{}', but {} is {}",
           printable(spelling), id_key, *named);
    }
  }
  draft.keys.set(add_key, MetaValue::boolean(adds && draft.keys.find(id_key) != nullptr));
}

// For engines that merge by score alone: the earlier a token's first merge, the higher its score.
// Without merges the order is that of the ids, in which SentencePiece numbers its pieces.
MetaValue::Reals scores_from_merges(const Draft& draft) {
  MetaValue::Reals scores(draft.tokens.size(), -1e9);
  for (size_t id = 0; draft.merges.empty() && id < scores.size(); ++id)
    scores[id] = -static_cast<double>(id);
  for (size_t rank = draft.merges.size(); rank-- > 0;) {
    std::string joined = draft.merges[rank];
    std::erase(joined, ' ');
    if (const std::optional<int64_t> id = draft.find(joined))
      scores[*id] = -static_cast<double>(rank);
  }
  return scores;
}

// GGUF marks the pieces that begin a word, where WordPiece marks the others.
void respell_word_pieces(Draft& draft) {
  for (size_t id = 0; id < draft.tokens.size(); ++id) {
    if (draft.types[id] != static_cast<int64_t>(TokenType::kNormal)) continue;
    std::string& token = draft.tokens[id];
    token.starts_with("##") ? token.erase(0, 2) : token.insert(0, kSpaceMark);
  }
}

// Replaces the tokenizer in `metadata`, but only once the new one is known to load.
void finish(Draft draft, int64_t vocabulary_size, Metadata& metadata) {
  if (vocabulary_size > kMaxTokens) {
    fail(ErrorCode::kUnsupported, "the model has {} tokens; the limit is {}", vocabulary_size,
         kMaxTokens);
  }
  if (vocabulary_size > 0 && std::ssize(draft.tokens) > vocabulary_size) {
    fail(ErrorCode::kBadInput, "it has {} tokens, but the model has only {}", draft.tokens.size(),
         vocabulary_size);
  }
  grow(draft, static_cast<size_t>(std::max<int64_t>(vocabulary_size, 0)));
  for (size_t id = 0; id < draft.tokens.size(); ++id) {
    if (draft.tokens[id].empty()) draft.tokens[id] = fmt::format("[PAD{}]", id);
  }
  settle_side(draft, draft.pipeline.first_token, key::kBos, key::kAddBos);
  settle_side(draft, draft.pipeline.last_token, key::kEos, key::kAddEos);
  Metadata& keys = draft.keys;
  if (const MetaValue* eos = keys.find(key::kEos);
      eos != nullptr && (draft.pipeline.model == JsonPipeline::Model::kWordPiece ||
                         keys.find(key::kAddSeparator) != nullptr)) {
    keys.set(key::kSeparator, *eos);
  }
  if (draft.pipeline.model == JsonPipeline::Model::kWordPiece) {
    respell_word_pieces(draft);
  } else if (draft.pipeline.model == JsonPipeline::Model::kUnigram) {
    draft.scores.resize(draft.tokens.size());
    keys.set(key::kScores, MetaValue::f32_array(std::move(draft.scores)));
  } else if (draft.pipeline.spelling == Spelling::kSentencePiece) {
    keys.set(key::kScores, MetaValue::f32_array(scores_from_merges(draft)));
  }
  keys.set(key::kTokens, MetaValue::string_array(std::move(draft.tokens)));
  keys.set(key::kTypes, MetaValue::i32_array(std::move(draft.types)));
  if (draft.pipeline.model == JsonPipeline::Model::kBpe)
    keys.set(key::kMerges, MetaValue::string_array(std::move(draft.merges)));
  if (!draft.strip_left.empty())
    keys.set(key::kStripLeft, MetaValue::i32_array(std::move(draft.strip_left)));
  if (!draft.strip_right.empty())
    keys.set(key::kStripRight, MetaValue::i32_array(std::move(draft.strip_right)));
  Tokenizer::from_metadata(keys);

  std::vector<std::string> stale;
  for (const auto& [name, value] : metadata.entries()) {
    const bool kept = name.starts_with(key::kChatTemplate) || name == key::kSegmentCount;
    if (name.starts_with("tokenizer.") && !kept) stale.push_back(name);
  }
  for (const std::string& name : stale) metadata.erase(name);
  for (const auto& [name, value] : keys.entries()) metadata.set(name, value);
}

// A template is one string, or a list of named ones.
void read_chat_template(const Json& config, Draft& draft) {
  if (!get(config, "chat_template").is_array()) {
    std::string source = text(config, "chat_template");
    if (!source.empty()) draft.keys.set(key::kChatTemplate, MetaValue::string(std::move(source)));
    return;
  }
  MetaValue::Strings others;
  for (const Json& entry : list(config, "chat_template")) {
    const std::string name = text(entry, "name");
    draft.keys.set(
        name == "default" ? key::kChatTemplate : fmt::format("{}.{}", key::kChatTemplate, name),
        MetaValue::string(text(entry, "template")));
    if (name != "default") others.push_back(name);
  }
  if (!others.empty())
    draft.keys.set("tokenizer.chat_templates", MetaValue::string_array(std::move(others)));
}

// Each is a spelling, or an object with one. The first file to name a token decides.
void read_named_tokens(const Json& config, Draft& draft) {
  for (const auto& [name, id_key] :
       {std::pair("bos_token", key::kBos), std::pair("eos_token", key::kEos),
        std::pair("unk_token", key::kUnknown), std::pair("pad_token", key::kPadding)}) {
    const std::string spelling =
        get(config, name).is_object() ? text(get(config, name), "content") : text(config, name);
    if (spelling.empty() || draft.keys.find(id_key) != nullptr) continue;
    if (const std::optional<int64_t> id = draft.find(spelling)) {
      draft.set_id(id_key, *id);
    } else {
      log_warning(fmt::format("the tokenizer's {}, '{}', is not in its vocabulary", name,
                              printable(spelling)));
    }
  }
}

void read_tokenizer_config(const Json& config, Draft& draft) {
  const Json& added = get(config, "added_tokens_decoder", Json::value_t::object, "an object");
  for (auto entry = added.begin(); entry != added.end(); ++entry) {
    const std::string spelling = text(*entry, "content");
    if (!draft.find(spelling))
      put_added_token(draft, id_of(Json::parse(entry.key(), nullptr, false), spelling), *entry);
  }
  read_named_tokens(config, draft);
  if (const auto adds = flag(config, "add_bos_token"))
    draft.keys.set(key::kAddBos, MetaValue::boolean(*adds));
  if (const auto adds = flag(config, "add_eos_token"))
    draft.keys.set(key::kAddEos, MetaValue::boolean(*adds));
  read_chat_template(config, draft);
}

// One id or a list. Configurations often keep a default that is not in the vocabulary; such ids are
// left out.
MetaValue::Integers configured_ids(const Json& config, const char* name, const Draft& draft) {
  MetaValue::Integers ids;
  for (const Json& id : get(config, name)) {  // a number iterates as itself
    if (!id.is_number_integer())
      fail(ErrorCode::kBadInput, "'{}' must be an id or a list of ids", name);
    if (id >= 0 && id < draft.tokens.size()) ids.push_back(id.get<int64_t>());
  }
  return ids;
}

// `ends` is filled by the first file that has any.
void read_model_config(const Json& config, Draft& draft, MetaValue::Integers& ends) {
  if (ends.empty()) ends = configured_ids(config, "eos_token_id", draft);
  if (!ends.empty() && draft.keys.find(key::kEos) == nullptr && draft.pipeline.last_token.empty()) {
    draft.set_id(key::kEos, ends.front());
  }
  const MetaValue::Integers bos = configured_ids(config, "bos_token_id", draft);
  if (!bos.empty() && draft.keys.find(key::kBos) == nullptr && draft.pipeline.first_token.empty()) {
    draft.set_id(key::kBos, bos.front());
  }
}

// The new id of the model's token `id`: by its spelling, or else the same id if that is a control
// token.
std::optional<int64_t> carry_over(int64_t id, const MetaValue::Strings* old_tokens,
                                  const Draft& draft) {
  if (id < 0) return std::nullopt;
  if (old_tokens != nullptr && id < std::ssize(*old_tokens)) {
    if (const std::optional<int64_t> found = draft.find((*old_tokens)[id])) return found;
  }
  const bool control =
      id < std::ssize(draft.types) && draft.types[id] == static_cast<int64_t>(TokenType::kControl);
  return control ? std::optional(id) : std::nullopt;
}

}  // namespace

void import_tokenizer(const std::string& folder, int64_t vocabulary_size, Metadata& metadata) {
  const std::string path = folder + "/tokenizer.json";
  if (!std::filesystem::exists(path))
    fail(ErrorCode::kNotFound, "{} has no tokenizer.json", folder);
  Draft draft = read_tokenizer(path);

  // Of the three places for a template, each overrides the one before.
  read_optional(folder + "/chat_template.json",
                [&](const Json& root) { read_chat_template(root, draft); });
  read_optional(folder + "/tokenizer_config.json",
                [&](const Json& root) { read_tokenizer_config(root, draft); });
  if (const std::string file = folder + "/chat_template.jinja"; std::filesystem::exists(file)) {
    draft.keys.set(key::kChatTemplate, MetaValue::string(read_text_file(file, kMaxJsonBytes)));
  }
  read_optional(folder + "/special_tokens_map.json",
                [&](const Json& root) { read_named_tokens(root, draft); });

  MetaValue::Integers ends;
  for (const char* name : {"/generation_config.json", "/config.json"}) {
    read_optional(folder + name, [&](const Json& root) { read_model_config(root, draft, ends); });
  }
  std::erase(ends, draft.keys.integer(key::kEos).value_or(-1));
  if (!ends.empty()) draft.keys.set(key::kEnds, MetaValue::i32_array(std::move(ends)));
  naming(path, [&] { finish(std::move(draft), vocabulary_size, metadata); });
}

void replace_tokenizer(const std::string& path, Metadata& metadata) {
  Draft draft = read_tokenizer(path);
  const MetaValue::Strings* old_tokens = metadata.strings(key::kTokens);
  for (const char* name : {key::kBos, key::kEos, key::kEot, key::kEom, key::kPadding}) {
    const std::optional<int64_t> old_id = metadata.integer(name);
    const bool decided = (name == key::kBos && !draft.pipeline.first_token.empty()) ||
                         (name == key::kEos && !draft.pipeline.last_token.empty());
    if (!old_id || decided) continue;
    if (const std::optional<int64_t> id = carry_over(*old_id, old_tokens, draft)) {
      draft.set_id(name, *id);
    } else {
      log_warning(fmt::format("{} has no counterpart to the model's {} ({})", path, name, *old_id));
    }
  }
  if (const MetaValue::Integers* old_ends = metadata.integers(key::kEnds)) {
    MetaValue::Integers ends;
    for (const int64_t old_id : *old_ends) {
      if (const std::optional<int64_t> id = carry_over(old_id, old_tokens, draft))
        ends.push_back(*id);
    }
    draft.keys.set(key::kEnds, MetaValue::i32_array(std::move(ends)));
  }
  if (const std::optional<bool> adds = metadata.boolean(key::kAddBos);
      adds && !draft.pipeline.has_template) {
    draft.keys.set(key::kAddBos, MetaValue::boolean(*adds));
  }
  naming(path, [&] {
    finish(std::move(draft), old_tokens != nullptr ? std::ssize(*old_tokens) : 0, metadata);
  });
}

}  // namespace onebit
