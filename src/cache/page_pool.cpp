#include "cache/page_pool.h"

#include <algorithm>
#include <numeric>

namespace onebit {

PagePool::PagePool(int pages) : pages_(pages), blank_(pages) {
  std::iota(blank_.rbegin(), blank_.rend(), 0);
}

PagePool::Key PagePool::make_key(Prefix prefix, PageTokens tokens) {
  Key key{prefix, {}};
  std::ranges::copy(tokens, key.second.begin());
  return key;
}

int32_t PagePool::take() {
  int32_t page = 0;
  if (blank_.empty()) {
    page = findable_.front();
    findable_.pop_front();
    index_.erase(*pages_[page].entry);
  } else {
    page = blank_.back();
    blank_.pop_back();
  }
  pages_[page] = {.holders = 1};
  return page;
}

void PagePool::release(int32_t page) {
  Page& state = pages_[page];
  if (--state.holders > 0) return;
  if (state.entry) {
    state.place = findable_.insert(findable_.end(), page);
  } else {
    blank_.push_back(page);
  }
}

std::optional<PagePool::Found> PagePool::share(Prefix prefix, PageTokens tokens) {
  const auto entry = index_.find(make_key(prefix, tokens));
  if (entry == index_.end()) return std::nullopt;
  Page& state = pages_[entry->second.page];
  if (state.holders++ == 0) findable_.erase(state.place);
  return entry->second;
}

PagePool::Prefix PagePool::publish(int32_t page, Prefix prefix, PageTokens tokens) {
  const auto [entry, is_new] =
      index_.try_emplace(make_key(prefix, tokens), Found{page, ++last_prefix_});
  if (is_new) pages_[page].entry = entry;
  return entry->second.prefix;
}

void PagePool::forget() {
  for (const int32_t page : findable_) {
    index_.erase(*pages_[page].entry);
    pages_[page] = {};
    blank_.push_back(page);
  }
  findable_.clear();
}

}  // namespace onebit
