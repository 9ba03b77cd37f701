#include "text/tokenizer.h"

#include <algorithm>

#include "base/fail.h"
#include "base/log.h"
#include "text/merger.h"
#include "text/pre_tokenizer.h"
#include "text/special_tokens.h"
#include "text/utf8.h"

namespace onebit {
namespace {

namespace key = tokenizer_key;

constexpr size_t kMaxTextBytes = size_t{1} << 30;

// Where SentencePiece puts a space before text.
enum class SpacePrefix {
  kNever,
  kAlways,          // at the start and after each special token
  kWhereMissing,    // the same, unless a space is there: Metaspace's "always"
  kFirstIfMissing,  // Metaspace's "first"
};

Spelling read_spelling(const Metadata& metadata) {
  const std::optional<std::string> model = metadata.string(key::kModel);
  if (!model) {
    fail(ErrorCode::kBadInput, "the model has no tokenizer ({} is absent); give one with --tokenizer", key::kModel);
  }
  if (*model != "gpt2" && *model != "llama") {
    fail(ErrorCode::kUnsupported, "the tokenizer model '{}' is not supported; 'gpt2' and 'llama' are",
         printable(*model));
  }
  for (const char* option : {"tokenizer.ggml.remove_extra_whitespaces", "tokenizer.ggml.normalizer.lowercase",
                             "tokenizer.ggml.normalizer.strip_accents"}) {
    if (metadata.boolean(option).value_or(false)) fail(ErrorCode::kUnsupported, "{} is not supported", option);
  }
  return *model == "gpt2" ? Spelling::kByteLevel : Spelling::kSentencePiece;
}

const PreTokenizer& read_pre_tokenizer(const Metadata& metadata) {
  constexpr std::string_view kAdvice = "give the model's original tokenizer.json with --tokenizer";
  const std::optional<std::string> name = metadata.string(key::kPre);
  if (!name) fail(ErrorCode::kUnsupported, "the model names no pre-tokenizer ({} is absent); {}", key::kPre, kAdvice);
  const PreTokenizer* row = find_pre_tokenizer(*name);
  if (row == nullptr) {
    fail(ErrorCode::kUnsupported, "the pre-tokenizer '{}' ({}) is unknown; {}", printable(*name), key::kPre, kAdvice);
  }
  return *row;
}

SpacePrefix read_space_prefix(const Metadata& metadata) {
  const std::optional<std::string> scheme = metadata.string(key::kPrependScheme);
  if (!metadata.boolean(key::kAddSpacePrefix).value_or(true) || scheme == "never") return SpacePrefix::kNever;
  if (!scheme) return SpacePrefix::kAlways;
  if (scheme == "always") return SpacePrefix::kWhereMissing;
  if (scheme == "first") return SpacePrefix::kFirstIfMissing;
  fail(ErrorCode::kUnsupported, "{} is '{}', not always, first or never", key::kPrependScheme, printable(*scheme));
}

// Whether the key, or else the family's habit, asks for `token` to be added to each text.
bool read_adds(const Metadata& metadata, std::string_view key, std::optional<Token> token, bool habit) {
  const std::optional<bool> asked = metadata.boolean(key);
  if (asked.value_or(false) && !token) fail(ErrorCode::kBadInput, "{} is true, but the model names no such token", key);
  return token && asked.value_or(habit);
}

// Whether some token goes on past the end of a word, into a space.
bool has_tokens_across_words(const Vocabulary& vocabulary) {
  for (Token token = 0; token < vocabulary.size(); ++token) {
    const std::string_view piece = vocabulary.piece(token);
    if (piece.find(' ', piece.find_first_not_of(' ')) != std::string_view::npos) return true;
  }
  return false;
}

}  // namespace

struct Tokenizer::State {
  State(const Metadata& metadata, Spelling spelling, const PreTokenizer* pre);

  void encode_stretch(std::string_view text, bool at_start, Merger::Work& work) const;
  void encode_sentence_piece(std::string_view text, bool at_start, Merger::Work& work) const;
  bool gets_space(std::string_view text, bool at_start) const;

