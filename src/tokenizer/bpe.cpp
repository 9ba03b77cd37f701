#include "tokenizer/bpe.h"

#include <algorithm>
#include <bit>
#include <functional>
#include <unordered_set>

#include "base/fail.h"
#include "base/log.h"
#include "tokenizer/utf8.h"

namespace onebit {
namespace {

// A word longer than kWindowBytes is merged in windows that overlap by about kOverlapBytes.
constexpr size_t kWindowBytes = size_t{1} << 15;
constexpr size_t kOverlapBytes = size_t{1} << 12;

}  // namespace

Bpe::Bpe(const Metadata& metadata, const Vocabulary& vocabulary) : vocabulary_(vocabulary) {
  const MetaValue::Strings* merges = metadata.strings(tokenizer_key::kMerges);
  if (vocabulary.spelling() == Spelling::kByteLevel) {
    if (merges == nullptr)
      fail(ErrorCode::kBadInput, "the BPE vocabulary has no {}", tokenizer_key::kMerges);
    read_merges(*merges);
    return;
  }
  unknown_ = vocabulary.read_id(metadata, tokenizer_key::kUnknown);
  if (!unknown_ && vocabulary.type(0) == TokenType::kUnknown) unknown_ = 0;
  if (merges != nullptr && !merges->empty()) {
    read_merges(*merges);
  } else {
    read_scores(metadata);
  }
}

void Bpe::read_merges(const MetaValue::Strings& merges) {
  std::unordered_set<std::string_view> specials;
  for (Token token = 0; token < vocabulary_.size(); ++token) {
    if (vocabulary_.is_special(token)) specials.insert(vocabulary_.piece(token));
  }
  merges_.resize(std::bit_ceil(merges.size() * 3 / 2 + 1));
  std::string bytes;
  for (uint32_t rank = 0; rank < merges.size(); ++rank) {
    const std::string_view line = merges[rank];
    const size_t space = line.find(' ');
    if (space == 0 || space == std::string_view::npos || space + 1 == line.size()) {
      fail(ErrorCode::kBadInput, "merge {} is '{}', not two tokens and a space", rank,
           printable(line));
    }
    const std::string_view left = line.substr(0, space);
    const std::string_view right = line.substr(space + 1);
    bytes.clear();
    const bool left_spelled = append_token_bytes(vocabulary_.spelling(), left, bytes);
    const size_t cut = bytes.size();
    if (left_spelled && append_token_bytes(vocabulary_.spelling(), right, bytes)) {
      const std::string_view both = bytes;
      const Merge rule{vocabulary_.find(both.substr(0, cut)), vocabulary_.find(both.substr(cut)),
                       rank, vocabulary_.find(both)};
      if (rule.left != kNoToken && rule.right != kNoToken && rule.joined != kNoToken) {
        merges_[slot_of(rule.left, rule.right)] = rule;
        continue;
      }
    }
    // Merges that involve a control token are skipped, so that ordinary text never merges into one.
    // Any other merge with a missing token means that the file is damaged.
    if (!specials.contains(left) && !specials.contains(right) &&
        !specials.contains(std::string(left).append(right))) {
      fail(ErrorCode::kBadInput, "merge {}, '{}', needs a token that the vocabulary lacks", rank,
           printable(line));
    }
  }
}

void Bpe::read_scores(const Metadata& metadata) {
  ranks_.reserve(vocabulary_.size());
  for (const double score : vocabulary_.read_scores(metadata)) {
    // Maps each score to an integer that falls as the score rises. Adding zero turns -0 into 0.
    const auto bits = std::bit_cast<uint32_t>(static_cast<float>(score) + 0.0F);
    ranks_.push_back(bits >> 31 != 0 ? bits : 0x7FFFFFFF - bits);
  }
}

// The slot of merges_ that holds this pair, or the empty slot where it would go (linear probing).
size_t Bpe::slot_of(Token left, Token right) const {
  const size_t mask = merges_.size() - 1;
  const uint64_t pair = static_cast<uint64_t>(left) << 32 | static_cast<uint32_t>(right);
  size_t slot = static_cast<size_t>((pair ^ pair >> 29) * 0x9E3779B97F4A7C15U >> 32) & mask;
  while (merges_[slot].rank != kNone &&
         (merges_[slot].left != left || merges_[slot].right != right)) {
    slot = (slot + 1) & mask;
  }
  return slot;
}

// Fills work.symbols with one symbol for each byte that has a token (for SentencePiece, each
// character), followed by a sentinel that marks the end of the word.
void Bpe::init_symbols(std::string_view word, Workspace& work) const {
  work.symbols.clear();
  const auto add = [&](Token token, size_t begin) {
    const auto index = static_cast<uint32_t>(work.symbols.size());
    work.symbols.push_back(
        {token, static_cast<uint32_t>(begin), index - 1, index + 1, kNone, kNoToken});
  };
  for (size_t at = 0, size = 1; at < word.size(); at += size) {
    if (vocabulary_.spelling() == Spelling::kSentencePiece) {
      size = first_char(word.substr(at)).size;
      add(vocabulary_.find(word.substr(at, size)), at);
    } else if (const Token token = vocabulary_.byte_token(word[at]); token != kNoToken) {
      add(token, at);
    }
  }
  add(kNoToken, word.size());
}

// Looks up the merge of symbol `index` with its successor and, if there is one, pushes it on the
// heap.
void Bpe::rank_pair(std::string_view word, uint32_t index, Workspace& work) const {
  Symbol& left = work.symbols[index];
  left.rank = kNone;
  if (left.next + 1 == work.symbols.size()) return;
  const Symbol& right = work.symbols[left.next];
  if (ranks_.empty()) {
    const Merge& rule = merges_[slot_of(left.token, right.token)];
    left.rank = rule.rank;
    left.joined = rule.joined;
  } else {
    left.joined =
        vocabulary_.find(word.substr(left.begin, work.symbols[right.next].begin - left.begin));
    if (left.joined != kNoToken) left.rank = ranks_[left.joined];
  }
  if (left.rank == kNone) return;
  work.heap.push_back(uint64_t{left.rank} << 32 | index);
  std::push_heap(work.heap.begin(), work.heap.end(), std::greater());
}

// Applies every possible merge to `word`, and leaves the result in work.symbols.
void Bpe::merge(std::string_view word, Workspace& work) const {
  init_symbols(word, work);
  std::vector<Symbol>& symbols = work.symbols;
  const auto end = static_cast<uint32_t>(symbols.size() - 1);
  for (uint32_t index = 0; index < end; ++index) rank_pair(word, index, work);
  while (!work.heap.empty()) {
    std::pop_heap(work.heap.begin(), work.heap.end(), std::greater());
    const uint64_t entry = work.heap.back();
    work.heap.pop_back();
    const auto index = static_cast<uint32_t>(entry);
    Symbol& left = symbols[index];
    if (left.rank != entry >> 32) continue;  // a stale entry: the pair has since changed
    Symbol& right = symbols[left.next];
    right.rank = kNone;
    left.token = left.joined;
    left.next = right.next;
    symbols[left.next].previous = index;
    rank_pair(word, index, work);
    if (index > 0) rank_pair(word, left.previous, work);
  }
}

// Appends the tokens of the merged symbols that begin before `end_byte`.
void Bpe::emit(std::string_view word, uint32_t end_byte, Workspace& work) const {
  const std::vector<Symbol>& symbols = work.symbols;
  for (uint32_t index = 0; symbols[index].begin < end_byte; index = symbols[index].next) {
    const Symbol& symbol = symbols[index];
    if (symbol.token != kNoToken) {
      work.tokens.push_back(symbol.token);
    } else {
      emit_unknown(word.substr(symbol.begin, symbols[symbol.next].begin - symbol.begin), work);
    }
  }
}

// Encodes a long word window by window, to bound memory. Each window starts at a token boundary (a
// seam) well inside the previous one. A token sequence is the word's BPE encoding exactly if each
// adjacent pair, encoded on its own, stays those two tokens. That holds inside a window, so only
// the seams are checked. Returns false if one fails; the caller then merges the whole word at once.
bool Bpe::encode_in_windows(std::string_view word, Workspace& work) const {
  const std::vector<Symbol>& symbols = work.symbols;
  const auto end_of = [&](uint32_t index) -> size_t { return symbols[symbols[index].next].begin; };
  size_t previous_token = 0;  // where the token before the seam begins
  for (size_t seam = 0;;) {
    const std::string_view window = word.substr(seam, kWindowBytes);
    const bool is_last = seam + window.size() == word.size();
    merge(window, work);
    if (symbols.size() == 1) return false;
    const size_t first_token_end = seam + end_of(0);
    uint32_t last_kept = 0;
    const size_t keep_limit = kWindowBytes - kOverlapBytes;
    while (!is_last && end_of(last_kept) < keep_limit) {
      last_kept = symbols[last_kept].next;
    }
    const size_t last_kept_begin = seam + symbols[last_kept].begin;
    const size_t kept_bytes = is_last ? window.size() : end_of(last_kept);
    if (!is_last && kept_bytes > kWindowBytes - kOverlapBytes / 2) return false;
    emit(window, static_cast<uint32_t>(kept_bytes), work);
    if (seam > 0) {
      merge(word.substr(previous_token, first_token_end - previous_token), work);
      if (previous_token + end_of(0) != seam) return false;
    }
    if (is_last) return true;
    previous_token = last_kept_begin;
    seam += kept_bytes;
  }
}

void Bpe::encode(std::string_view word, Workspace& work) const {
  if (vocabulary_.spelling() == Spelling::kByteLevel) {
    work.dropped += std::ranges::count_if(
        word, [&](char byte) { return vocabulary_.byte_token(byte) == kNoToken; });
  }
  if (word.size() > kWindowBytes) {
    const size_t tokens_before = work.tokens.size();
    const size_t dropped_before = work.dropped;
    if (encode_in_windows(word, work)) return;
    work.tokens.resize(tokens_before);
    work.dropped = dropped_before;
  }
  merge(word, work);
  emit(word, static_cast<uint32_t>(word.size()), work);
}

// Encodes a character that has no token: as byte-fallback tokens if the vocabulary has them, else
// as the unknown token, else not at all.
void Bpe::emit_unknown(std::string_view character, Workspace& work) const {
  if (std::none_of(character.begin(), character.end(),
                   [&](char c) { return vocabulary_.byte_token(c) == kNoToken; })) {
    for (const char byte : character) work.tokens.push_back(vocabulary_.byte_token(byte));
  } else if (!unknown_) {
    work.dropped += character.size();
  } else if (work.tokens.empty() || work.tokens.back() != *unknown_) {
    work.tokens.push_back(*unknown_);  // one per run of unknowns, as in SentencePiece
  }
}

}  // namespace onebit
