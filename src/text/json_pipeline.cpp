#include "text/json_pipeline.h"

#include "base/log.h"
#include "text/pre_tokenizer.h"

namespace onebit {
namespace {

namespace key = tokenizer_key;
using json_field::flag;
using json_field::get;
using json_field::Json;
using json_field::list;
using json_field::text;

[[noreturn]] void refuse(std::string_view what) { fail(ErrorCode::kUnsupported, "{} is not supported", what); }

// The steps of a stage, which is absent, one step, or a Sequence of them under `list_name`.
void flatten(const Json& stage, const char* list_name, std::vector<const Json*>& steps, int depth = 0) {
  if (stage.is_null()) return;
  const std::string type = text(stage, "type");
  if (type.empty()) fail(ErrorCode::kBadInput, "one of its {} has no 'type'", list_name);
  if (type != "Sequence") return steps.push_back(&stage);
  if (depth == 8) refuse("a Sequence nested more than 8 deep");
  for (const Json& step : list(stage, list_name)) flatten(step, list_name, steps, depth + 1);
}

std::vector<const Json*> steps_of(const Json& root, const char* stage, const char* list_name) {
  std::vector<const Json*> steps;
  flatten(get(root, stage), list_name, steps);
  return steps;
}

void check_model(const Json& model) {
  if (model.is_null()) fail(ErrorCode::kBadInput, "it has no 'model', so it is not a tokenizer.json");
  const std::string type = text(model, "type");
  if (type.empty() && get(model, "merges").is_null()) refuse("a model with no type and no merges");
  if (!type.empty() && type != "BPE") refuse(fmt::format("the model type '{}'", printable(type)));
  if (!get(model, "dropout").is_null() && get(model, "dropout") != 0) refuse("BPE dropout");
  for (const char* option : {"continuing_subword_prefix", "end_of_word_suffix"}) {
    if (!text(model, option).empty()) refuse(option);
  }
}

// True if the normalizer turns spaces into U+2581.
bool read_normaliser(const Json& root, JsonPipeline& pipeline) {
  bool marks_spaces = false;
  for (const Json* step : steps_of(root, "normalizer", "normalizers")) {
    const std::string type = text(*step, "type");
    if (type == "NFC") {
      pipeline.nfc = true;
    } else if (type == "Prepend" && text(*step, "prepend") == kSpaceMark && !pipeline.normaliser_prepends) {
      pipeline.normaliser_prepends = true;
    } else if (type == "Replace" && text(get(*step, "pattern"), "String") == " " &&
               text(*step, "content") == kSpaceMark) {
      marks_spaces = true;
    } else {
      refuse(fmt::format("the normalizer '{}'", printable(type)));
    }
  }
  if (pipeline.normaliser_prepends && !marks_spaces) refuse("the normalizer 'Prepend' without 'Replace'");
  return marks_spaces;
}

std::string split_pattern_of(const Json& step, bool only_split) {
  const std::string type = text(step, "type");
  const std::string behavior = text(step, "behavior");
  if (type == "Digits") {
    return flag(step, "individual_digits").value_or(false) ? split_pattern::kDigit : split_pattern::kDigits;
  }
  if (type == "Punctuation" && behavior == "Contiguous") return split_pattern::kPunctuation;
  if (type == "Split") {
    std::string pattern = text(get(step, "pattern"), "Regex");
    if (pattern.empty()) refuse("a Split whose pattern is not a Regex");
    // Keeping only the matches loses nothing where the pattern covers every character.
    const bool covers = only_split && pattern.ends_with(R"(|\s+)");
    if (behavior == "Isolated" || (behavior == "Removed" && flag(step, "invert") == true && covers)) return pattern;
  }
  refuse(fmt::format("the pre-tokenizer '{}'{}", printable(type),
                     behavior.empty() ? "" : fmt::format(" with behavior '{}'", printable(behavior))));
}

void read_byte_level(const Json& model, const std::vector<const Json*>& steps, Metadata& metadata) {
  std::vector<SplitStep> splits;
  bool on_bytes = false;
  for (const Json* step : steps) {
    if (text(*step, "type") != "ByteLevel") {
      splits.push_back({split_pattern_of(*step, steps.size() == 2), on_bytes});
      continue;
    }
    if (on_bytes) refuse("a second ByteLevel step");
    if (flag(*step, "add_prefix_space").value_or(true)) refuse("ByteLevel's add_prefix_space");
    if (flag(*step, "use_regex").value_or(true)) splits.push_back({split_pattern::kGpt2});
    on_bytes = true;
  }
  if (!on_bytes) refuse("BPE with neither ByteLevel nor Metaspace");
  const bool ignore_merges = flag(model, "ignore_merges").value_or(false);
  const PreTokenizer* row = find_pre_tokenizer(splits, ignore_merges);
  if (row == nullptr) {
    std::string patterns;
    for (const SplitStep& split : splits) patterns += (patterns.empty() ? "" : "  then  ") + split.pattern;
    refuse(fmt::format("the pre-tokenizer that splits by '{}'", printable(patterns, 600)));
  }
  metadata.set(key::kModel, MetaValue::string("gpt2"));
  metadata.set(key::kPre, MetaValue::string(std::string(row->names.front())));
  if (row->ignore_merges != ignore_merges) metadata.set(key::kIgnoreMerges, MetaValue::boolean(ignore_merges));
}

void read_sentence_piece(const Json& model, const std::vector<const Json*>& steps, bool prepends, Metadata& metadata) {
  if (!flag(model, "byte_fallback").value_or(false)) refuse("SentencePiece-style BPE without byte_fallback");
  if (flag(model, "ignore_merges").value_or(false)) refuse("SentencePiece-style BPE with ignore_merges");
  if (list(model, "merges").empty()) refuse("SentencePiece-style BPE without merges");
  for (const Json* step : steps) {
    const std::string type = text(*step, "type");
    // Gemma's file splits at spaces, of which its normalizer has left none.
    if (type == "Split" && steps.size() == 1 && text(get(*step, "pattern"), "String") == " ") continue;
    if (type != "Metaspace") refuse(fmt::format("the pre-tokenizer '{}' in SentencePiece-style BPE", printable(type)));
    if (text(*step, "replacement") != kSpaceMark) refuse("Metaspace with another replacement than U+2581");
    if (flag(*step, "split").value_or(true)) refuse("Metaspace with split");
    if (prepends) continue;  // it adds no second space
    std::string scheme = text(*step, "prepend_scheme");
    if (scheme.empty()) scheme = flag(*step, "add_prefix_space").value_or(true) ? "always" : "never";
    if (scheme != "always" && scheme != "first" && scheme != "never") {
      refuse(fmt::format("Metaspace's prepend_scheme '{}'", printable(scheme)));
    }
    prepends = scheme != "never";
    metadata.set(key::kPrependScheme, MetaValue::string(scheme));
  }
  metadata.set(key::kModel, MetaValue::string("llama"));
  metadata.set(key::kPre, MetaValue::string("default"));
  metadata.set(key::kAddSpacePrefix, MetaValue::boolean(prepends));
}

void read_post_processor(const Json& root, JsonPipeline& pipeline) {
  for (const Json* step : steps_of(root, "post_processor", "processors")) {
    const std::string type = text(*step, "type");
    if (type == "ByteLevel") continue;  // it only moves offsets
    if (type != "TemplateProcessing") refuse(fmt::format("the post-processor '{}'", printable(type)));
    pipeline.has_template = true;
    std::string* slot = &pipeline.first_token;
    for (const Json& item : list(*step, "single")) {
      const std::string name = text(get(item, "SpecialToken"), "id");
      if (name.empty()) {
        slot = &pipeline.last_token;
        continue;
      }
      const Json& tokens = list(get(get(*step, "special_tokens"), name.c_str()), "tokens");
      if (!slot->empty() || tokens.size() > 1) refuse("a post-processor that adds several tokens on one side");
      *slot = !tokens.empty() && tokens[0].is_string() ? tokens[0].get<std::string>() : name;
    }
  }
}

}  // namespace

JsonPipeline read_pipeline(const Json& root, Metadata& metadata) {
  const Json& model = get(root, "model");
  check_model(model);
  JsonPipeline pipeline;
  const bool marks_spaces = read_normaliser(root, pipeline);
  const std::vector<const Json*> steps = steps_of(root, "pre_tokenizer", "pretokenizers");
  if (marks_spaces || (!steps.empty() && text(*steps.front(), "type") == "Metaspace")) {
    pipeline.spelling = Spelling::kSentencePiece;
    read_sentence_piece(model, steps, pipeline.normaliser_prepends, metadata);
  } else {
    read_byte_level(model, steps, metadata);
  }
  metadata.set(key::kNfc, MetaValue::boolean(pipeline.nfc));
  read_post_processor(root, pipeline);
  return pipeline;
}

}  // namespace onebit
