#include "cache/page_pool.h"

#include <algorithm>
#include <numeric>

namespace onebit {
namespace {

constexpr int32_t kNoToken = -1;

}  // namespace

PagePool::PagePool(int pages) : pages_(pages), free_(pages) {
  std::iota(free_.rbegin(), free_.rend(), 0);
}

PagePool::Key PagePool::make_key(const Contents& contents) {
  Key key{contents.prefix, contents.scope, std::ssize(contents.tokens) < kPageTokens, {}};
  key.tokens.fill(kNoToken);
  std::ranges::copy(contents.tokens, key.tokens.begin());
  return key;
}

// Moves a cached page to the top of the free stack.
void PagePool::evict(int32_t page) {
  cached_.erase(pages_[page].lru_position);
  index_.erase(*pages_[page].entry);
  pages_[page] = {};
  free_.push_back(page);
}

int32_t PagePool::allocate() {
  if (free_.empty()) evict(cached_.front());
  const int32_t page = free_.back();
  free_.pop_back();
  pages_[page].references = 1;
  return page;
}

void PagePool::release(int32_t page) {
  Page& state = pages_[page];
  if (--state.references > 0) return;
  if (state.entry) {
    state.lru_position = cached_.insert(cached_.end(), page);
  } else {
    free_.push_back(page);
  }
}

std::optional<PagePool::Hit> PagePool::share(const Contents& contents) {
  const auto entry = index_.find(make_key(contents));
  if (entry == index_.end()) return std::nullopt;
  Page& state = pages_[entry->second.page];
  if (state.references++ == 0) cached_.erase(state.lru_position);
  return entry->second;
}

std::optional<PagePool::PartialHit> PagePool::claim_partial(const Contents& contents) {
  PartialHit best{};
  // The key with no tokens sorts just before every partial page of this prefix and scope.
  for (auto entry = index_.lower_bound(make_key({contents.scope, contents.prefix, {}}));
       entry != index_.end(); ++entry) {
    const auto& [key, hit] = *entry;
    if (key.prefix != contents.prefix || key.scope != contents.scope) break;
    const auto same = static_cast<int>(std::ranges::mismatch(key.tokens, contents.tokens).in1 -
                                       key.tokens.begin());
    const bool diverges = same < std::ssize(contents.tokens) && key.tokens[same] != kNoToken;
    if (!diverges && same > best.tokens && pages_[hit.page].references == 0)
      best = {hit.page, same};
  }
  if (best.tokens == 0) return std::nullopt;
  evict(best.page);
  return PartialHit{allocate(), best.tokens};
}

PagePool::Prefix PagePool::publish(int32_t page, const Contents& contents) {
  const auto [entry, is_new] = index_.try_emplace(make_key(contents), Hit{page, ++last_prefix_});
  if (is_new) pages_[page].entry = entry;
  return entry->second.prefix;
}

int PagePool::erase(const CacheScope::Digest& owner) {
  int tokens = 0;
  for (const int32_t page : std::vector<int32_t>(cached_.begin(), cached_.end())) {
    const Key& key = (*pages_[page].entry)->first;
    if (key.scope.owner != owner) continue;
    tokens += kPageTokens - static_cast<int>(std::ranges::count(key.tokens, kNoToken));
    evict(page);
  }
  return tokens;
}

}  // namespace onebit
