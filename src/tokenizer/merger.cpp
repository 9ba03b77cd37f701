#include "tokenizer/merger.h"

#include <algorithm>
#include <bit>
#include <functional>
#include <unordered_set>

#include "base/fail.h"
#include "base/log.h"
#include "tokenizer/utf8.h"

namespace onebit {

Merger::Merger(const Metadata& metadata, const Vocabulary& vocabulary) : vocabulary_(vocabulary) {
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

void Merger::read_merges(const MetaValue::Strings& merges) {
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
    const bool left_spelled = append_unspelled(vocabulary_.spelling(), left, bytes);
    const size_t cut = bytes.size();
    if (left_spelled && append_unspelled(vocabulary_.spelling(), right, bytes)) {
      const std::string_view both = bytes;
      const Merge merge{vocabulary_.find(both.substr(0, cut)), vocabulary_.find(both.substr(cut)),
                        rank, vocabulary_.find(both)};
      if (merge.left != kNoToken && merge.right != kNoToken && merge.joined != kNoToken) {
        merges_[slot_of(merge.left, merge.right)] = merge;
        continue;
      }
    }
    // A merge is left out if it would let plain text reach a control token.
    if (!specials.contains(left) && !specials.contains(right) &&
        !specials.contains(std::string(left).append(right))) {
      fail(ErrorCode::kBadInput, "merge {}, '{}', needs a token that the vocabulary lacks", rank,
           printable(line));
    }
  }
}

void Merger::read_scores(const Metadata& metadata) {
  ranks_.reserve(vocabulary_.size());
  for (const double score : vocabulary_.read_scores(metadata)) {
    // Integers that fall as the floats rise; adding zero removes the sign of -0.
    const auto bits = std::bit_cast<uint32_t>(static_cast<float>(score) + 0.0F);
    ranks_.push_back(bits >> 31 != 0 ? bits : 0x7FFFFFFF - bits);
  }
}

size_t Merger::slot_of(Token left, Token right) const {
  const size_t mask = merges_.size() - 1;
  const uint64_t pair = static_cast<uint64_t>(left) << 32 | static_cast<uint32_t>(right);
  size_t slot = static_cast<size_t>((pair ^ pair >> 29) * 0x9E3779B97F4A7C15U >> 32) & mask;
  while (merges_[slot].rank != kNone &&
         (merges_[slot].left != left || merges_[slot].right != right)) {
    slot = (slot + 1) & mask;
  }
  return slot;
}

// One symbol for each byte, or for SentencePiece each character, and a last one that marks the end.
void Merger::start(std::string_view word, Work& work) const {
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
    } else {
      ++work.dropped;
    }
  }
  add(kNoToken, word.size());
}

void Merger::rank_pair(std::string_view word, uint32_t index, Work& work) const {
  Symbol& left = work.symbols[index];
  left.rank = kNone;
  if (left.next + 1 == work.symbols.size()) return;
  const Symbol& right = work.symbols[left.next];
  if (ranks_.empty()) {
    const Merge& merge = merges_[slot_of(left.token, right.token)];
    left.rank = merge.rank;
    left.joined = merge.joined;
  } else {
    left.joined =
        vocabulary_.find(word.substr(left.begin, work.symbols[right.next].begin - left.begin));
    if (left.joined != kNoToken) left.rank = ranks_[left.joined];
  }
  if (left.rank == kNone) return;
  work.heap.push_back(uint64_t{left.rank} << 32 | index);
  std::push_heap(work.heap.begin(), work.heap.end(), std::greater());
}

void Merger::encode(std::string_view word, Work& work) const {
  start(word, work);
  std::vector<Symbol>& symbols = work.symbols;
  const auto end = static_cast<uint32_t>(symbols.size() - 1);
  for (uint32_t index = 0; index < end; ++index) rank_pair(word, index, work);
  while (!work.heap.empty()) {
    std::pop_heap(work.heap.begin(), work.heap.end(), std::greater());
    const uint64_t entry = work.heap.back();
    work.heap.pop_back();
    const auto index = static_cast<uint32_t>(entry);
    Symbol& left = symbols[index];
    if (left.rank != entry >> 32) continue;  // the pair has changed since it was ranked
    Symbol& right = symbols[left.next];
    right.rank = kNone;
    left.token = left.joined;
    left.next = right.next;
    symbols[left.next].previous = index;
    rank_pair(word, index, work);
    if (index > 0) rank_pair(word, left.previous, work);
  }
  for (uint32_t index = 0; index != end; index = symbols[index].next) {
    const Symbol& symbol = symbols[index];
    if (symbol.token != kNoToken) {
      work.tokens.push_back(symbol.token);
    } else {
      emit_unknown(word.substr(symbol.begin, symbols[symbol.next].begin - symbol.begin), work);
    }
  }
}

void Merger::emit_unknown(std::string_view character, Work& work) const {
  if (std::none_of(character.begin(), character.end(),
                   [&](char c) { return vocabulary_.byte_token(c) == kNoToken; })) {
    for (const char byte : character) work.tokens.push_back(vocabulary_.byte_token(byte));
  } else if (!unknown_) {
    work.dropped += character.size();
  } else if (work.tokens.empty() || work.tokens.back() != *unknown_) {
    work.tokens.push_back(*unknown_);  // one for a whole run, as in SentencePiece
  }
}

}  // namespace onebit
