#include "grammar/matcher.h"

#include <algorithm>

#include "base/fail.h"
#include "tokenizer/utf8.h"

namespace onebit::grammar {
namespace {

constexpr size_t kMaxPlainChars = 32;  // the longest token that the precomputed masks cover
constexpr size_t kKeptMasks = 256;
constexpr int kMixed = 1 << 16;

// The byte ranges that encode plain characters: all but controls, '"', '\' and '<'.
const std::vector<std::vector<Range>>& plain_sequences() {
  constexpr Range kAny{0x80, 0xBF};
  static const std::vector<std::vector<Range>> sequences = {
      {{0x20, 0x21}},
      {{0x23, 0x3B}},
      {{0x3D, 0x5B}},
      {{0x5D, 0x7F}},
      {{0xC2, 0xDF}, kAny},
      {{0xE0, 0xE0}, {0xA0, 0xBF}, kAny},
      {{0xE1, 0xEC}, kAny, kAny},
      {{0xED, 0xED}, {0x80, 0x9F}, kAny},
      {{0xEE, 0xEF}, kAny, kAny},
      {{0xF0, 0xF0}, {0x90, 0xBF}, kAny, kAny},
      {{0xF1, 0xF3}, kAny, kAny, kAny},
      {{0xF4, 0xF4}, {0x80, 0x8F}, kAny, kAny}};
  return sequences;
}

// The length of `piece` in characters, or more than kMaxPlainChars if it has a control character,
// '"', '\', '<' or invalid UTF-8.
size_t plain_length(std::string_view piece) {
  size_t length = 0;
  for (; !piece.empty(); ++length) {
    const Utf8Char next = first_char(piece);
    if (next.code < ' ' || next.code == '"' || next.code == '\\' || next.code == '<')
      return kMaxPlainChars + 1;
    piece.remove_prefix(next.size);
  }
  return length;
}

void set_bits(std::vector<uint64_t>& mask, Range tokens, bool value) {
  for (uint32_t word = tokens.first / 64; word <= tokens.last / 64; ++word) {
    uint64_t bits = ~uint64_t{0};
    if (word == tokens.first / 64) bits &= ~uint64_t{0} << tokens.first % 64;
    if (word == tokens.last / 64) bits &= ~uint64_t{0} >> (63 - tokens.last % 64);
    mask[word] = value ? mask[word] | bits : mask[word] & ~bits;
  }
}

void set_bit(std::vector<uint64_t>& mask, uint32_t token, bool value) {
  set_bits(mask, {token, token}, value);
}

}  // namespace

TokenIndex::TokenIndex(const Tokenizer& tokenizer)
    : tokenizer_(tokenizer), plain_up_to_(kMaxPlainChars + 1, Mask(tokenizer.size() / 64 + 1)) {
  std::vector<std::pair<std::string_view, Token>> pieces;
  for (Token token = 0; token < tokenizer.size(); ++token) {
    if (is_text(token)) pieces.emplace_back(tokenizer.piece(token), token);
  }
  std::sort(pieces.begin(), pieces.end());
  std::vector<std::pair<std::string_view, Token>> others;
  for (const auto& [piece, token] : pieces) {
    longest_ = std::max(longest_, piece.size());
    if (const size_t length = plain_length(piece); length <= kMaxPlainChars) {
      set_bit(plain_up_to_[length], token, true);
    } else {
      others.emplace_back(piece, token);
    }
  }
  for (size_t length = 1; length <= kMaxPlainChars; ++length) {
    Mask& mask = plain_up_to_[length];
    for (size_t word = 0; word < mask.size(); ++word) mask[word] |= plain_up_to_[length - 1][word];
  }
  all_ = make_trie(pieces);
  not_plain_ = make_trie(others);
}

bool TokenIndex::is_text(Token token) const {
  return !tokenizer_.is_control(token) && !tokenizer_.is_end(token) &&
         !tokenizer_.piece(token).empty();
}

TokenIndex::Trie TokenIndex::make_trie(
    const std::vector<std::pair<std::string_view, Token>>& sorted) const {
  Trie trie;
  std::vector<uint32_t> path;
  const auto close_to = [&](size_t depth) {
    for (; path.size() > depth; path.pop_back()) trie[path.back()].end = trie.size();
  };
  for (const auto& [piece, token] : sorted) {
    size_t shared = 0;  // tokens with equal bytes each get their own last node
    while (shared < std::min(path.size(), piece.size() - 1) &&
           trie[path[shared]].byte == static_cast<uint8_t>(piece[shared])) {
      ++shared;
    }
    close_to(shared);
    for (size_t depth = shared; depth < piece.size(); ++depth) {
      path.push_back(trie.size());
      trie.push_back(
          {static_cast<uint8_t>(piece[depth]), static_cast<uint16_t>(depth), 0, tokenizer_.size()});
    }
    trie.back().token = token;
  }
  close_to(0);
  return trie;
}

Matcher::Matcher(std::shared_ptr<const Grammar> grammar, std::shared_ptr<const TokenIndex> index,
                 NodeId rule, std::string_view written)
    : grammar_(std::move(grammar)),
      index_(std::move(index)),
      recognizer_(grammar_),
      state_(recognizer_.next(recognizer_.start(rule), written)),
      path_(index_->longest_ + 1) {}

void Matcher::restart(NodeId rule) { state_ = recognizer_.start(rule); }

Matcher::CachedState& Matcher::cached(State state) {
  if (state >= cache_.size()) cache_.resize(state + 1);
  return cache_[state];
}

void Matcher::walk(const TokenIndex::Trie& trie, Mask& mask) {
  path_[0] = state_;
  for (size_t at = 0; at < trie.size();) {
    const TokenIndex::TrieNode& node = trie[at];
    const State next = recognizer_.next(path_[node.depth], node.byte);
    if (next == Recognizer::kDead) {
      at = node.end;
      continue;
    }
    path_[node.depth + 1] = next;
    const auto token = static_cast<uint32_t>(node.token);
    mask[token / 64] |= uint64_t{1} << token % 64;
    ++at;
  }
}

// Whether every byte sequence within the ranges `bytes` leads from `state` to `target`.
bool Matcher::leads_to(State state, std::span<const Range> bytes, State target) {
  if (bytes.empty() || state == Recognizer::kDead) return state == target;
  int checked = -1;
  for (uint32_t byte = bytes[0].first; byte <= bytes[0].last; ++byte) {
    const State next = recognizer_.next(state, static_cast<uint8_t>(byte));
    if (next != checked && !leads_to(next, bytes.subspan(1), target)) return false;
    checked = next;
  }
  return true;
}

int Matcher::after_plain(State state) {
  if (cached(state).after_plain < 0) {
    const State target = recognizer_.next(state, uint8_t{' '});
    const bool alike = std::all_of(
        plain_sequences().begin(), plain_sequences().end(),
        [&](const std::vector<Range>& bytes) { return leads_to(state, bytes, target); });
    cached(state).after_plain = alike ? target : kMixed;
  }
  return cached(state).after_plain;
}

Matcher::Mask Matcher::make_mask() {
  // How many arbitrary plain characters (all but controls, '"', '\' and '<') may come next.
  size_t length = 0;
  int at = after_plain(state_);
  while (at != kMixed && at != Recognizer::kDead && ++length < kMaxPlainChars) at = after_plain(at);
  Mask mask = index_->plain_up_to_[at == kMixed ? 0 : length];
  walk(at == kMixed ? index_->all_ : index_->not_plain_, mask);

  set_bit(mask, index_->tokenizer_.size(), false);
  for (const Range& tokens : grammar_->named_tokens) set_bits(mask, tokens, false);
  for (const RangeSet* set : recognizer_.token_sets(state_)) {
    for (const Range& tokens : *set) set_bits(mask, tokens, true);
  }
  for (const Token end : index_->tokenizer_.end_tokens()) {
    // An end token is allowed once the match is complete. One that the grammar itself contains is
    // also allowed where it would complete the match.
    const bool may_end =
        recognizer_.accepts(state_) ||
        (contains(grammar_->named_tokens, end) &&
         recognizer_.accepts(recognizer_.next_token(state_, end, Recognizer::kDead)));
    set_bit(mask, end, may_end);
  }
  if (std::all_of(mask.begin(), mask.end(), [](uint64_t word) { return word == 0; })) {
    fail(ErrorCode::kUnsupported, "the model has no token that the grammar allows next");
  }
  return mask;
}

std::span<const uint64_t> Matcher::allowed() {
  if (recognizer_.begin_token(state_) || masks_ > kKeptMasks) {
    cache_.clear();
    masks_ = 0;
  }
  if (cached(state_).mask.empty()) {
    Mask mask = make_mask();
    cached(state_).mask = std::move(mask);
    ++masks_;
  }
  return cached(state_).mask;
}

void Matcher::accept(Token token) {
  if (index_->tokenizer_.is_end(token))
    return;  // with ignore_eos, matching continues from the same state
  const bool by_bytes = index_->is_text(token) && !contains(grammar_->named_tokens, token);
  const State spelled =
      by_bytes ? recognizer_.next(state_, index_->tokenizer_.piece(token)) : Recognizer::kDead;
  const State next = recognizer_.next_token(state_, token, spelled);
  if (next == Recognizer::kDead)
    fail(ErrorCode::kBadInput, "the grammar does not allow token {} here", token);
  state_ = next;
}

}  // namespace onebit::grammar
