#include "tokenizer/tokenizer_json.h"

#include <algorithm>
#include <charconv>
#include <filesystem>
#include <map>
#include <utility>

#include "base/fail.h"
#include "base/file.h"
#include "base/log.h"
#include "tokenizer/json/importer.h"

namespace onebit {
namespace {

namespace fs = std::filesystem;
namespace key = tokenizer_key;
using Templates = std::map<std::string, std::string>;  // by name

constexpr size_t kMaxFileBytes = size_t{256} << 20;

// Runs `action`, and makes sure that the message of any error names `path`.
template <class Action>
auto with_path_in_errors(const std::string& path, Action action) {
  try {
    return action();
  } catch (const Error& error) {
    if (std::string_view(error.what()).find(path) != std::string_view::npos) throw;
    fail(error.code(), "{}: {}", path, error.what());
  }
}

TokenizerImporter read_tokenizer_json(const std::string& path) {
  // FastFlowLM's converter names an unknown token even for a byte-level vocabulary.
  const bool from_fastflowlm = fs::exists(fs::path(path).replace_filename("model.q4nx"));
  return with_path_in_errors(path, [&] {
    return TokenizerImporter(JsonField::open(path, kMaxFileBytes), from_fastflowlm);
  });
}

// Reads a chat_template field, which is one string or a list of {name, template} objects.
Templates read_templates(const JsonField& given) {
  Templates templates;
  if (given.is_array()) {
    for (const JsonField entry : given) templates[entry["name"].text()] = entry["template"].text();
  } else if (given && !given.text().empty()) {
    templates["default"] = given.text();
  }
  return templates;
}

Templates read_template_files(const std::string& folder) {
  Templates templates;
  if (const std::string file = folder + "/chat_template.jinja"; fs::exists(file)) {
    templates["default"] = read_text_file(file, kMaxFileBytes);
  }
  const fs::path others = fs::path(folder) / "additional_chat_templates";
  if (!fs::is_directory(others)) return templates;
  for (const fs::directory_entry& entry : fs::directory_iterator(others)) {
    const std::string name = entry.path().stem().string();
    if (entry.path().extension() != ".jinja" || name.starts_with('.')) continue;
    templates[name] = read_text_file(entry.path().string(), kMaxFileBytes);
  }
  return templates;
}

// Sets the chat template keys. As in transformers, .jinja files replace all the templates of
// tokenizer_config.json. A processor's chat_template.json is used only if neither has any.
void import_templates(const std::string& folder, const JsonField& config, Metadata& keys) {
  Templates templates = read_template_files(folder);
  if (templates.empty()) templates = read_templates(config["chat_template"]);
  if (templates.empty()) {
    const JsonField file = JsonField::open_optional(folder + "/chat_template.json", kMaxFileBytes);
    templates = read_templates(file["chat_template"]);
  }
  MetaValue::Strings names;
  for (const auto& [name, source] : templates) {
    const bool is_default = name == "default";
    keys.set(is_default ? key::kChatTemplate : fmt::format("{}.{}", key::kChatTemplate, name),
             MetaValue::string(source));
    if (!is_default) names.push_back(name);
  }
  if (!names.empty()) keys.set(key::kChatTemplateNames, MetaValue::string_array(std::move(names)));
}

// The text of a token in tokenizer_config.json, given as a string or as an AddedToken object. Empty
// if absent.
std::string spelling_of(const JsonField& token) {
  return (token.is_object() ? token["content"] : token).string().value_or("");
}

// The text of every token named by a *_token or *_special_tokens field. transformers treats all of
// these as special.
std::vector<std::string> named_tokens(const JsonField& config) {
  std::vector<std::string> spellings;
  for (const auto& [name, value] : config.members()) {
    if (name.ends_with("_token") && (value.is_string() || value.is_object())) {
      spellings.push_back(spelling_of(value));
    } else if (name.ends_with("_special_tokens") && value.is_array()) {
      for (const JsonField token : value) spellings.push_back(spelling_of(token));
    } else if (name.ends_with("_special_tokens") && value.is_object()) {
      for (const auto& member : value.members()) spellings.push_back(spelling_of(member.second));
    }
  }
  return spellings;
}

// Marks the tokens that `config` (tokenizer_config.json or special_tokens_map.json) names as
// special, and sets the BOS, EOS, UNK and PAD ids that are not yet set.
void read_named_tokens(const JsonField& config, TokenizerImporter& importer) {
  for (const std::string& spelling : named_tokens(config)) {
    if (const std::optional<int64_t> id = importer.find(spelling)) importer.make_special(*id);
  }
  for (const auto& [name, id_key] :
       {std::pair("bos_token", key::kBos), std::pair("eos_token", key::kEos),
        std::pair("unk_token", key::kUnknown), std::pair("pad_token", key::kPadding)}) {
    const std::string spelling = spelling_of(config[name]);
    if (spelling.empty() || importer.keys.find(id_key) != nullptr) continue;
    if (const std::optional<int64_t> id = importer.find(spelling)) {
      importer.set_id(id_key, *id);
    } else {
      log_warning(fmt::format("the tokenizer's {}, '{}', is not in its vocabulary", name,
                              printable(spelling)));
    }
  }
}

// Adds the tokens of added_tokens_decoder. Their flags replace those in tokenizer.json.
void read_added_tokens_decoder(const JsonField& decoder, TokenizerImporter& importer) {
  for (const auto& [id_text, fields] : decoder.members()) {
    int64_t id = -1;
    const char* begin = id_text.data();
    const char* end = begin + id_text.size();
    if (std::from_chars(begin, end, id).ptr != end || id < 0 || id >= kMaxTokens) {
      fields.must_be("under a token id");
    }
    importer.add_token(importer.find(fields["content"].text()).value_or(id), fields);
  }
}

// Adds the tokens of added_tokens.json, a map from text to id. Those in `special` become control
// tokens.
void read_added_tokens_file(const JsonField& file, const std::vector<std::string>& special,
                            TokenizerImporter& importer) {
  for (const auto& [name, value] : file.members()) {
    std::string spelling(name);
    const std::optional<int64_t> id = value.integer(0, kMaxTokens - 1);
    if (!id || importer.find(spelling)) continue;
    const bool is_special = std::ranges::count(special, spelling) > 0;
    importer.add_token(
        {.text = std::move(spelling), .token = static_cast<Token>(*id), .normalized = !is_special},
        is_special);
  }
}

// transformers' BERT tokenizers take do_lower_case and strip_accents from tokenizer_config.json,
// whatever tokenizer.json says.
void read_bert_options(const JsonField& config, Metadata& keys) {
  const std::string name = config["tokenizer_class"].string().value_or("");
  const std::optional<bool> lowercase = config["do_lower_case"].boolean();
  if (name.find("BertTokenizer") == std::string::npos || !lowercase) return;
  keys.set(key::kLowercase, MetaValue::boolean(*lowercase));
  keys.set(key::kStripAccents,
           MetaValue::boolean(config["strip_accents"].boolean().value_or(*lowercase)));
}

// Reads tokenizer_config.json and its companions. Older folders have no added_tokens_decoder; there
// added_tokens.json is read, and special_tokens_map.json overrides tokenizer_config.json.
void read_tokenizer_config(const std::string& folder, TokenizerImporter& importer) {
  const auto open = [&](const char* name) {
    return JsonField::open_optional(folder + "/" + name, kMaxFileBytes);
  };
  const JsonField config = open("tokenizer_config.json");
  const JsonField special_map = open("special_tokens_map.json");
  if (const JsonField decoder = config["added_tokens_decoder"]) {
    with_path_in_errors(config.document_name(),
                        [&] { read_added_tokens_decoder(decoder, importer); });
    read_named_tokens(config, importer);
    read_named_tokens(special_map, importer);
  } else {
    std::vector<std::string> special = named_tokens(config);
    for (std::string& name : named_tokens(special_map)) special.push_back(std::move(name));
    const JsonField added = open("added_tokens.json");
    with_path_in_errors(added.document_name(),
                        [&] { read_added_tokens_file(added, special, importer); });
    read_named_tokens(special_map, importer);
    read_named_tokens(config, importer);
  }
  for (const auto& [name, add_key] :
       {std::pair("add_bos_token", key::kAddBos), std::pair("add_eos_token", key::kAddEos)}) {
    if (const std::optional<bool> adds = config[name].boolean()) {
      importer.keys.set(add_key, MetaValue::boolean(*adds));
    }
  }
  if (importer.pipeline.model == JsonPipeline::Model::kWordPiece) {
    read_bert_options(config, importer.keys);
  }
  import_templates(folder, config, importer.keys);
}

// Reads a field that holds one token id or a list of them. Ids outside the vocabulary are dropped,
// since a config.json often keeps the default id of its transformers class.
MetaValue::Integers configured_ids(const JsonField& given, int64_t vocabulary_size) {
  MetaValue::Integers ids;
  const auto add = [&](const JsonField& item) {
    const int64_t id = item.integer(INT32_MIN, UINT32_MAX).value_or(-1);
    if (id >= 0 && id < vocabulary_size) ids.push_back(id);
  };
  if (given.is_array()) {
    for (const JsonField item : given) add(item);
  } else {
    add(given);
  }
  return ids;
}

// Reads the BOS, EOS and suppressed ids. Each comes from generation_config.json if that has it, and
// otherwise from config.json.
void read_model_config(const std::string& folder, TokenizerImporter& importer) {
  const JsonField generation =
      JsonField::open_optional(folder + "/generation_config.json", kMaxFileBytes);
  const JsonField config = JsonField::open_optional(folder + "/config.json", kMaxFileBytes);
  const auto read = [&](const char* name) {
    const MetaValue::Integers ids = configured_ids(generation[name], importer.size());
    return ids.empty() ? configured_ids(config[name], importer.size()) : ids;
  };
  Metadata& keys = importer.keys;
  const MetaValue::Integers bos = read("bos_token_id");
  if (!bos.empty() && keys.find(key::kBos) == nullptr && importer.pipeline.first_token.empty()) {
    importer.set_id(key::kBos, bos.front());
  }
  MetaValue::Integers ends = read("eos_token_id");
  if (!ends.empty() && keys.find(key::kEos) == nullptr && importer.pipeline.last_token.empty()) {
    importer.set_id(key::kEos, ends.front());
  }
  std::erase(ends, keys.integer(key::kEos).value_or(-1));
  if (!ends.empty()) keys.set(key::kEnds, MetaValue::i32_array(std::move(ends)));
  if (MetaValue::Integers suppressed = read("suppress_tokens"); !suppressed.empty()) {
    keys.set(key::kSuppressed, MetaValue::i32_array(std::move(suppressed)));
  }
}

// Maps an id of the model's old vocabulary to the imported one: to the token with the same text, or
// else to the same id if that is a control token.
std::optional<int64_t> remap_token(int64_t id, const MetaValue::Strings* old_tokens,
                                   const TokenizerImporter& importer) {
  if (old_tokens != nullptr && id >= 0 && id < std::ssize(*old_tokens)) {
    if (const std::optional<int64_t> found = importer.find((*old_tokens)[id])) return found;
  }
  return importer.is_control(id) ? std::optional(id) : std::nullopt;
}

}  // namespace

void import_tokenizer(const std::string& folder, int64_t vocabulary_size, Metadata& metadata) {
  const std::string path = folder + "/tokenizer.json";
  if (!fs::exists(path)) {
    fail(ErrorCode::kNotFound,
         "{} has no tokenizer.json; transformers writes one from the older tokenizer files, with "
         "AutoTokenizer.from_pretrained(folder).save_pretrained(folder)",
         folder);
  }
  TokenizerImporter importer = read_tokenizer_json(path);
  read_tokenizer_config(folder, importer);
  read_model_config(folder, importer);
  with_path_in_errors(path, [&] { importer.store(vocabulary_size, metadata); });
}

void replace_tokenizer(const std::string& path, Metadata& metadata) {
  TokenizerImporter importer = read_tokenizer_json(path);
  const JsonPipeline& pipeline = importer.pipeline;
  const MetaValue::Strings* old_tokens = metadata.strings(key::kTokens);
  for (const char* name : {key::kBos, key::kEos, key::kEot, key::kEom, key::kPadding}) {
    const std::optional<int64_t> old_id = metadata.integer(name);
    const bool from_post_processor = (name == key::kBos && !pipeline.first_token.empty()) ||
                                     (name == key::kEos && !pipeline.last_token.empty());
    if (!old_id || from_post_processor) continue;
    if (const std::optional<int64_t> id = remap_token(*old_id, old_tokens, importer)) {
      importer.set_id(name, *id);
    } else {
      log_warning(fmt::format("{} has no counterpart to the model's {} ({})", path, name, *old_id));
    }
  }
  for (const char* name : {key::kEnds, key::kEosList, key::kSuppressed}) {
    const MetaValue::Integers* old_ids = metadata.integers(name);
    if (old_ids == nullptr) continue;
    MetaValue::Integers ids;
    for (const int64_t old_id : *old_ids) {
      if (const auto id = remap_token(old_id, old_tokens, importer)) ids.push_back(*id);
    }
    importer.keys.set(name, MetaValue::i32_array(std::move(ids)));
  }
  const std::optional<bool> adds_bos = metadata.boolean(key::kAddBos);
  if (adds_bos && !pipeline.has_template) {
    importer.keys.set(key::kAddBos, MetaValue::boolean(*adds_bos));
  }
  const int64_t model_size = old_tokens != nullptr ? std::ssize(*old_tokens) : 0;
  with_path_in_errors(path, [&] { importer.store(model_size, metadata); });
}

}  // namespace onebit
