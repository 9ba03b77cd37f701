#include "tokenizer/tokenizer.h"

#include <algorithm>
#include <map>

#include "base/fail.h"
#include "base/log.h"
#include "tokenizer/added_tokens.h"
#include "tokenizer/bpe.h"
#include "tokenizer/normalizer.h"
#include "tokenizer/pre_tokenizer.h"
#include "tokenizer/unigram.h"
#include "tokenizer/utf8.h"
#include "tokenizer/word_piece.h"

namespace onebit {
namespace {

namespace key = tokenizer_key;

constexpr size_t kMaxTextBytes = size_t{1} << 30;

// When SentencePiece prepends a space (its "dummy prefix") to a fragment of text.
enum class SpacePrefix {
  kNever,
  kAlways,          // at the start and after each special token
  kWhereMissing,    // as kAlways, unless the text begins with a space: Metaspace's "always"
  kFirstIfMissing,  // only at the start, and not before a space: Metaspace's "first"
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
  if (row->second == Kind::kByteLevel &&
      metadata.string(key::kPrependScheme).value_or("never") != "never") {
    fail(ErrorCode::kUnsupported, "{} is not supported with the tokenizer model 'gpt2'",
         key::kPrependScheme);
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

SpacePrefix read_space_prefix(const Metadata& metadata, bool by_default) {
  const std::optional<std::string> scheme = metadata.string(key::kPrependScheme);
  if (!metadata.boolean(key::kAddSpacePrefix).value_or(by_default) || scheme == "never")
    return SpacePrefix::kNever;
  if (!scheme) return SpacePrefix::kAlways;
  if (scheme == "always") return SpacePrefix::kWhereMissing;
  if (scheme == "first") return SpacePrefix::kFirstIfMissing;
  fail(ErrorCode::kUnsupported, "{} is '{}', not always, first or never", key::kPrependScheme,
       printable(*scheme));
}

// Whether `token` (BOS or EOS) is added to each text: the value of the boolean `key`, or
// `by_default` if the file lacks that key.
bool read_adds(const Metadata& metadata, std::string_view key, std::optional<Token> token,
               bool by_default) {
  const std::optional<bool> asked = metadata.boolean(key);
  if (asked.value_or(false) && !token)
    fail(ErrorCode::kBadInput, "{} is true, but the model names no such token", key);
  return token && asked.value_or(by_default);
}

// Whether any token has a space after a non-space character, and so spans two words.
bool has_tokens_across_words(const Vocabulary& vocabulary) {
  for (Token token = 0; token < vocabulary.size(); ++token) {
    const std::string_view piece = vocabulary.piece(token);
    if (piece.find(' ', piece.find_first_not_of(' ')) != std::string_view::npos) return true;
  }
  return false;
}

// `text` with its whitespace trimmed at both ends, and each inner run replaced by one space.
std::string without_extra_spaces(std::string_view text) {
  std::string out;
  bool after_space = false;
  for (Utf8Char next; !text.empty(); text.remove_prefix(next.size)) {
    next = first_char(text);
    const bool space = is_white_space(next.code);
    if (!space && after_space && !out.empty() && !text.starts_with(kSpaceMark)) out += ' ';
    if (!space) out += text.substr(0, next.size);
    after_space = space;
  }
  return out;
}

// A run of text, not yet normalized, between the added tokens that are matched before
// normalization.
struct Fragment {
  std::string_view text;
  size_t offset;  // of its first byte in the whole text
  // The ranges of the whole text that came from chat messages, where control tokens are not
  // matched. Sorted and disjoint.
  std::span<const TextRange> plain;
};

// Maps `fragment.plain`, the byte ranges that came from chat messages, to offsets in `normalized`,
// the fragment's normalized text. If normalization joins characters across the border of a range,
// the whole fragment counts as message text.
std::vector<TextRange> normalized_ranges(const Fragment& fragment, std::string_view normalized,
                                         const Normalizer& normalizer) {
  const size_t fragment_end = fragment.offset + fragment.text.size();
  auto range = std::ranges::upper_bound(fragment.plain, fragment.offset, {}, &TextRange::end);
  if (range == fragment.plain.end() || range->begin >= fragment_end) return {};
  if (range->begin <= fragment.offset && range->end >= fragment_end)
    return {{0, normalized.size()}};

  std::string joined;
  size_t done = 0;
  // Normalizes the text up to `position` (an offset in the whole text), and returns the matching
  // offset in the normalized fragment.
  const auto advance_to = [&](size_t position) {
    const size_t end = std::clamp(position, fragment.offset, fragment_end) - fragment.offset;
    joined += normalizer.apply(fragment.text.substr(done, end - done), done == 0);
    done = end;
    return joined.size();
  };
  std::vector<TextRange> ranges;
  for (; range != fragment.plain.end() && range->begin < fragment_end; ++range) {
    const size_t begin = advance_to(range->begin);
    ranges.push_back({begin, advance_to(range->end)});
  }
  advance_to(fragment_end);
  if (joined != normalized) return {{0, normalized.size()}};
  return ranges;
}

}  // namespace

// Encoding has the stages of Hugging Face's tokenizers: match added tokens, normalize what is left,
// match the added tokens marked `normalized`, split into words, and run the model on each word.
struct Tokenizer::State {
  State(const Metadata& metadata, Kind kind, const PreTokenizer* pre);

