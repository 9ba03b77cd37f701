// The two pipelines of encoders' tokenizer.json files: WordPiece and Unigram.

#include "base/log.h"
#include "tokenizer/json_pipeline.h"

namespace onebit {
namespace {

namespace key = tokenizer_key;
using json_field::flag;
using json_field::get;
using json_field::Json;
using json_field::text;

[[noreturn]] void refuse_step(const char* stage, const Json& step, const char* model) {
  refuse_json(fmt::format("the {} '{}', as it is used here with {},", stage,
                          printable(text(step, "type")), model));
}

MetaValue::Integers from_base64(std::string_view encoded) {
  constexpr std::string_view kDigits =
      "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  MetaValue::Integers bytes;
  uint32_t bits = 0;
  int count = 0;
  for (const char c : encoded.substr(0, encoded.find('='))) {
    const size_t digit = kDigits.find(c);
    if (digit == std::string_view::npos)
      fail(ErrorCode::kBadInput, "'precompiled_charsmap' is not Base64");
    bits = bits << 6 | static_cast<uint32_t>(digit);
    count += 6;
    if (count < 8) continue;
    count -= 8;
    bytes.push_back(bits >> count & 0xFF);
  }
  return bytes;
}

}  // namespace

void read_word_piece(const Json& model, const JsonSteps& normalisers, const JsonSteps& steps,
                     Metadata& metadata) {
  if (normalisers.size() != 1 || text(*normalisers[0], "type") != "BertNormalizer") {
    refuse_json("WordPiece with another normalizer than BertNormalizer");
  }
  if (steps.size() != 1 || text(*steps[0], "type") != "BertPreTokenizer") {
    refuse_json("WordPiece with another pre-tokenizer than BertPreTokenizer");
  }
  const Json& normaliser = *normalisers[0];
  for (const char* option : {"clean_text", "handle_chinese_chars"}) {
    if (flag(normaliser, option) == false)
      refuse_json(fmt::format("BertNormalizer without {}", option));
  }
  if (text(model, "continuing_subword_prefix") != "##")
    refuse_json("a continuing_subword_prefix other than '##'");
  if (get(model, "max_input_chars_per_word") != 100)
    refuse_json("a max_input_chars_per_word other than 100");
  const bool lowercase = flag(normaliser, "lowercase").value_or(true);
  metadata.set(key::kModel, MetaValue::string("bert"));
  metadata.set(key::kLowercase, MetaValue::boolean(lowercase));
  metadata.set(key::kStripAccents,
               MetaValue::boolean(flag(normaliser, "strip_accents").value_or(lowercase)));
}

void read_unigram(const Json& model, const JsonSteps& normalisers, const JsonSteps& steps,
                  Metadata& metadata) {
  if (flag(model, "byte_fallback").value_or(false)) refuse_json("Unigram with byte_fallback");
  bool collapses = false;  // runs of spaces
  bool strips = false;     // the space that ends a text
  for (const Json* step : normalisers) {
    const std::string type = text(*step, "type");
    const std::string content = text(*step, "content");
    if (type == "Precompiled" && step == normalisers.front()) {
      MetaValue::Integers bytes = from_base64(text(*step, "precompiled_charsmap"));
      if (!bytes.empty()) metadata.set(key::kCharacterMap, {MetaType::kU8, true, std::move(bytes)});
    } else if (type == "Replace" && text(get(*step, "pattern"), "Regex") == " {2,}" &&
               (content == " " || content == kSpaceMark)) {
      collapses = true;
    } else if (type == "Strip" && flag(*step, "strip_right") == true) {
      strips = true;
    } else {
      refuse_step("normalizer", *step, "Unigram");
    }
  }
  const bool splits_first = steps.size() == 2 && text(*steps[0], "type") == "WhitespaceSplit";
  if (steps.size() != (splits_first ? 2 : 1) || text(*steps.back(), "type") != "Metaspace") {
    refuse_json(
        "Unigram with another pre-tokenizer than Metaspace, alone or after WhitespaceSplit,");
  }
  if (strips && !collapses && !splits_first)
    refuse_json("the normalizer 'Strip' without 'Replace'");
  const bool prepends = read_metaspace(*steps.back(), false, metadata);
  if ((collapses || splits_first) && metadata.string(key::kPrependScheme) != "always") {
    refuse_json("removing spaces under a prepend_scheme other than 'always'");
  }
  metadata.set(key::kModel, MetaValue::string("t5"));
  metadata.set(key::kAddSpacePrefix, MetaValue::boolean(prepends));
  metadata.set(key::kRemoveExtraSpaces, MetaValue::boolean(collapses || splits_first));
  if (collapses && !strips && !splits_first)
    metadata.set(key::kKeepLastSpace, MetaValue::boolean(true));
}

}  // namespace onebit
