#include "npu/tokenizer_files.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <unordered_map>

#include "base/fail.h"
#include "base/log.h"
#include "tokenizer/pre_tokenizer.h"
#include "tokenizer/vocabulary.h"

namespace onebit::npu {
namespace {

namespace key = tokenizer_key;
using Json = nlohmann::json;

constexpr const char* kPassThrough =
    "{% for message in messages %}{% if message.content is string %}{{ message.content }}{% else %}"
    "{% for part in message.content %}{{ part.text }}{% endfor %}{% endif %}{% endfor %}";

class Exporter {
 public:
  Exporter(const Metadata& metadata, const std::function<std::string(Token)>& respell)
      : keys_(metadata),
        tokenizer_(Tokenizer::from_metadata(metadata)),
        kind_(*metadata.string(key::kModel)),
        special_(special_tokens(metadata)),
        spellings_(*metadata.strings(key::kTokens)),
        for_runtime_(respell) {
    if (kind_ != "gpt2" && kind_ != "llama") {
      fail(ErrorCode::kUnsupported,
           "a tokenizer of the kind '{}' cannot be written to a Q4NX folder", printable(kind_));
    }
    for (Token id = 0; id < tokenizer_.size(); ++id) {
      if (respell && special_[id]) spellings_[id] = respell(id);
      if (!tokenizer_.piece(id).empty())
        ids_.try_emplace(spellings_[id], id);  // padding tokens have no text, and are left out
    }
  }

  TextFiles files() const {
    Json config{{"eos_token_id", Json::array()},
                {"add_bos_token", tokenizer_.adds_bos()},
                {"bos_token", nullptr}};
    for (const Token token : tokenizer_.end_tokens()) config["eos_token_id"].push_back(token);
    if (!tokenizer_.eos())
      fail(ErrorCode::kUnsupported, "FastFlowLM needs an end token, and this tokenizer has none");
    const Json generation{{"eos_token_id", config["eos_token_id"]}};
    config["eos_token"] = spellings_[*tokenizer_.eos()];
    config["tokenizer_class"] = "PreTrainedTokenizerFast";
    if (tokenizer_.bos() && !for_runtime_) {
      config["bos_token"] = spellings_[*tokenizer_.bos()];
      config["bos_token_id"] = *tokenizer_.bos();
    }
    const std::optional<std::string> chat =
        for_runtime_ ? kPassThrough : keys_.string(key::kChatTemplate);
    if (chat) config["chat_template"] = *chat;
    try {
      return {{"tokenizer.json", pipeline().dump()},
              {"tokenizer_config.json", config.dump(2) + "\n"},
              {"generation_config.json", generation.dump(2) + "\n"}};
    } catch (const Json::type_error&) {
      fail(ErrorCode::kUnsupported,
           "the tokenizer holds text that is not UTF-8, which tokenizer.json cannot express");
    }
  }

 private:
  Json pipeline() const {
    Json root{{"version", "1.0"}, {"added_tokens", added_tokens()}};
    root["model"] = {{"type", "BPE"}, {"vocab", Json::object()}};
    for (const auto& [spelling, id] : ids_) root["model"]["vocab"][std::string(spelling)] = id;
    kind_ == "gpt2" ? byte_level(root) : sentence_piece(root);
    if (!tokenizer_.adds_bos() || for_runtime_) return root;
    const std::string& bos = spellings_[*tokenizer_.bos()];
    const auto item = [](const char* kind, const std::string& id) {
      return Json{{kind, {{"id", id}, {"type_id", 0}}}};
    };
    const Json single = Json::array({item("SpecialToken", bos), item("Sequence", "A")});
    Json& post = root["post_processor"] = {
        {"type", "TemplateProcessing"}, {"single", single}, {"pair", single}};
    post["pair"].push_back(item("Sequence", "B"));
    post["special_tokens"][bos] = {
        {"id", bos}, {"ids", Json::array({*tokenizer_.bos()})}, {"tokens", Json::array({bos})}};
    return root;
  }

  Json added_tokens() const {
    const auto strips = [&](const char* name, Token id) {
      const MetaValue::Integers* listed = keys_.integers(name);
      return !for_runtime_ && listed != nullptr && std::ranges::count(*listed, id) > 0;
    };
    Json added = Json::array();
    for (Token id = 0; id < tokenizer_.size(); ++id) {
      const auto found = ids_.find(spellings_[id]);
      if (!special_[id] || found == ids_.end() || found->second != id) continue;
      added.push_back({{"id", id},
                       {"content", spellings_[id]},
                       {"single_word", false},
                       {"normalized", false},
                       {"lstrip", strips(key::kStripLeft, id)},
                       {"rstrip", strips(key::kStripRight, id)},
                       {"special", tokenizer_.is_control(id)}});
    }
    return added;
  }

