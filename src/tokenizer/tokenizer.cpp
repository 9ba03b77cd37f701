#include "tokenizer/tokenizer.h"

#include <algorithm>

#include "base/fail.h"
#include "base/log.h"
#include "tokenizer/merger.h"
#include "tokenizer/pre_tokenizer.h"
#include "tokenizer/special_tokens.h"
#include "tokenizer/unigram.h"
#include "tokenizer/utf8.h"
#include "tokenizer/word_piece.h"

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

enum class Kind { kByteLevel, kSentencePiece, kGemma4, kUnigram, kWordPiece };

Kind read_kind(const Metadata& metadata) {
  constexpr std::pair<std::string_view, Kind> kKinds[] = {{"gpt2", Kind::kByteLevel},
                                                          {"llama", Kind::kSentencePiece},
                                                          {"gemma4", Kind::kGemma4},
                                                          {"t5", Kind::kUnigram},
                                                          {"bert", Kind::kWordPiece}};
  const std::optional<std::string> model = metadata.string(key::kModel);
  if (!model) {
    fail(ErrorCode::kBadInput,
         "the model has no tokenizer ({} is absent); give one with --tokenizer", key::kModel);
  }
  const auto* row =
      std::ranges::find_if(kKinds, [&](const auto& each) { return each.first == *model; });
  if (row == std::end(kKinds)) {
    fail(ErrorCode::kUnsupported,
         "the tokenizer model '{}' is not supported; gpt2, llama, gemma4, t5 and bert are",
         printable(*model));
  }
  for (const auto& [option, only] : {std::pair(key::kRemoveExtraSpaces, Kind::kUnigram),
                                     std::pair(key::kLowercase, Kind::kWordPiece),
                                     std::pair(key::kStripAccents, Kind::kWordPiece)}) {
    if (row->second != only && metadata.boolean(option).value_or(false)) {
      fail(ErrorCode::kUnsupported, "{} is not supported with the tokenizer model '{}'", option,
           *model);
    }
  }
  return row->second;
}

const PreTokenizer& read_pre_tokenizer(const Metadata& metadata) {
  constexpr std::string_view kAdvice = "give the model's original tokenizer.json with --tokenizer";
  const std::optional<std::string> name = metadata.string(key::kPre);
  if (!name)
    fail(ErrorCode::kUnsupported, "the model names no pre-tokenizer ({} is absent); {}", key::kPre,
         kAdvice);
  const PreTokenizer* row = find_pre_tokenizer(*name);
  if (row == nullptr) {
    fail(ErrorCode::kUnsupported, "the pre-tokenizer '{}' ({}) is unknown; {}", printable(*name),
         key::kPre, kAdvice);
  }
  return *row;
}

SpacePrefix read_space_prefix(const Metadata& metadata, bool habit) {
  const std::optional<std::string> scheme = metadata.string(key::kPrependScheme);
  if (!metadata.boolean(key::kAddSpacePrefix).value_or(habit) || scheme == "never")
    return SpacePrefix::kNever;
  if (!scheme) return SpacePrefix::kAlways;
  if (scheme == "always") return SpacePrefix::kWhereMissing;
  if (scheme == "first") return SpacePrefix::kFirstIfMissing;
  fail(ErrorCode::kUnsupported, "{} is '{}', not always, first or never", key::kPrependScheme,
       printable(*scheme));
}

// Whether the key, or else the family's habit, asks for `token` to be added to each text.
bool read_adds(const Metadata& metadata, std::string_view key, std::optional<Token> token,
               bool habit) {
  const std::optional<bool> asked = metadata.boolean(key);
  if (asked.value_or(false) && !token)
    fail(ErrorCode::kBadInput, "{} is true, but the model names no such token", key);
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

// The words of `text`, with one space between them. With `keep_last`, only U+0020 separates, and
// one may end the text.
std::string without_extra_spaces(std::string_view text, bool keep_last) {
  std::string out;
  bool pending = false;
  for (Utf8Char next; !text.empty(); text.remove_prefix(next.size)) {
    next = first_char(text);
    const bool space = keep_last ? next.code == ' ' : is_white_space(next.code);
    if (!space && pending && !out.empty() && !text.starts_with(kSpaceMark)) out += ' ';
    if (!space) out += text.substr(0, next.size);
    pending = space;
  }
  if (pending && keep_last) out += ' ';
  return out;
}

}  // namespace

struct Tokenizer::State {
  State(const Metadata& metadata, Kind kind, const PreTokenizer* pre);

  Token read_unknown(const Metadata& metadata) const;
  void set_up_word_piece(const Metadata& metadata);
  void set_up_sentence_piece(const Metadata& metadata, Kind kind);
  void encode_stretch(std::string_view text, bool at_start, Merger::Work& work) const;
  void encode_sentence_piece(std::string_view text, bool at_start, Merger::Work& work) const;
  bool gets_space(std::string_view text, bool at_start) const;

