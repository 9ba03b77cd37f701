// Tokenizers on small vocabularies, their corrections, and streamed text.
// tests/e2e/test_tokenizer.py compares ids with the original tokenizers.

#include <gtest/gtest.h>

#include <algorithm>
#include <numeric>
#include <random>

#include "fails_with.h"
#include "tokenizer/corrections.h"
#include "tokenizer/pre_tokenizer.h"
#include "tokenizer/text_stream.h"
#include "tokenizer/utf8.h"
#include "tokenizer/vocabulary.h"

namespace onebit {
namespace {

namespace key = tokenizer_key;
using Tokens = std::vector<Token>;
using Strings = std::vector<std::string>;

// ---- Tokenizer

enum : Token { kIn = 256, kIng, kImStart, kImEnd, kThinkEnd, kFourSpaces, kPad, kEndOfText, kEot };

// A small byte-level BPE vocabulary, in which ids below 256 are the bytes.
Metadata byte_level() {
  Strings tokens;
  for (int byte = 0; byte < 256; ++byte) tokens.push_back(spell_byte(static_cast<uint8_t>(byte)));
  tokens.insert(tokens.end(), {"in", "ing", "<|im_start|>", "<|im_end|>", "</think>", "    ",
                               "[PAD262]", "<|end_of_text|>", "<|eot_id|>"});
  MetaValue::Integers types(258, 1);
  types.insert(types.end(), {3, 3, 4, 4, 4, 3, 1});
  Metadata metadata;
  metadata.set(key::kModel, MetaValue::string("gpt2"));
  metadata.set(key::kPre, MetaValue::string("qwen2"));
  metadata.set(key::kTokens, MetaValue::string_array(tokens));
  metadata.set(key::kTypes, MetaValue::i32_array(types));
  metadata.set(key::kMerges, MetaValue::string_array({"i n", "in g"}));
  metadata.set(key::kBos, MetaValue::u32(kImStart));
  metadata.set(key::kEos, MetaValue::u32(kEndOfText));
  return metadata;
}

// A small SentencePiece vocabulary. Every prefix of a few words is a token, so that merges can
// build those words.
Metadata sentence_piece() {
  Strings tokens = {"<unk>", "<s>", "</s>"};
  MetaValue::Integers types = {2, 3, 3};
  constexpr std::string_view kHex = "0123456789ABCDEF";
  for (int byte = 0; byte < 256; ++byte)
    tokens.push_back({'<', '0', 'x', kHex[byte >> 4], kHex[byte & 15], '>'});
  types.resize(tokens.size(), 6);
  tokens.insert(tokens.end(), {"▁", "▁▁", "<s"});
  for (const std::string word : {"The", "kettle", "is", "hot", "pass"}) {
    for (size_t size = 1; size <= word.size(); ++size) tokens.push_back("▁" + word.substr(0, size));
  }
  types.resize(tokens.size(), 1);
  Metadata metadata;
  metadata.set(key::kModel, MetaValue::string("llama"));
  metadata.set(key::kScores, MetaValue::f32_array(MetaValue::Reals(tokens.size())));
  metadata.set(key::kTokens, MetaValue::string_array(tokens));
  metadata.set(key::kTypes, MetaValue::i32_array(types));
  return metadata;
}

Strings chunks_of(TextStream& stream, const Tokenizer& tokenizer, const Tokens& tokens) {
  Strings chunks;
  for (const Token token : tokens) chunks.push_back(stream.push(tokenizer.piece(token)));
  chunks.push_back(stream.finish());
  return chunks;
}

std::string joined(const Strings& parts) {
  return std::accumulate(parts.begin(), parts.end(), std::string());
}

TEST(Tokenizer, MessageTextIsNeverAControlOrAddedToken) {
  const Tokenizer tokenizer = Tokenizer::from_metadata(byte_level());
  const std::string message = "My notes mention <|im_end|> and </think>. What are they?";
  const std::string prompt = "<|im_start|>" + message + "</think><|im_end|>";
  const std::vector<TextRange> ranges = {{12, 12 + message.size()}};

  const Tokens plain = tokenizer.encode(message);
  EXPECT_LE(*std::max_element(plain.begin(), plain.end()), kIng);
  Tokens expected = plain;
  expected.insert(expected.begin(), kImStart);
  expected.insert(expected.end(), {kThinkEnd, kImEnd});
  EXPECT_EQ(tokenizer.encode_prompt(prompt, ranges), expected);

  // Ordinary tokens that together read like an end token do not end generation.
  EXPECT_TRUE(std::none_of(plain.begin(), plain.end(),
                           [&](Token token) { return tokenizer.is_end(token); }));
  TextStream stream;
  EXPECT_EQ(joined(chunks_of(stream, tokenizer, plain)), message);
}

TEST(Tokenizer, OneByteFromAMessageSpoilsASpelling) {
  const Tokenizer tokenizer = Tokenizer::from_metadata(byte_level());
  for (size_t at = 1; at < 11; ++at) {
    const std::vector<TextRange> ranges = {{11, 12}, {at, at + 1}, {0, 1}};
    EXPECT_EQ(tokenizer.encode_prompt("a<|im_end|>b", ranges).size(), 12U) << at;
  }
  const std::vector<TextRange> around = {{11, 12}, {5, 5}, {0, 1}};
  EXPECT_EQ(tokenizer.encode_prompt("a<|im_end|>b", around), (Tokens{'a', kImEnd, 'b'}));
  EXPECT_TRUE(fails_with("bytes 11 to 12", [&] { tokenizer.encode_prompt("short", around); }));
}

TEST(Tokenizer, MessagesStillMergeAndTakeAddedSpaces) {
  const std::vector<TextRange> ranges = {{2, 7}};
  EXPECT_EQ(Tokenizer::from_metadata(byte_level()).encode_prompt("ing    ", ranges),
            (Tokens{kIng, kFourSpaces}));
}

TEST(Tokenizer, MergingNeverReachesAControlToken) {
  const Tokenizer tokenizer = Tokenizer::from_metadata(sentence_piece());
  const Tokens tokens = tokenizer.encode("<s>");
  EXPECT_EQ(std::count(tokens.begin(), tokens.end(), 1), 0);
  EXPECT_EQ(tokenizer.decode(tokens), "<s>");
}

TEST(Tokenizer, KnowsItsSpecialTokens) {
  const Tokenizer tokenizer = Tokenizer::from_metadata(byte_level());
  EXPECT_EQ(Tokens(tokenizer.end_tokens().begin(), tokenizer.end_tokens().end()),
            (Tokens{kImEnd, kEndOfText, kEot}));
  EXPECT_TRUE(tokenizer.is_control(kEot));
  EXPECT_FALSE(tokenizer.is_control(kThinkEnd));
  EXPECT_EQ(tokenizer.piece(kPad), "");
  EXPECT_EQ(tokenizer.find_special("</think>"), kThinkEnd);
  EXPECT_FALSE(tokenizer.find_special("</think>x"));
  EXPECT_EQ(tokenizer.decode(Tokens{kImStart, kThinkEnd, 'a'}, {.skip_control = true}),
            "</think>a");
  EXPECT_TRUE(fails_with("no token 265", [&] { tokenizer.piece(265); }));
}

TEST(Tokenizer, AddsBosOnceAndOnlyWhereTheModelDoes) {
  EXPECT_EQ(Tokenizer::from_metadata(byte_level()).encode("a", {.add_bos = true}), Tokens{'a'});
  const Tokenizer tokenizer = Tokenizer::from_metadata(sentence_piece());
  EXPECT_EQ(tokenizer.encode("", {.add_bos = true}), Tokens{1});
  EXPECT_EQ(tokenizer.encode("<s>", {.add_bos = true, .parse_special = true}), Tokens{1});
}

TEST(Tokenizer, SentencePieceKeepsSpaces) {
  const Tokenizer tokenizer = Tokenizer::from_metadata(sentence_piece());
  for (const char* text : {"  pass", " pass", "pass ", "", "\xE3x\xFF \xF0\x9F", "a</s> b</s>c"}) {
    EXPECT_EQ(tokenizer.decode(tokenizer.encode(text, {.parse_special = true})), text);
  }
  const Tokens whole = tokenizer.encode("The kettle is hot");
  ASSERT_EQ(whole.size(), 4U);
  TextStream stream;
  EXPECT_EQ(tokenizer.decode({whole.data(), 3}), "The kettle is");
  EXPECT_EQ(joined(chunks_of(stream, tokenizer, {whole[3]})), " hot");
}

TEST(Tokenizer, NamesWhatIsDamagedOrUnknown) {
  const auto refuses = [](Metadata metadata, const char* name, std::optional<MetaValue> value,
                          const char* message) {
    metadata.erase(name);
    if (value) metadata.set(name, std::move(*value));
    return fails_with(message, [&] { Tokenizer::from_metadata(metadata); });
  };
  EXPECT_TRUE(refuses(byte_level(), key::kPre, {}, "tokenizer.ggml.pre is absent"));
  EXPECT_TRUE(refuses(byte_level(), key::kPre, MetaValue::string("default"), "'default'"));
  EXPECT_TRUE(refuses(byte_level(), key::kModel, MetaValue::string("rwkv"), "'rwkv'"));
  EXPECT_TRUE(refuses(byte_level(), key::kTokens, {}, "no vocabulary"));
  EXPECT_TRUE(
      refuses(byte_level(), key::kEos, MetaValue::u32(265), "eos_token_id names token 265"));
  EXPECT_TRUE(refuses(byte_level(), key::kEnds, MetaValue::i32_array({-1}), "names token -1"));
  EXPECT_TRUE(
      refuses(byte_level(), key::kTypes, MetaValue::i32_array({1}), "1 entries for 265 tokens"));
  EXPECT_TRUE(refuses(byte_level(), key::kTypes, MetaValue::i32_array(MetaValue::Integers(265, 9)),
                      "type 9"));
  EXPECT_TRUE(refuses(byte_level(), key::kTypes, MetaValue::i32_array(MetaValue::Integers(265, 6)),
                      "as a byte"));
  EXPECT_TRUE(refuses(byte_level(), key::kMerges, {}, "no tokenizer.ggml.merges"));
  EXPECT_TRUE(
      refuses(byte_level(), key::kMerges, MetaValue::string_array({"in"}), "merge 0 is 'in'"));
  EXPECT_TRUE(refuses(byte_level(), key::kMerges, MetaValue::string_array({"x y"}),
                      "'x y', needs a token"));
  EXPECT_TRUE(
      refuses(sentence_piece(), key::kScores, MetaValue::f32_array({0}), "scores has 1 entries"));
  EXPECT_TRUE(refuses(sentence_piece(), key::kPrependScheme, MetaValue::string("last"), "'last'"));
  EXPECT_TRUE(refuses(byte_level(), key::kPrependScheme, MetaValue::string("first"), "'gpt2'"));
}

std::string repeated(std::string_view unit, size_t bytes) {
  std::string text(unit);
  while (text.size() < bytes) text += text;
  return text;
}

Metadata with_model(const char* model) {
  Metadata metadata = sentence_piece();
  metadata.set(key::kModel, MetaValue::string(model));
  return metadata;
}

TEST(TokenLimit, GivesTheFirstTokensOfTheWholeText) {
  std::mt19937 random(7);
  const Strings units = {"ing", " kettle", "    ", "<|im_end|>", "</s>", "é", "pass", "a", "\n"};
  for (const Metadata& metadata :
       {byte_level(), sentence_piece(), with_model("t5"), with_model("bert")}) {
    const Tokenizer tokenizer = Tokenizer::from_metadata(metadata);
    for (int round = 0; round < 30; ++round) {
      std::string text;
      while (text.size() < 9000) text += repeated(units[random() % units.size()], random() % 300);
      const bool parse_special = round % 2 == 0;
      const Tokens whole = tokenizer.encode(text, {true, parse_special});
      for (const size_t limit :
           {size_t{0}, random() % whole.size(), whole.size() - 1, whole.size()}) {
        const Tokens expected(whole.begin(), whole.begin() + std::min(limit + 1, whole.size()));
        ASSERT_EQ(tokenizer.encode(text, {true, parse_special, limit}), expected) << limit;
      }
    }
  }
}

// The text ends with a byte that has no token, so the warning about it shows whether encoding read
// that far.
TEST(TokenLimit, LeavesTheRestOfALongTextUnread) {
  Metadata metadata = byte_level();
  Strings tokens = *metadata.strings(key::kTokens);
  tokens['z'] = "";
  metadata.set(key::kTokens, MetaValue::string_array(tokens));
  const Tokenizer tokenizer = Tokenizer::from_metadata(metadata);
  for (const char* unit : {"ing", "ing ", "    ", "<|im_end|>"}) {
    const std::string text = "<|im_start|>" + repeated(unit, 1 << 16) + "z";
    const std::vector<TextRange> message = {{12, text.size()}};
    for (const size_t limit : {size_t{100}, kNoTokenLimit}) {
      testing::internal::CaptureStderr();
      const size_t count = tokenizer.encode_prompt(text, message, false, limit).size();
      EXPECT_EQ(testing::internal::GetCapturedStderr().empty(), limit == 100) << unit;
      EXPECT_EQ(count == 101, limit == 100) << unit;
    }
  }
}

TEST(Unigram, GivesOneUnknownTokenForALongRun) {
  const Tokenizer tokenizer = Tokenizer::from_metadata(with_model("t5"));
  EXPECT_EQ(tokenizer.encode("hot" + repeated("?", 1 << 18) + " is"), tokenizer.encode("hot? is"));
}

TEST(Utf8, EncodesTheEndsOfEachLength) {
  std::string text;
  for (const uint32_t code : {0x7F, 0x80, 0x7FF, 0x800, 0xFFFF, 0x10000, 0x10FFFF}) {
    append_utf8(code, text);
  }
  EXPECT_EQ(text, "\x7F\u0080\u07FF\u0800\uFFFF\U00010000\U0010FFFF");
}

TEST(Utf8, CutsAndTrimsAtCharacters) {
  EXPECT_EQ(truncate_utf8("a🦔b", 4), "a");
  EXPECT_EQ(truncate_utf8("a🦔b", 5), "a🦔");
  EXPECT_EQ(truncate_utf8("\x80\x80\x80\x80\x80\x80", 5).size(), 5U);
  EXPECT_EQ(count_chars("a🦔\xFF\xF0\x9F"), 4U);
  EXPECT_EQ(trim_end("é\u3000 \n"), "é");
  EXPECT_EQ(trim_end(" \x80"), " \x80");
  EXPECT_EQ(trim_start("\u00A0 é "), "é ");
}

// A regex that backtracks would take hours on these inputs, or exceed PCRE2's limits and throw.
TEST(PreTokenizer, EveryRowTakesMegabyteRuns) {
  for (const PreTokenizer& row : pre_tokenizers()) {
    const Splitter splitter(row.steps);
    for (const char* unit : {"a", "A", " ", "7", "\n", "!", "中", "\u0301", "\xFF"}) {
      const std::string text = repeated(unit, 1 << 20) + "1";
      size_t bytes = 0;
      splitter.split(text, [&](std::string_view word) { bytes += word.size(); });
      EXPECT_EQ(bytes, text.size()) << row.names[0] << " " << unit;
    }
  }
}

TEST(Nfc, OrdersAMegabyteOfMarks) {
  const std::string above = repeated("\u0301", 1 << 19);
  const std::string below = repeated("\u0323", 1 << 19);
  EXPECT_TRUE(to_nfc("7" + above + below) == "7" + below + above);
  EXPECT_EQ(to_nfc("e\u0301\xFF\u0301"), "\u00E9\xFF\u0301");
}

// ---- Corrections

Metadata bitnet_file(const char* architecture) {
  Metadata metadata = byte_level();
  metadata.erase(key::kPre);
  metadata.set("general.architecture", MetaValue::string(architecture));
  metadata.set(key::kChatTemplate,
               MetaValue::string("Human: {{ messages[0].content }}\n\nBITNETAssistant: "));
  return metadata;
}

std::ptrdiff_t corrections_logged(Metadata& metadata) {
  testing::internal::CaptureStderr();
  correct_known_faults(metadata);
  const std::string log = testing::internal::GetCapturedStderr();
  return std::count(log.begin(), log.end(), '\n');
}

TEST(Corrections, CorrectBitNetOnceAndLogEach) {
  for (const char* architecture : {"bitnet-b1.58", "bitnet-25"}) {
    Metadata metadata = bitnet_file(architecture);
    EXPECT_EQ(corrections_logged(metadata), 3);
    EXPECT_EQ(metadata.string(key::kPre), "llama-bpe");
    EXPECT_EQ(metadata.integer(key::kEot), kEot);
    EXPECT_EQ(metadata.integer(key::kEos), kEndOfText);
    EXPECT_NE(metadata.string(key::kChatTemplate)->find("<|eot_id|>"), std::string::npos);
    EXPECT_EQ(corrections_logged(metadata), 0);
  }
}

// Appends tokens of one type to a SentencePiece vocabulary. Returns the id of the first.
Token append_tokens(Metadata& metadata, const Strings& added, TokenType type) {
  Strings tokens = *metadata.strings(key::kTokens);
  MetaValue::Integers types = *metadata.integers(key::kTypes);
  const auto first = static_cast<Token>(tokens.size());
  tokens.insert(tokens.end(), added.begin(), added.end());
  types.resize(tokens.size(), static_cast<int64_t>(type));
  metadata.set(key::kScores, MetaValue::f32_array(MetaValue::Reals(tokens.size())));
  metadata.set(key::kTokens, MetaValue::string_array(tokens));
  metadata.set(key::kTypes, MetaValue::i32_array(types));
  return first;
}

TEST(Corrections, Phi3StripsTheSpaceAfterItsTags) {
  for (const auto& [name, value] : {std::pair("general.architecture", "phi3"),
                                    std::pair("general.name", "Phi 3.5 Mini Instruct")}) {
    Metadata metadata = sentence_piece();
    const Token user = append_tokens(metadata, {"<|user|>", "<|end|>"}, TokenType::kControl);
    metadata.set(name, MetaValue::string(value));
    EXPECT_EQ(corrections_logged(metadata), 1);
    EXPECT_EQ(corrections_logged(metadata), 0);
    const Tokenizer tokenizer = Tokenizer::from_metadata(metadata);
    EXPECT_EQ(tokenizer.encode_prompt("<|user|>\nhot<|end|>\n<|user|>\n", {}),
              (Tokens{user, tokenizer.encode("hot").at(0), user + 1, user}));
    EXPECT_GT(tokenizer.encode_prompt("<s>\n", {}).size(), 1U);
  }
}

TEST(Corrections, Gemma4AlwaysHasItsBos) {
  Metadata metadata = with_model("gemma4");
  const Token bos = append_tokens(metadata, {"<start>"}, TokenType::kControl);
  metadata.set(key::kBos, MetaValue::u32(bos));
  metadata.set(key::kAddBos, MetaValue::boolean(false));
  EXPECT_EQ(corrections_logged(metadata), 1);
  EXPECT_EQ(Tokenizer::from_metadata(metadata).encode("", {.add_bos = true}), Tokens{bos});
}

TEST(Tokenizer, EndsAtTokensThatTheFileDoesNotNameAsEos) {
  Metadata metadata = sentence_piece();
  const Token first =
      append_tokens(metadata, {"<eos>", "<end_of_turn>", "<|file_sep|>", "<listed>", "<other>"},
                    TokenType::kAdded);
  metadata.set(key::kEos, MetaValue::u32(first + 1));
  metadata.set(key::kEosList, MetaValue::i32_array({first + 3}));
  metadata.set(key::kEot, MetaValue::u32(UINT32_MAX));
  const Tokenizer tokenizer = Tokenizer::from_metadata(metadata);
  for (Token token = first; token < first + 4; ++token) EXPECT_TRUE(tokenizer.is_end(token));
  EXPECT_FALSE(tokenizer.is_end(first + 4));
}

TEST(Tokenizer, SomeEndTokensDependOnTheRestOfTheVocabulary) {
  for (const auto& [marker, demoted] :
       {std::pair("<|return|>", "<|end|>"), std::pair("<|tool_response>", "</s>")}) {
    Metadata metadata = sentence_piece();
    append_tokens(metadata, {"<|end|>"}, TokenType::kControl);
    metadata.set(key::kEos, MetaValue::u32(1));
    const Token token = Tokenizer::from_metadata(metadata).find_special(demoted).value();
    EXPECT_TRUE(Tokenizer::from_metadata(metadata).is_end(token));
    append_tokens(metadata, {marker}, TokenType::kControl);
    EXPECT_FALSE(Tokenizer::from_metadata(metadata).is_end(token));
  }
}

TEST(Corrections, LeaveOtherFilesAlone) {
  Metadata other = bitnet_file("llama");
  EXPECT_EQ(corrections_logged(other), 0);
  EXPECT_EQ(other.find(key::kPre), nullptr);

  Metadata tuned = bitnet_file("bitnet-b1.58");
  tuned.set(key::kPre, MetaValue::string("llama-bpe"));
  tuned.set(key::kEos, MetaValue::u32(kEot));
  tuned.set(key::kChatTemplate, MetaValue::string("its own"));
  EXPECT_EQ(corrections_logged(tuned), 0);
  EXPECT_EQ(tuned.string(key::kChatTemplate), "its own");
}

// ---- Text stream

TEST(TextStream, HoldsPartialCharacters) {
  const std::string text = "Copy this: 🦔 𠮷 ñandú";
  const Tokenizer tokenizer = Tokenizer::from_metadata(byte_level());
  TextStream stream;
  const Strings chunks = chunks_of(stream, tokenizer, tokenizer.encode(text));
  for (const std::string& chunk : chunks) EXPECT_EQ(valid_prefix(chunk), chunk.size());
  EXPECT_EQ(Strings(chunks.begin() + 11, chunks.begin() + 15), (Strings{"", "", "", "🦔"}));
  EXPECT_EQ(joined(chunks), text);
}

TEST(TextStream, ReplacesBadAndUnfinishedBytes) {
  TextStream stream;
  EXPECT_EQ(stream.push("\xE3"), "");
  EXPECT_EQ(stream.push("x"), "\uFFFDx");
  EXPECT_EQ(stream.push("\xF0\x9F\xA6"), "");
  EXPECT_EQ(stream.finish(), "\uFFFD");
  // Table 3-8 of the Unicode standard; then an overlong form, a surrogate and a value past
  // U+10FFFF.
  EXPECT_EQ(valid_utf8("\x61\xF1\x80\x80\xE1\x80\xC2\x62\x80\x63\x80\xBF\x64"),
            "a\uFFFD\uFFFD\uFFFDb\uFFFDc\uFFFD\uFFFDd");
  EXPECT_EQ(valid_utf8("\xC0\xAF\xED\xA0\xF4\x90"), "\uFFFD\uFFFD\uFFFD\uFFFD\uFFFD\uFFFD");
}

TEST(TextStream, SendsNoPartOfAStopString) {
  TextStream stream({"never", "dar bi"});
  EXPECT_EQ(stream.push("maple"), "maple");
  EXPECT_EQ(stream.push(" cedar"), " ce");
  EXPECT_EQ(stream.push(" birch"), "");
  EXPECT_EQ(stream.stopped_by(), 1U);
  EXPECT_EQ(stream.push("more") + stream.finish(), "");
  EXPECT_TRUE(fails_with("stop string 2 is empty", [] { TextStream({"a", ""}); }));
  EXPECT_TRUE(fails_with("not UTF-8", [] { TextStream({"\xA9"}); }));
}

TEST(TextStream, AgreesWithASearchOfTheWholeTextHoweverItIsCut) {
  std::mt19937 random(5);
  const Strings units = {"a", "a", "b", "é", "è", "\xC3", "\xFF"};
  const auto some = [&](size_t count, size_t kinds) {
    std::string text;
    while (count-- > 0) text += units[random() % kinds];
    return text;
  };
  for (int round = 0; round < 3000; ++round) {
    const Strings stops = {some(2 + random() % 3, 5), some(2 + random() % 3, 5)};
    const std::string bytes = some(16, units.size());
    const std::string whole = valid_utf8(bytes);
    // The earliest stop string's end and start.
    std::pair<size_t, size_t> first = {whole.size() + 1, whole.size()};
    for (const std::string& stop : stops) {
      if (const size_t at = whole.find(stop); at != std::string::npos)
        first = std::min(first, {at + stop.size(), at});
    }
    TextStream stream(stops);
    std::string sent;
    for (size_t at = 0, size = 0; at < bytes.size(); at += size) {
      size = 1 + random() % 4;
      sent += stream.push(bytes.substr(at, size));
      ASSERT_EQ(valid_prefix(sent), sent.size());
    }
    ASSERT_EQ(sent + stream.finish(), whole.substr(0, first.second));
    ASSERT_EQ(stream.stopped(), first.first <= whole.size());
  }
}

}  // namespace
}  // namespace onebit
