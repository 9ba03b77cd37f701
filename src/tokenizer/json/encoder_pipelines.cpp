// Reads the normalizer and pre-tokenizer of a tokenizer.json whose model is WordPiece or Unigram,
// the two that embedding and reranking models use.

#include "base/base64.h"
#include "base/fail.h"
#include "base/log.h"
#include "tokenizer/json/pipeline.h"

namespace onebit {
namespace {

namespace key = tokenizer_key;

[[noreturn]] void refuse_step(const char* stage, const JsonField& step, const char* model) {
  refuse_json(fmt::format("the {} '{}', as it is used here with {},", stage, type_of(step), model));
}

void read_character_map(const JsonField& step, Metadata& metadata) {
  const std::optional<std::string> bytes =
      decode_base64(step["precompiled_charsmap"].string().value_or(""));
  if (!bytes) fail(ErrorCode::kBadInput, "'precompiled_charsmap' is not Base64");
  if (bytes->empty()) return;
  MetaValue::Integers values;
  for (const char byte : *bytes) values.push_back(static_cast<uint8_t>(byte));
  metadata.set(key::kCharacterMap, {MetaType::kU8, true, std::move(values)});
}

}  // namespace

void read_word_piece(const JsonField& model, const JsonSteps& normalizers, const JsonSteps& steps,
                     Metadata& metadata) {
  if (normalizers.size() != 1 || type_of(normalizers[0]) != "BertNormalizer") {
    refuse_json("WordPiece with another normalizer than BertNormalizer");
  }
  if (steps.size() != 1 || type_of(steps[0]) != "BertPreTokenizer") {
    refuse_json("WordPiece with another pre-tokenizer than BertPreTokenizer");
  }
  const JsonField& normalizer = normalizers[0];
  for (const char* option : {"clean_text", "handle_chinese_chars"}) {
    if (normalizer[option].boolean() == false)
      refuse_json(fmt::format("BertNormalizer without {}", option));
  }
  if (!model["continuing_subword_prefix"].is("##"))
    refuse_json("a continuing_subword_prefix other than '##'");
  if (model["max_input_chars_per_word"].real() != 100)
    refuse_json("a max_input_chars_per_word other than 100");
  const bool lowercase = normalizer["lowercase"].boolean().value_or(true);
  metadata.set(key::kModel, MetaValue::string("bert"));
  metadata.set(key::kLowercase, MetaValue::boolean(lowercase));
  metadata.set(key::kStripAccents,
               MetaValue::boolean(normalizer["strip_accents"].boolean().value_or(lowercase)));
}

void read_unigram(const JsonField& model, const JsonSteps& normalizers, const JsonSteps& steps,
                  Metadata& metadata) {
  if (model["byte_fallback"].boolean().value_or(false)) refuse_json("Unigram with byte_fallback");
  bool collapses = false;  // a run of spaces becomes one
  for (const JsonField& step : normalizers) {
    const std::string type = type_of(step);
    const std::string content = step["content"].string().value_or("");
    if (type == "Precompiled" && &step == &normalizers.front()) {
      read_character_map(step, metadata);
    } else if (type == "Replace" && step["pattern"]["Regex"].is(" {2,}") &&
               (content == " " || content == kSpaceMark)) {
      collapses = true;
    } else if (type == "Strip") {
      metadata.set(key::kTrimStart, MetaValue::boolean(step["strip_left"].boolean() == true));
      metadata.set(key::kTrimEnd, MetaValue::boolean(step["strip_right"].boolean() == true));
    } else {
      refuse_step("normalizer", step, "Unigram");
    }
  }
  const bool splits_first = steps.size() == 2 && type_of(steps[0]) == "WhitespaceSplit";
  if (steps.size() != (splits_first ? 2 : 1) || type_of(steps.back()) != "Metaspace") {
    refuse_json(
        "Unigram with another pre-tokenizer than Metaspace, alone or after WhitespaceSplit,");
  }
  const bool prepends = read_metaspace(steps.back(), false, metadata);
  if ((collapses || splits_first) && metadata.string(key::kPrependScheme) != "always") {
    refuse_json("removing spaces under a prepend_scheme other than 'always'");
  }
  metadata.set(key::kModel, MetaValue::string("t5"));
  metadata.set(key::kAddSpacePrefix, MetaValue::boolean(prepends));
  metadata.set(key::kRemoveExtraSpaces, MetaValue::boolean(collapses || splits_first));
  if (collapses && !splits_first) metadata.set(key::kKeepLastSpace, MetaValue::boolean(true));
}

}  // namespace onebit