  Vocabulary vocabulary;
  SpecialTokens specials;
  std::optional<Merger> merger;  // exactly one of these three
  std::optional<Unigram> unigram;
  std::optional<WordPiece> word_piece;
  std::optional<Splitter> splitter;  // byte-level BPE only
  std::optional<CharacterMap> character_map;
  SpacePrefix space_prefix = SpacePrefix::kNever;
  bool joins_words = false;
  bool splits_at_spaces = false;  // at every one, even within a run
  bool removes_extra_spaces = false;
  bool keeps_last_space = false;
  bool ignore_merges = false;
  bool nfc = false;
  std::optional<Token> bos;
  std::optional<Token> eos;
  bool add_bos = false;
  bool add_eos = false;
  int pair_separators = 1;
  std::vector<Token> ends;        // sorted
  std::vector<Token> suppressed;  // sorted
};

Tokenizer::State::State(const Metadata& metadata, Kind kind, const PreTokenizer* pre)
    : vocabulary(metadata,
                 kind == Kind::kByteLevel ? Spelling::kByteLevel : Spelling::kSentencePiece),
      specials(metadata, vocabulary),
      bos(vocabulary.read_id(metadata, key::kBos)),
      eos(vocabulary.read_id(metadata, key::kEos)),
      ends(vocabulary.well_known_ends()) {
  if (kind == Kind::kWordPiece) {
    set_up_word_piece(metadata);
  } else {
    if (pre != nullptr) {
      merger.emplace(metadata, vocabulary);
      splitter.emplace(pre->steps);
      ignore_merges = metadata.boolean(key::kIgnoreMerges).value_or(pre->ignore_merges);
    } else {
      set_up_sentence_piece(metadata, kind);
    }
    add_bos = read_adds(metadata, key::kAddBos, bos, pre == nullptr || pre->add_bos);
    add_eos = read_adds(metadata, key::kAddEos, eos, kind == Kind::kUnigram);
    pair_separators = metadata.boolean(key::kAddSeparator).value_or(true) ? 2 : 1;
  }
  nfc = metadata.boolean(key::kNfc).value_or(pre != nullptr && pre->nfc);

  for (const auto token :
       {eos, vocabulary.read_id(metadata, key::kEot), vocabulary.read_id(metadata, key::kEom)}) {
    if (token) ends.push_back(*token);
  }
  for (const Token token : vocabulary.read_ids(metadata, key::kEnds)) ends.push_back(token);
  std::sort(ends.begin(), ends.end());
  ends.erase(std::unique(ends.begin(), ends.end()), ends.end());
  if (const MetaValue::Integers* ids = metadata.integers(key::kSuppressed)) {
    for (const int64_t id : *ids) {
      if (id >= 0 && id < vocabulary.size()) suppressed.push_back(static_cast<Token>(id));
    }
  }
  std::sort(suppressed.begin(), suppressed.end());
}

Token Tokenizer::State::read_unknown(const Metadata& metadata) const {
  for (const auto token : {vocabulary.read_id(metadata, key::kUnknown), specials.find("[UNK]"),
                           specials.find("<unk>")}) {
    if (token) return *token;
  }
  fail(ErrorCode::kBadInput, "the vocabulary has no token for unknown words: {} is absent",
       key::kUnknown);
}

// Files name [CLS] and [SEP] under either of two keys, or not at all. Both are always added.
void Tokenizer::State::set_up_word_piece(const Metadata& metadata) {
  word_piece.emplace(metadata, vocabulary, read_unknown(metadata));
  if (const auto token = vocabulary.read_id(metadata, key::kClass)) bos = token;
  if (const auto token = vocabulary.read_id(metadata, key::kSeparator)) eos = token;
  if (!bos) bos = specials.find("[CLS]");
  if (!eos) eos = specials.find("[SEP]");
  add_bos = bos.has_value();
  add_eos = eos.has_value();
  space_prefix = SpacePrefix::kAlways;
}

void Tokenizer::State::set_up_sentence_piece(const Metadata& metadata, Kind kind) {
  if (kind == Kind::kUnigram) {
    unigram.emplace(metadata, vocabulary, read_unknown(metadata));
    const MetaValue::Integers* rules = metadata.integers(key::kCharacterMap);
    if (rules != nullptr && !rules->empty()) character_map.emplace(*rules);
    removes_extra_spaces = metadata.boolean(key::kRemoveExtraSpaces).value_or(false);
    keeps_last_space = metadata.boolean(key::kKeepLastSpace).value_or(false);
  } else {
    merger.emplace(metadata, vocabulary);
  }
  space_prefix = read_space_prefix(metadata, kind != Kind::kGemma4);
  splits_at_spaces = metadata.boolean(key::kSplitAtSpaces).value_or(false);
  joins_words = has_tokens_across_words(vocabulary);
  if (!bos) bos = specials.find("<s>");
  if (!eos) eos = specials.find("</s>");
}

