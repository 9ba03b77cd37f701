#include "tokenizer/json/pipeline.h"

#include "base/fail.h"
#include "base/log.h"
#include "tokenizer/pre_tokenizer.h"

namespace onebit {
namespace {

namespace key = tokenizer_key;

// Appends the steps of a tokenizer.json stage, such as its normalizer. A stage is absent, one step,
// or a Sequence of them under `list_name`.
void flatten(const JsonField& stage, const char* list_name, JsonSteps& steps, int depth = 0) {
  if (!stage) return;
  const std::string type = type_of(stage);
  if (type.empty()) fail(ErrorCode::kBadInput, "one of its {} has no 'type'", list_name);
  if (type != "Sequence") return steps.push_back(stage);
  if (depth == 8) refuse_json("a Sequence nested more than 8 deep");
  for (const JsonField& step : stage[list_name]) flatten(step, list_name, steps, depth + 1);
}

JsonSteps steps_of(const JsonField& root, const char* stage, const char* list_name) {
  JsonSteps steps;
  flatten(root[stage], list_name, steps);
  return steps;
}

// The kind of tokenizer model. Older files have no "type", so it is then inferred from the fields.
JsonPipeline::Model kind_of(const JsonField& model) {
  if (!model) fail(ErrorCode::kBadInput, "it has no 'model', so it is not a tokenizer.json");
  const std::string type = type_of(model);
  if (type == "Unigram" || (type.empty() && model["vocab"].is_array()))
    return JsonPipeline::Model::kUnigram;
  if (type == "WordPiece" || (type.empty() && model["max_input_chars_per_word"])) {
    return JsonPipeline::Model::kWordPiece;
  }
  if (type.empty() && !model["merges"]) refuse_json("a model with no type and no merges");
  if (!type.empty() && type != "BPE") refuse_json(fmt::format("the model type '{}'", type));
  if (model["dropout"].real().value_or(0) != 0) refuse_json("BPE dropout");
  for (const char* option : {"continuing_subword_prefix", "end_of_word_suffix"}) {
    if (!model[option].string().value_or("").empty()) refuse_json(option);
  }
  return JsonPipeline::Model::kBpe;
}

// Whether this is a SentencePiece vocabulary saved as BPE with no merges and no handling of U+2581,
// as FastFlowLM's converter writes it.
bool is_bare_sentence_piece(const JsonField& model) {
  const JsonField vocabulary = model["vocab"];
  return model["merges"].size() == 0 && vocabulary.is_object() && vocabulary[kSpaceMark];
}

// Reads the normalizer of a BPE model. True if it turns spaces into U+2581.
bool read_normalizer(const JsonField& root, JsonPipeline& pipeline) {
  bool marks_spaces = false;
  for (const JsonField& step : steps_of(root, "normalizer", "normalizers")) {
    const std::string type = type_of(step);
    if (type == "NFC") {
      pipeline.nfc = true;
    } else if (type == "Prepend" && step["prepend"].is(kSpaceMark) &&
               !pipeline.normalizer_prepends) {
      pipeline.normalizer_prepends = true;
    } else if (type == "Replace" && step["pattern"]["String"].is(" ") &&
               step["content"].is(kSpaceMark)) {
      marks_spaces = true;
    } else {
      refuse_json(fmt::format("the normalizer '{}'", type));
    }
  }
  if (pipeline.normalizer_prepends && !marks_spaces)
    refuse_json("the normalizer 'Prepend' without 'Replace'");
  return marks_spaces;
}

std::string split_pattern_of(const JsonField& step, bool only_split) {
  const std::string type = type_of(step);
  const std::string behavior = step["behavior"].string().value_or("");
  if (type == "Digits") {
    return step["individual_digits"].boolean().value_or(false) ? split_pattern::kDigit
                                                               : split_pattern::kDigits;
  }
  if (type == "Punctuation" && behavior == "Contiguous") return split_pattern::kPunctuation;
  if (type == "Split") {
    std::string pattern = step["pattern"]["Regex"].string().value_or("");
    if (pattern.empty()) refuse_json("a Split whose pattern is not a Regex");
    // An inverted "Removed" split keeps only the matches. That equals "Isolated" if the pattern
    // matches every character.
    const bool covers = only_split && pattern.ends_with(R"(|\s+)");
    if (behavior == "Isolated" ||
        (behavior == "Removed" && step["invert"].boolean() == true && covers))
      return pattern;
  }
  refuse_json(
      fmt::format("the pre-tokenizer '{}'{}", type,
                  behavior.empty() ? "" : fmt::format(" with behavior '{}'", printable(behavior))));
}

void read_byte_level(const JsonField& model, const JsonSteps& steps, Metadata& metadata) {
  std::vector<SplitStep> splits;
  bool on_bytes = false;
  for (const JsonField& step : steps) {
    if (type_of(step) != "ByteLevel") {
      splits.push_back({split_pattern_of(step, steps.size() == 2), on_bytes});
      continue;
    }
    if (on_bytes) refuse_json("a second ByteLevel step");
    if (step["add_prefix_space"].boolean().value_or(true))
      refuse_json("ByteLevel's add_prefix_space");
    if (step["use_regex"].boolean().value_or(true)) splits.push_back({split_pattern::kGpt2});
    on_bytes = true;
  }
  if (!on_bytes) refuse_json("BPE with neither ByteLevel nor Metaspace");
  const bool ignore_merges = model["ignore_merges"].boolean().value_or(false);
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

void read_sentence_piece(const JsonField& model, const JsonSteps& steps, bool prepends,
                         Metadata& metadata) {
  if (!model["byte_fallback"].boolean().value_or(false) && !is_bare_sentence_piece(model)) {
    refuse_json("SentencePiece-style BPE without byte_fallback");
  }
  if (model["ignore_merges"].boolean().value_or(false))
    refuse_json("SentencePiece-style BPE with ignore_merges");
  for (const JsonField& step : steps) {
    const std::string type = type_of(step);
    // Gemma splits at spaces, which does nothing: its normalizer has replaced them all.
    if (type == "Split" && steps.size() == 1 && step["pattern"]["String"].is(" ")) continue;
    if (type != "Metaspace")
      refuse_json(fmt::format("the pre-tokenizer '{}' in SentencePiece-style BPE", type));
    prepends = read_metaspace(step, prepends, metadata);
  }
  metadata.set(key::kModel, MetaValue::string("llama"));
  metadata.set(key::kPre, MetaValue::string("default"));
  metadata.set(key::kAddSpacePrefix, MetaValue::boolean(prepends));
}

// Reads the "cls" or "sep" token of a BERT or RoBERTa post-processor, stored as [text, id].
std::string named_token(const JsonField& step, const char* name) {
  const JsonField token = step[name];
  if (token.size() == 0 || !token.at(0).is_string())
    fail(ErrorCode::kBadInput, "the post-processor has no '{}' token", name);
  return token.at(0).text();
}

void read_post_processor(const JsonField& root, JsonPipeline& pipeline, Metadata& metadata) {
  for (const JsonField& step : steps_of(root, "post_processor", "processors")) {
    const std::string type = type_of(step);
    if (type == "ByteLevel") continue;  // it changes only offsets, not ids
    pipeline.has_template = true;
    if (type == "BertProcessing" || type == "RobertaProcessing") {
      pipeline.first_token = named_token(step, "cls");
      pipeline.last_token = named_token(step, "sep");
      metadata.set(key::kAddSeparator, MetaValue::boolean(type == "RobertaProcessing"));
      continue;
    }
    if (type != "TemplateProcessing") refuse_json(fmt::format("the post-processor '{}'", type));
    std::string* slot = &pipeline.first_token;
    for (const JsonField& item : step["single"]) {
      const std::string name = item["SpecialToken"]["id"].string().value_or("");
      if (name.empty()) {
        slot = &pipeline.last_token;
        continue;
      }
      const JsonField tokens = step["special_tokens"][name]["tokens"];
      if (!slot->empty() || tokens.size() > 1)
        refuse_json("a post-processor that adds several tokens on one side");
      *slot = tokens.size() == 1 ? tokens.at(0).text() : name;
    }
    if (!pipeline.first_token.empty() && !pipeline.last_token.empty() &&
        pipeline.model != JsonPipeline::Model::kWordPiece) {
      // With one separator, the pair template has five items: CLS A SEP B SEP.
      metadata.set(key::kAddSeparator, MetaValue::boolean(step["pair"].size() > 5));
    }
  }
}

}  // namespace

void refuse_json(std::string_view what) {
  fail(ErrorCode::kUnsupported, "{} is not supported", what);
}

std::string type_of(const JsonField& step) { return printable(step["type"].string().value_or("")); }

bool read_metaspace(const JsonField& step, bool prepends, Metadata& metadata) {
  if (!step["replacement"].is(kSpaceMark))
    refuse_json("Metaspace with another replacement than U+2581");
  if (step["split"].boolean().value_or(true))
    metadata.set(key::kSplitAtSpaces, MetaValue::boolean(true));
  if (prepends) return true;  // Metaspace adds no second space
  std::string scheme = step["prepend_scheme"].string().value_or("");
  if (scheme.empty())
    scheme = step["add_prefix_space"].boolean().value_or(true) ? "always" : "never";
  if (scheme != "always" && scheme != "first" && scheme != "never") {
    refuse_json(fmt::format("Metaspace's prepend_scheme '{}'", printable(scheme)));
  }
  metadata.set(key::kPrependScheme, MetaValue::string(scheme));
  return scheme != "never";
}

JsonPipeline read_pipeline(const JsonField& root, Metadata& metadata) {
  const JsonField model = root["model"];
  JsonPipeline pipeline{kind_of(model), Spelling::kSentencePiece};
  const JsonSteps steps = steps_of(root, "pre_tokenizer", "pretokenizers");
  if (pipeline.model != JsonPipeline::Model::kBpe) {
    const auto read =
        pipeline.model == JsonPipeline::Model::kUnigram ? read_unigram : read_word_piece;
    read(model, steps_of(root, "normalizer", "normalizers"), steps, metadata);
  } else if (read_normalizer(root, pipeline) ||
             (!steps.empty() && type_of(steps.front()) == "Metaspace")) {
    read_sentence_piece(model, steps, pipeline.normalizer_prepends, metadata);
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
