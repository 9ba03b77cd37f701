#include "tokenizer/json_pipeline.h"

#include "base/log.h"
#include "tokenizer/pre_tokenizer.h"

namespace onebit {
namespace {

namespace key = tokenizer_key;
using json_field::flag;
using json_field::get;
using json_field::Json;
using json_field::list;
using json_field::text;

// The steps of a stage, which is absent, one step, or a Sequence of them under `list_name`.
void flatten(const Json& stage, const char* list_name, JsonSteps& steps, int depth = 0) {
  if (stage.is_null()) return;
  const std::string type = text(stage, "type");
  if (type.empty()) fail(ErrorCode::kBadInput, "one of its {} has no 'type'", list_name);
  if (type != "Sequence") return steps.push_back(&stage);
  if (depth == 8) refuse_json("a Sequence nested more than 8 deep");
  for (const Json& step : list(stage, list_name)) flatten(step, list_name, steps, depth + 1);
}

JsonSteps steps_of(const Json& root, const char* stage, const char* list_name) {
  JsonSteps steps;
  flatten(get(root, stage), list_name, steps);
  return steps;
}

// Older files name no type.
JsonPipeline::Model kind_of(const Json& model) {
  if (model.is_null())
    fail(ErrorCode::kBadInput, "it has no 'model', so it is not a tokenizer.json");
  const std::string type = text(model, "type");
  if (type == "Unigram" || (type.empty() && get(model, "vocab").is_array()))
    return JsonPipeline::Model::kUnigram;
  if (type == "WordPiece" || (type.empty() && !get(model, "max_input_chars_per_word").is_null())) {
    return JsonPipeline::Model::kWordPiece;
  }
  if (type.empty() && get(model, "merges").is_null())
    refuse_json("a model with no type and no merges");
  if (!type.empty() && type != "BPE")
    refuse_json(fmt::format("the model type '{}'", printable(type)));
  if (!get(model, "dropout").is_null() && get(model, "dropout") != 0) refuse_json("BPE dropout");
  for (const char* option : {"continuing_subword_prefix", "end_of_word_suffix"}) {
    if (!text(model, option).empty()) refuse_json(option);
  }
  return JsonPipeline::Model::kBpe;
}

// FastFlowLM's converter writes a SentencePiece vocabulary as BPE, without merges or a word about
// its spaces.
bool is_bare_sentence_piece(const Json& model) {
  const Json& vocabulary = get(model, "vocab");
  return list(model, "merges").empty() && vocabulary.is_object() &&
         vocabulary.contains(std::string(kSpaceMark));
}

// True if the normalizer turns spaces into U+2581.
bool read_normaliser(const Json& root, JsonPipeline& pipeline) {
  bool marks_spaces = false;
  for (const Json* step : steps_of(root, "normalizer", "normalizers")) {
    const std::string type = text(*step, "type");
    if (type == "NFC") {
      pipeline.nfc = true;
    } else if (type == "Prepend" && text(*step, "prepend") == kSpaceMark &&
               !pipeline.normaliser_prepends) {
      pipeline.normaliser_prepends = true;
    } else if (type == "Replace" && text(get(*step, "pattern"), "String") == " " &&
               text(*step, "content") == kSpaceMark) {
      marks_spaces = true;
    } else {
      refuse_json(fmt::format("the normalizer '{}'", printable(type)));
    }
  }
  if (pipeline.normaliser_prepends && !marks_spaces)
    refuse_json("the normalizer 'Prepend' without 'Replace'");
  return marks_spaces;
}

std::string split_pattern_of(const Json& step, bool only_split) {
  const std::string type = text(step, "type");
  const std::string behavior = text(step, "behavior");
  if (type == "Digits") {
    return flag(step, "individual_digits").value_or(false) ? split_pattern::kDigit
                                                           : split_pattern::kDigits;
  }
  if (type == "Punctuation" && behavior == "Contiguous") return split_pattern::kPunctuation;
  if (type == "Split") {
    std::string pattern = text(get(step, "pattern"), "Regex");
    if (pattern.empty()) refuse_json("a Split whose pattern is not a Regex");
    // Keeping only the matches loses nothing where the pattern covers every character.
    const bool covers = only_split && pattern.ends_with(R"(|\s+)");
    if (behavior == "Isolated" || (behavior == "Removed" && flag(step, "invert") == true && covers))
      return pattern;
  }
  refuse_json(
      fmt::format("the pre-tokenizer '{}'{}", printable(type),
                  behavior.empty() ? "" : fmt::format(" with behavior '{}'", printable(behavior))));
}

void read_byte_level(const Json& model, const JsonSteps& steps, Metadata& metadata) {
  std::vector<SplitStep> splits;
  bool on_bytes = false;
  for (const Json* step : steps) {
    if (text(*step, "type") != "ByteLevel") {
      splits.push_back({split_pattern_of(*step, steps.size() == 2), on_bytes});
      continue;
    }
    if (on_bytes) refuse_json("a second ByteLevel step");
    if (flag(*step, "add_prefix_space").value_or(true)) refuse_json("ByteLevel's add_prefix_space");
    if (flag(*step, "use_regex").value_or(true)) splits.push_back({split_pattern::kGpt2});
    on_bytes = true;
  }
  if (!on_bytes) refuse_json("BPE with neither ByteLevel nor Metaspace");
  const bool ignore_merges = flag(model, "ignore_merges").value_or(false);
  const PreTokenizer* row = find_pre_tokenizer(splits, ignore_merges);
  if (row == nullptr) {
    std::string patterns;
    for (const SplitStep& split : splits)
      patterns += (patterns.empty() ? "" : "  then  ") + split.pattern;
    refuse_json(fmt::format("the pre-tokenizer that splits by '{}'", printable(patterns, 600)));
  }
  metadata.set(key::kModel, MetaValue::string("gpt2"));
  metadata.set(key::kPre, MetaValue::string(std::string(row->names.front())));
  if (row->ignore_merges != ignore_merges)
    metadata.set(key::kIgnoreMerges, MetaValue::boolean(ignore_merges));
}

void read_sentence_piece(const Json& model, const JsonSteps& steps, bool prepends,
                         Metadata& metadata) {
  if (!flag(model, "byte_fallback").value_or(false) && !is_bare_sentence_piece(model)) {
    refuse_json("SentencePiece-style BPE without byte_fallback");
  }
  if (flag(model, "ignore_merges").value_or(false))
    refuse_json("SentencePiece-style BPE with ignore_merges");
  for (const Json* step : steps) {
    const std::string type = text(*step, "type");
    // Gemma's file splits at spaces, of which its normalizer has left none.
    if (type == "Split" && steps.size() == 1 && text(get(*step, "pattern"), "String") == " ")
      continue;
    if (type != "Metaspace")
      refuse_json(
          fmt::format("the pre-tokenizer '{}' in SentencePiece-style BPE", printable(type)));
    prepends = read_metaspace(*step, prepends, metadata);
  }
  metadata.set(key::kModel, MetaValue::string("llama"));
  metadata.set(key::kPre, MetaValue::string("default"));
  metadata.set(key::kAddSpacePrefix, MetaValue::boolean(prepends));
}

// BERT's and RoBERTa's post-processors name a token as [spelling, id].
std::string named_token(const Json& step, const char* name) {
  const Json& token = list(step, name);
  if (token.empty() || !token[0].is_string())
    fail(ErrorCode::kBadInput, "the post-processor has no '{}' token", name);
  return token[0].get<std::string>();
}

void read_post_processor(const Json& root, JsonPipeline& pipeline, Metadata& metadata) {
  for (const Json* step : steps_of(root, "post_processor", "processors")) {
    const std::string type = text(*step, "type");
    if (type == "ByteLevel") continue;  // it only moves offsets
    pipeline.has_template = true;
    if (type == "BertProcessing" || type == "RobertaProcessing") {
      pipeline.first_token = named_token(*step, "cls");
      pipeline.last_token = named_token(*step, "sep");
      metadata.set(key::kAddSeparator, MetaValue::boolean(type == "RobertaProcessing"));
      continue;
    }
    if (type != "TemplateProcessing")
      refuse_json(fmt::format("the post-processor '{}'", printable(type)));
    std::string* slot = &pipeline.first_token;
    for (const Json& item : list(*step, "single")) {
      const std::string name = text(get(item, "SpecialToken"), "id");
      if (name.empty()) {
        slot = &pipeline.last_token;
        continue;
      }
      const Json& tokens = list(get(get(*step, "special_tokens"), name.c_str()), "tokens");
      if (!slot->empty() || tokens.size() > 1)
        refuse_json("a post-processor that adds several tokens on one side");
      *slot = !tokens.empty() && tokens[0].is_string() ? tokens[0].get<std::string>() : name;
    }
    if (!pipeline.first_token.empty() && !pipeline.last_token.empty() &&
        pipeline.model != JsonPipeline::Model::kWordPiece) {
      // A pair has two texts and, with one separator between them, three tokens.
      metadata.set(key::kAddSeparator, MetaValue::boolean(list(*step, "pair").size() > 5));
    }
  }
}

}  // namespace

void refuse_json(std::string_view what) {
  fail(ErrorCode::kUnsupported, "{} is not supported", what);
}

bool read_metaspace(const Json& step, bool prepends, Metadata& metadata) {
  if (text(step, "replacement") != kSpaceMark)
    refuse_json("Metaspace with another replacement than U+2581");
  if (flag(step, "split").value_or(true))
    metadata.set(key::kSplitAtSpaces, MetaValue::boolean(true));
  if (prepends) return true;  // it adds no second space
  std::string scheme = text(step, "prepend_scheme");
  if (scheme.empty()) scheme = flag(step, "add_prefix_space").value_or(true) ? "always" : "never";
  if (scheme != "always" && scheme != "first" && scheme != "never") {
    refuse_json(fmt::format("Metaspace's prepend_scheme '{}'", printable(scheme)));
  }
  metadata.set(key::kPrependScheme, MetaValue::string(scheme));
  return scheme != "never";
}

JsonPipeline read_pipeline(const Json& root, Metadata& metadata) {
  const Json& model = get(root, "model");
  JsonPipeline pipeline{kind_of(model), Spelling::kSentencePiece};
  const JsonSteps steps = steps_of(root, "pre_tokenizer", "pretokenizers");
  if (pipeline.model != JsonPipeline::Model::kBpe) {
    const auto read =
        pipeline.model == JsonPipeline::Model::kUnigram ? read_unigram : read_word_piece;
    read(model, steps_of(root, "normalizer", "normalizers"), steps, metadata);
  } else if (read_normaliser(root, pipeline) ||
             (!steps.empty() && text(*steps.front(), "type") == "Metaspace")) {
    read_sentence_piece(model, steps, pipeline.normaliser_prepends, metadata);
  } else if (is_bare_sentence_piece(model)) {
    log_info(
        "correction: this tokenizer.json has SentencePiece's pieces and no merges; reading it as "
        "SentencePiece");
    read_sentence_piece(model, {}, true, metadata);
  } else {
    pipeline.spelling = Spelling::kByteLevel;
    read_byte_level(model, steps, metadata);
  }
  metadata.set(key::kNfc, MetaValue::boolean(pipeline.nfc));
  read_post_processor(root, pipeline, metadata);
  return pipeline;
}

}  // namespace onebit