// Text that holds no special token.
void Tokenizer::State::encode_stretch(std::string_view text, bool at_start,
                                      Merger::Work& work) const {
  std::string normalised;
  if (nfc) text = normalised = to_nfc(text);
  if (word_piece) return word_piece->encode(text, work.tokens);
  if (character_map) text = normalised = character_map->apply(text);
  if (removes_extra_spaces) text = normalised = without_extra_spaces(text, keeps_last_space);
  if (text.empty()) return;
  if (!splitter) return encode_sentence_piece(text, at_start, work);
  splitter->split(text, [&](std::string_view word) {
    const Token whole = ignore_merges ? vocabulary.find(word) : kNoToken;
    if (whole != kNoToken) {
      work.tokens.push_back(whole);
    } else {
      merger->encode(word, work);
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

void Tokenizer::State::encode_sentence_piece(std::string_view text, bool at_start,
                                             Merger::Work& work) const {
  std::string word = gets_space(text, at_start) ? " " : "";
  const auto flush = [&] {
    unigram ? unigram->encode(word, work.tokens) : merger->encode(word, work);
    word.clear();
  };
  while (!text.empty()) {
    const bool mark = text.starts_with(kSpaceMark);
    const char byte = mark ? ' ' : text[0];
    text.remove_prefix(mark ? kSpaceMark.size() : 1);
    // Where no token could cross, cutting changes nothing and keeps words short.
    if (byte == ' ' && !word.empty() && (splits_at_spaces || (!joins_words && word.back() != ' ')))
      flush();
    word += byte;
  }
  flush();
}

Tokenizer Tokenizer::from_metadata(const Metadata& metadata) {
  const Kind kind = read_kind(metadata);
  const PreTokenizer* pre = kind == Kind::kByteLevel ? &read_pre_tokenizer(metadata) : nullptr;
  return Tokenizer(std::make_shared<const State>(metadata, kind, pre));
}

std::vector<Token> Tokenizer::encode(std::string_view text, EncodeOptions options) const {
  const TextRange plain{0, options.parse_special ? 0 : text.size()};
  std::vector<Token> tokens = encode_prompt(text, {&plain, 1}, options.add_bos, options.max_tokens);
  if (options.add_bos && state_->add_eos && tokens.size() <= options.max_tokens)
    tokens.push_back(*state_->eos);
  return tokens;
}

std::vector<Token> Tokenizer::encode_prompt(std::string_view text,
                                            std::span<const TextRange> message_ranges, bool add_bos,
                                            size_t max_tokens) const {
  if (text.size() > kMaxTextBytes) {
    fail(ErrorCode::kBadInput, "the text has {} bytes; the limit is {}", text.size(),
         kMaxTextBytes);
  }
  Merger::Work work;
  state_->specials.partition(
      text, message_ranges,
      [&](std::string_view stretch) {
        state_->encode_stretch(stretch, stretch.data() == text.data(), work);
      },
      [&](Token token) { work.tokens.push_back(token); });
  if (work.dropped > 0) {
    log_warning(fmt::format(
        "the vocabulary has no token for {} of the text's bytes; they are left out", work.dropped));
  }
  if (add_bos && state_->add_bos && (work.tokens.empty() || work.tokens.front() != *state_->bos)) {
    work.tokens.insert(work.tokens.begin(), *state_->bos);
  }
  if (work.tokens.size() > max_tokens) work.tokens.resize(max_tokens + 1);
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
    const bool added = stretch.starts_with(' ') &&
                       state_->gets_space(std::string_view(stretch).substr(1), at_start);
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

std::optional<Token> Tokenizer::find_special(std::string_view text) const {
  return state_->specials.find(text);
}

bool Tokenizer::is_end(Token token) const {
  return std::binary_search(state_->ends.begin(), state_->ends.end(), token);
}

std::span<const Token> Tokenizer::end_tokens() const { return state_->ends; }

bool Tokenizer::is_control(Token token) const {
  return token >= 0 && token < size() && state_->vocabulary.is_special(token) &&
         state_->vocabulary.type(token) != TokenType::kAdded;
}

std::span<const Token> Tokenizer::suppressed_tokens() const { return state_->suppressed; }

std::optional<Token> Tokenizer::bos() const { return state_->bos; }

std::optional<Token> Tokenizer::eos() const { return state_->eos; }

bool Tokenizer::adds_bos() const { return state_->add_bos; }

int Tokenizer::pair_separators() const { return state_->pair_separators; }

}  // namespace onebit