  Vocabulary vocabulary;
  Merger merger;
  SpecialTokens specials;
  std::optional<Splitter> splitter;  // byte-level BPE only
  SpacePrefix space_prefix = SpacePrefix::kNever;
  bool joins_words = false;
  bool ignore_merges = false;
  bool nfc = false;
  std::optional<Token> bos;
  std::optional<Token> eos;
  bool add_bos = false;
  bool add_eos = false;
  std::vector<Token> ends;  // sorted
};

Tokenizer::State::State(const Metadata& metadata, Spelling spelling, const PreTokenizer* pre)
    : vocabulary(metadata, spelling),
      merger(metadata, vocabulary),
      specials(metadata, vocabulary),
      bos(vocabulary.read_id(metadata, key::kBos)),
      eos(vocabulary.read_id(metadata, key::kEos)),
      ends(vocabulary.well_known_ends()) {
  if (pre != nullptr) {
    splitter.emplace(pre->steps);
    ignore_merges = metadata.boolean(key::kIgnoreMerges).value_or(pre->ignore_merges);
  } else {
    space_prefix = read_space_prefix(metadata);
    joins_words = has_tokens_across_words(vocabulary);
    if (!bos) bos = specials.find("<s>");
    if (!eos) eos = specials.find("</s>");
  }
  nfc = metadata.boolean(key::kNfc).value_or(pre != nullptr && pre->nfc);
  add_bos = read_adds(metadata, key::kAddBos, bos, pre == nullptr || pre->add_bos);
  add_eos = read_adds(metadata, key::kAddEos, eos, false);

  for (const auto token : {eos, vocabulary.read_id(metadata, key::kEot), vocabulary.read_id(metadata, key::kEom)}) {
    if (token) ends.push_back(*token);
  }
  for (const Token token : vocabulary.read_ids(metadata, key::kEnds)) ends.push_back(token);
  std::sort(ends.begin(), ends.end());
  ends.erase(std::unique(ends.begin(), ends.end()), ends.end());
}

// Text that holds no special token.
void Tokenizer::State::encode_stretch(std::string_view text, bool at_start, Merger::Work& work) const {
  std::string normalised;
  if (nfc) text = normalised = to_nfc(text);
  if (!splitter) return encode_sentence_piece(text, at_start, work);
  splitter->split(text, [&](std::string_view word) {
    const Token whole = ignore_merges ? vocabulary.find(word) : kNoToken;
    if (whole != kNoToken) {
      work.tokens.push_back(whole);
    } else {
      merger.encode(word, work);
    }
  });
}

bool Tokenizer::State::gets_space(std::string_view text, bool at_start) const {
  if (space_prefix == SpacePrefix::kNever || space_prefix == SpacePrefix::kAlways) {
    return space_prefix == SpacePrefix::kAlways;
  }
  const bool missing = !text.starts_with(' ') && !text.starts_with(kSpaceMark);
  return missing && (at_start || space_prefix == SpacePrefix::kWhereMissing);
}

void Tokenizer::State::encode_sentence_piece(std::string_view text, bool at_start, Merger::Work& work) const {
  std::string word = gets_space(text, at_start) ? " " : "";
  while (!text.empty()) {
    const bool mark = text.starts_with(kSpaceMark);
    const char byte = mark ? ' ' : text[0];
    text.remove_prefix(mark ? kSpaceMark.size() : 1);
    if (byte == ' ' && !joins_words && !word.empty() && word.back() != ' ') {  // no merge crosses here
      merger.encode(word, work);
      word.clear();
    }
    word += byte;
  }
  merger.encode(word, work);
}

Tokenizer Tokenizer::from_metadata(const Metadata& metadata) {
  const Spelling spelling = read_spelling(metadata);
  const PreTokenizer* pre = spelling == Spelling::kByteLevel ? &read_pre_tokenizer(metadata) : nullptr;
  return Tokenizer(std::make_shared<const State>(metadata, spelling, pre));
}

std::vector<Token> Tokenizer::encode(std::string_view text, EncodeOptions options) const {
  const TextRange plain{0, options.parse_special ? 0 : text.size()};
  std::vector<Token> tokens = encode_prompt(text, {&plain, 1}, options.add_bos);
  if (options.add_bos && state_->add_eos) tokens.push_back(*state_->eos);
  return tokens;
}

std::vector<Token> Tokenizer::encode_prompt(std::string_view text, std::span<const TextRange> message_ranges,
                                            bool add_bos) const {
  if (text.size() > kMaxTextBytes) {
    fail(ErrorCode::kBadInput, "the text has {} bytes; the limit is {}", text.size(), kMaxTextBytes);
  }
  Merger::Work work;
  state_->specials.partition(
      text, message_ranges,
      [&](std::string_view stretch) { state_->encode_stretch(stretch, stretch.data() == text.data(), work); },
      [&](Token token) { work.tokens.push_back(token); });
  if (work.dropped > 0) {
    log_warning(fmt::format("the vocabulary has no token for {} of the text's bytes; they are left out", work.dropped));
  }
  if (add_bos && state_->add_bos && (work.tokens.empty() || work.tokens.front() != *state_->bos)) {
    work.tokens.insert(work.tokens.begin(), *state_->bos);
  }
  return std::move(work.tokens);
}

std::string_view Tokenizer::piece(Token token) const {
  if (token < 0 || token >= size()) {
    fail(ErrorCode::kBadInput, "there is no token {}: ids run from 0 to {}", token, size() - 1);
  }
  return state_->vocabulary.piece(token);
}

std::string Tokenizer::decode(std::span<const Token> tokens, DecodeOptions options) const {
  std::string text;
  std::string stretch;
  bool at_start = true;
  const auto flush = [&] {
    const bool added = stretch.starts_with(' ') && state_->gets_space(std::string_view(stretch).substr(1), at_start);
    text.append(stretch, added ? 1 : 0);
    stretch.clear();
  };
  for (size_t i = 0; i < tokens.size(); ++i) {
    const std::string_view bytes = piece(tokens[i]);
    if (!state_->vocabulary.is_special(tokens[i])) {
      stretch += bytes;
      continue;
    }
    flush();
    at_start = i == 0 && tokens[i] == state_->bos;
    if (!options.skip_control || !is_control(tokens[i])) text += bytes;
  }
  flush();
  return text;
}

int32_t Tokenizer::size() const { return state_->vocabulary.size(); }

std::optional<Token> Tokenizer::find_special(std::string_view text) const { return state_->specials.find(text); }

bool Tokenizer::is_end(Token token) const {
  return std::binary_search(state_->ends.begin(), state_->ends.end(), token);
}

std::span<const Token> Tokenizer::end_tokens() const { return state_->ends; }

bool Tokenizer::is_control(Token token) const {
  return token >= 0 && token < size() && state_->vocabulary.is_special(token) &&
         state_->vocabulary.type(token) != TokenType::kAdded;
}

std::optional<Token> Tokenizer::bos() const { return state_->bos; }

std::optional<Token> Tokenizer::eos() const { return state_->eos; }

bool Tokenizer::adds_bos() const { return state_->add_bos; }

}  // namespace onebit