  void byte_level(Json& root) const {
    const PreTokenizer& rules = *find_pre_tokenizer(*keys_.string(key::kPre));
    const Json bytes{{"type", "ByteLevel"},
                     {"add_prefix_space", false},
                     {"trim_offsets", false},
                     {"use_regex", false}};
    Json steps = Json::array();
    for (const bool on_bytes : {false, true}) {
      if (on_bytes) steps.push_back(bytes);
      for (const SplitStep& step : rules.steps) {
        if (step.on_bytes != on_bytes) continue;
        steps.push_back({{"type", "Split"},
                         {"pattern", {{"Regex", step.pattern}}},
                         {"behavior", "Isolated"},
                         {"invert", false}});
      }
    }
    root["pre_tokenizer"] = {{"type", "Sequence"}, {"pretokenizers", steps}};
    root["decoder"] = bytes;
    if (keys_.boolean(key::kNfc).value_or(rules.nfc)) root["normalizer"] = {{"type", "NFC"}};
    root["model"]["ignore_merges"] =
        keys_.boolean(key::kIgnoreMerges).value_or(rules.ignore_merges);
    root["model"]["merges"] = merges();
  }

  void sentence_piece(Json& root) const {
    const auto replace = [](std::string_view from, std::string_view to) {
      return Json{{"type", "Replace"}, {"pattern", {{"String", from}}}, {"content", to}};
    };
    const bool prefixed = keys_.boolean(key::kAddSpacePrefix).value_or(true);
    if (const std::optional<std::string> scheme = keys_.string(key::kPrependScheme)) {
      root["pre_tokenizer"] = {{"type", "Metaspace"},
                               {"replacement", kSpaceMark},
                               {"prepend_scheme", *scheme},
                               {"split", keys_.boolean(key::kSplitAtSpaces).value_or(false)}};
    } else {
      Json steps = Json::array({replace(" ", kSpaceMark)});
      if (prefixed) steps.insert(steps.begin(), Json{{"type", "Prepend"}, {"prepend", kSpaceMark}});
      root["normalizer"] = {{"type", "Sequence"}, {"normalizers", steps}};
    }
    Json steps = Json::array(
        {replace(kSpaceMark, " "), Json{{"type", "ByteFallback"}}, Json{{"type", "Fuse"}}});
    if (prefixed) steps.push_back({{"type", "Strip"}, {"content", " "}, {"start", 1}, {"stop", 0}});
    root["decoder"] = {{"type", "Sequence"}, {"decoders", steps}};
    root["model"]["byte_fallback"] = true;
    root["model"]["merges"] = merges();
    if (const auto unknown = keys_.integer(key::kUnknown))
      root["model"]["unk_token"] = spellings_.at(*unknown);
  }

  // Returns the BPE merges. A SentencePiece vocabulary stores none, so they are derived: every
  // split of a piece into two others, in order of the piece's score.
  Json merges() const {
    const MetaValue::Strings* listed = keys_.strings(key::kMerges);
    Json result = Json::array();
    const auto add = [&](const std::string& left, const std::string& right) {
      if (ids_.contains(left) && ids_.contains(right) && ids_.contains(left + right))
        result.push_back(left + " " + right);
    };
    if (listed != nullptr && !listed->empty()) {
      for (const std::string& line : *listed)
        add(line.substr(0, line.find(' ', 1)), line.substr(line.find(' ', 1) + 1));
      return result;
    }
    const MetaValue::Reals* scores = keys_.reals(key::kScores);
    std::vector<Token> order;
    for (Token id = 0; scores != nullptr && id < tokenizer_.size(); ++id) {
      const std::string& piece = spellings_[id];
      if (!special_[id] && !fallback_byte(piece) && piece.find(' ') == std::string::npos)
        order.push_back(id);
    }
    std::ranges::stable_sort(order, std::greater(), [&](Token id) { return (*scores)[id]; });
    for (const Token id : order) {
      const std::string& piece = spellings_[id];
      for (size_t cut = 1; cut < piece.size(); ++cut) add(piece.substr(0, cut), piece.substr(cut));
    }
    return result;
  }

  const Metadata& keys_;
  const Tokenizer tokenizer_;
  const std::string kind_;
  const std::vector<bool> special_;
  MetaValue::Strings spellings_;
  const bool for_runtime_;
  std::unordered_map<std::string_view, Token> ids_;  // the keys point into spellings_
};

}  // namespace

std::vector<bool> special_tokens(const Metadata& metadata) {
  const Vocabulary vocabulary(metadata, metadata.string(key::kModel) == "gpt2"
                                            ? Spelling::kByteLevel
                                            : Spelling::kSentencePiece);
  std::vector<bool> special(vocabulary.size());
  for (Token id = 0; id < vocabulary.size(); ++id) special[id] = vocabulary.is_special(id);
  return special;
}

TextFiles tokenizer_files(const Metadata& metadata) { return Exporter(metadata, nullptr).files(); }

TextFiles runtime_tokenizer_files(const Metadata& metadata,
                                  const std::function<std::string(Token)>& respell) {
  return Exporter(metadata, respell).files();
}

}  // namespace onebit::npu