  std::optional<Token> find_special(std::string_view text) const;
  Token read_unknown(const Metadata& metadata) const;
  void set_up_word_piece(const Metadata& metadata);
  void set_up_sentence_piece(const Metadata& metadata, Kind kind);
  void set_up_matchers(std::vector<AddedToken> added);
  void read_ends(const Metadata& metadata);

  void encode_within_limit(const Fragment& fragment, size_t max_tokens, Bpe::Workspace& work) const;
  void encode_fragment(const Fragment& fragment, Bpe::Workspace& work) const;
  void encode_words(std::string_view text, bool at_start, Bpe::Workspace& work) const;
  void encode_sentence_piece(std::string_view text, bool at_start, Bpe::Workspace& work) const;
  bool needs_space_prefix(std::string_view text, bool at_start) const;

  Vocabulary vocabulary;
  std::map<std::string, Token, std::less<>> special_by_text;
  AddedTokenMatcher raw_matcher;
  AddedTokenMatcher normalized_matcher;
  // Added tokens whose piece begins with a space, so that they decode like ordinary words. Sorted.
  std::vector<Token> spaced_words;
  Normalizer normalizer;
  std::optional<Bpe> bpe;  // exactly one of bpe, unigram and word_piece is set
  std::optional<Unigram> unigram;
  std::optional<WordPiece> word_piece;
  std::optional<Splitter> splitter;  // for byte-level BPE only
  SpacePrefix space_prefix = SpacePrefix::kNever;
  bool has_multiword_tokens = false;  // whether any token has a space after a non-space
  bool splits_at_spaces = false;      // each space begins a new word, even within a run
  bool removes_extra_spaces = false;
  bool ignore_merges = false;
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
      bos(vocabulary.read_id(metadata, key::kBos)),
      eos(vocabulary.read_id(metadata, key::kEos)) {
  std::vector<AddedToken> added = read_added_tokens(metadata, vocabulary);
  for (const AddedToken& entry : added) {
    if (vocabulary.is_special(entry.token)) special_by_text[entry.text] = entry.token;
  }
  if (kind == Kind::kWordPiece) {
    set_up_word_piece(metadata);
  } else {
    if (pre != nullptr) {
      bpe.emplace(metadata, vocabulary);
      splitter.emplace(pre->steps);
      ignore_merges = metadata.boolean(key::kIgnoreMerges).value_or(pre->ignore_merges);
    } else {
      set_up_sentence_piece(metadata, kind);
    }
    add_bos = read_adds(metadata, key::kAddBos, bos, pre == nullptr || pre->add_bos);
    add_eos = read_adds(metadata, key::kAddEos, eos, kind == Kind::kUnigram);
    pair_separators = metadata.boolean(key::kAddSeparator).value_or(true) ? 2 : 1;
  }
  normalizer.nfc = metadata.boolean(key::kNfc).value_or(pre != nullptr && pre->nfc);
  set_up_matchers(std::move(added));
  read_ends(metadata);
  // Suppressed ids outside the vocabulary are dropped, since they can never be sampled.
  if (const MetaValue::Integers* ids = metadata.integers(key::kSuppressed)) {
    for (const int64_t id : *ids) {
      if (id >= 0 && id < vocabulary.size()) suppressed.push_back(static_cast<Token>(id));
    }
  }
  std::ranges::sort(suppressed);
}

std::optional<Token> Tokenizer::State::find_special(std::string_view text) const {
  const auto found = special_by_text.find(text);
  return found == special_by_text.end() ? std::nullopt : std::optional(found->second);
}

Token Tokenizer::State::read_unknown(const Metadata& metadata) const {
  for (const auto token : {vocabulary.read_id(metadata, key::kUnknown), find_special("[UNK]"),
                           find_special("<unk>")}) {
    if (token) return *token;
  }
  fail(ErrorCode::kBadInput, "the vocabulary has no token for unknown words: {} is absent",
       key::kUnknown);
}

// Files name [CLS] and [SEP] under their own keys, as BOS and EOS, or not at all. Whichever of them
// is found is added to each text, whatever add_bos_token and add_eos_token say.
void Tokenizer::State::set_up_word_piece(const Metadata& metadata) {
  word_piece.emplace(vocabulary, read_unknown(metadata));
  const bool lowercase = metadata.boolean(key::kLowercase).value_or(true);
  normalizer.bert = {lowercase, metadata.boolean(key::kStripAccents).value_or(lowercase)};
  if (const auto token = vocabulary.read_id(metadata, key::kClass)) bos = token;
  if (const auto token = vocabulary.read_id(metadata, key::kSeparator)) eos = token;
  if (!bos) bos = find_special("[CLS]");
  if (!eos) eos = find_special("[SEP]");
  add_bos = bos.has_value();
  add_eos = eos.has_value();
  space_prefix = SpacePrefix::kAlways;
}

void Tokenizer::State::set_up_sentence_piece(const Metadata& metadata, Kind kind) {
  const bool has_metaspace = metadata.find(key::kPrependScheme) != nullptr;
  space_prefix = read_space_prefix(metadata, kind != Kind::kGemma4 || has_metaspace);
  if (kind == Kind::kUnigram) {
    unigram.emplace(metadata, vocabulary, read_unknown(metadata));
    const MetaValue::Integers* rules = metadata.integers(key::kCharacterMap);
    if (rules != nullptr && !rules->empty()) normalizer.character_map.emplace(*rules);
    normalizer.trims_start = metadata.boolean(key::kTrimStart).value_or(false);
    normalizer.trims_end = metadata.boolean(key::kTrimEnd).value_or(false);
    if (metadata.boolean(key::kRemoveExtraSpaces).value_or(false)) {
      normalizer.collapses_spaces = metadata.boolean(key::kKeepLastSpace).value_or(false);
      removes_extra_spaces = !normalizer.collapses_spaces;
    }
  } else {
    bpe.emplace(metadata, vocabulary);
    // With a Metaspace pre-tokenizer, spaces are handled after added tokens are matched. Without
    // one, the normalizer replaces them with U+2581 before that.
    normalizer.marks_spaces = !has_metaspace;
    normalizer.prepends_space = space_prefix == SpacePrefix::kAlways;
  }
  splits_at_spaces = metadata.boolean(key::kSplitAtSpaces).value_or(false);
  has_multiword_tokens = has_tokens_across_words(vocabulary);
  if (!bos) bos = find_special("<s>");
  if (!eos) eos = find_special("</s>");
}

void Tokenizer::State::set_up_matchers(std::vector<AddedToken> added) {
  std::vector<AddedToken> raw;
  std::vector<AddedToken> normalized;
  for (AddedToken& entry : added) {
    if (vocabulary.piece(entry.token) == " " + entry.text) spaced_words.push_back(entry.token);
    if (entry.normalized) entry.text = normalizer.apply(entry.text);
    (entry.normalized ? normalized : raw).push_back(std::move(entry));
  }
  raw_matcher = AddedTokenMatcher(std::move(raw));
  normalized_matcher = AddedTokenMatcher(std::move(normalized));
}

void Tokenizer::State::read_ends(const Metadata& metadata) {
  ends = vocabulary.well_known_ends();
  if (eos) ends.push_back(*eos);
  for (const char* name :
       {key::kEot, key::kEom, key::kFimPadding, key::kFimRepository, key::kFimSeparator}) {
    if (const std::optional<Token> id = vocabulary.read_id(metadata, name)) ends.push_back(*id);
  }
  for (const char* name : {key::kEnds, key::kEosList}) {
    for (const Token token : vocabulary.read_ids(metadata, name)) ends.push_back(token);
  }
  std::ranges::sort(ends);
  ends.erase(std::unique(ends.begin(), ends.end()), ends.end());
}

// Encodes growing prefixes of the fragment, until one is the whole fragment or gives well over
// `max_tokens` tokens. Truncating a text changes only its last few tokens (those of the word or
// added token that is cut). The margin is far larger than that, so the tokens up to the limit are
// the same as for the whole text.
void Tokenizer::State::encode_within_limit(const Fragment& fragment, size_t max_tokens,
                                           Bpe::Workspace& work) const {
  constexpr size_t kMarginTokens = 256;
  constexpr double kFirstBytesPerToken = 6;
  constexpr double kMinGrowth = 1.5;
  const size_t tokens_before = work.tokens.size();
  const size_t dropped_before = work.dropped;
  const double wanted = static_cast<double>(max_tokens - tokens_before) + kMarginTokens +
                        static_cast<double>(normalized_matcher.longest_text());
  for (double bytes = wanted * kFirstBytesPerToken;
       bytes < static_cast<double>(fragment.text.size());) {
    const std::string_view prefix = truncate_utf8(fragment.text, static_cast<size_t>(bytes));
    encode_fragment({prefix, fragment.offset, fragment.plain}, work);
    const auto count = static_cast<double>(work.tokens.size() - tokens_before);
    if (count > wanted) return;
    work.tokens.resize(tokens_before);
    work.dropped = dropped_before;
    bytes *= std::max(kMinGrowth, 1.1 * wanted / (count + 1));
  }
  encode_fragment(fragment, work);
}

void Tokenizer::State::encode_fragment(const Fragment& fragment, Bpe::Workspace& work) const {
  const std::string normalized = normalizer.apply(fragment.text);
  if (normalized_matcher.empty()) return encode_words(normalized, fragment.offset == 0, work);
  const std::vector<TextRange> plain = normalized_ranges(fragment, normalized, normalizer);
  normalized_matcher.partition(normalized, plain, [&](std::string_view text, Token token) {
    encode_words(text, fragment.offset == 0 && text.data() == normalized.data(), work);
    if (token != kNoToken) work.tokens.push_back(token);
    return true;
  });
}

// Pre-tokenizes `text` and runs the model on each word. `text` is already normalized and has no
// added tokens; `at_start` says that it begins the whole text.
void Tokenizer::State::encode_words(std::string_view text, bool at_start,
                                    Bpe::Workspace& work) const {
  if (word_piece) return word_piece->encode(text, work.tokens);
  if (removes_extra_spaces)
    return encode_sentence_piece(without_extra_spaces(text), at_start, work);
  if (!splitter) return encode_sentence_piece(text, at_start, work);
  splitter->split(text, [&](std::string_view word) {
    const Token whole = ignore_merges ? vocabulary.find(word) : kNoToken;
    if (whole != kNoToken) {
      work.tokens.push_back(whole);
    } else {
      bpe->encode(word, work);
    }
  });
}

// Whether SentencePiece prepends a space to `text`. `at_start` says that it begins the whole text.
bool Tokenizer::State::needs_space_prefix(std::string_view text, bool at_start) const {
  if (space_prefix == SpacePrefix::kNever || space_prefix == SpacePrefix::kAlways) {
    return space_prefix == SpacePrefix::kAlways;
  }
  const bool missing = !text.starts_with(' ') && !text.starts_with(kSpaceMark);
  return missing && (at_start || space_prefix == SpacePrefix::kWhereMissing);
}

void Tokenizer::State::encode_sentence_piece(std::string_view text, bool at_start,
                                             Bpe::Workspace& work) const {
  if (text.empty()) return;
  std::string word = !normalizer.prepends_space && needs_space_prefix(text, at_start) ? " " : "";
  const auto flush = [&] {
    unigram ? unigram->encode(word, work.tokens) : bpe->encode(word, work);
    word.clear();
  };
  while (!text.empty()) {
    const bool mark = text.starts_with(kSpaceMark);
    const char byte = mark ? ' ' : text[0];
    text.remove_prefix(mark ? kSpaceMark.size() : 1);
    // Splitting at a space that no token can span gives the same tokens, and keeps words short.
    if (byte == ' ' && !word.empty() &&
        (splits_at_spaces || (!has_multiword_tokens && word.back() != ' '))) {
      flush();
    }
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
  if (options.add_bos && state_->add_eos && tokens.size() <= options.max_tokens) {
    tokens.push_back(*state_->eos);
  }
  return tokens;
}

std::vector<Token> Tokenizer::encode_prompt(std::string_view text,
                                            std::span<const TextRange> message_ranges, bool add_bos,
                                            size_t max_tokens) const {
  if (text.size() > kMaxTextBytes) {
    fail(ErrorCode::kBadInput, "the text has {} bytes; the limit is {}", text.size(),
         kMaxTextBytes);
  }
  const std::vector<TextRange> plain = merged_ranges(message_ranges, text.size());
  Bpe::Workspace work;
  state_->raw_matcher.partition(text, plain, [&](std::string_view fragment, Token token) {
    const auto offset = static_cast<size_t>(fragment.data() - text.data());
    if (!fragment.empty()) state_->encode_within_limit({fragment, offset, plain}, max_tokens, work);
    if (token != kNoToken) work.tokens.push_back(token);
    return work.tokens.size() <= max_tokens;
  });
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
  std::string fragment;
  bool at_start = true;
  // Appends the pending fragment to the output, without the space that encoding prepended.
  const auto flush = [&] {
    const bool added = fragment.starts_with(' ') &&
                       state_->needs_space_prefix(std::string_view(fragment).substr(1), at_start);
    text.append(fragment, added ? 1 : 0);
    fragment.clear();
  };
  for (size_t i = 0; i < tokens.size(); ++i) {
    const std::string_view bytes = piece(tokens[i]);
    if (!state_->vocabulary.is_special(tokens[i]) ||
        std::ranges::binary_search(state_->spaced_words, tokens[i])) {
      fragment += bytes;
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
  return state_->find_special(text);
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
