#pragma once

// The allocator of KV cache pages, and the prefix cache over them.

#include <array>
#include <cstdint>
#include <list>
#include <map>
#include <optional>
#include <span>
#include <vector>

#include "cache/cache_scope.h"
#include "graph/batch.h"

namespace onebit {

// Pages are reference-counted. publish() adds a page to the prefix cache, indexed by its
// CacheScope, its tokens and the pages before it, all compared exactly. When its last reference
// goes it stays cached, until allocate() finds no free page and evicts the least recently used.
class PagePool {
 public:
  // Identifies the scope and tokens of a run of full pages from position 0. Ids are never reused.
  using Prefix = uint64_t;
  static constexpr Prefix kEmptyPrefix = 0;

  // The contents of a page: up to kPageTokens tokens that follow `prefix`.
  struct Contents {
    CacheScope scope;
    Prefix prefix;
    std::span<const int32_t> tokens;
  };

  struct Hit {
    int32_t page;
    Prefix prefix;  // identifies all tokens up to the end of `page`
  };

  struct PartialHit {
    int32_t page;
    int tokens;  // how many of the page's first tokens are the ones asked for
  };

  explicit PagePool(int pages);

  int available() const { return static_cast<int>(free_.size() + cached_.size()); }
  int cached() const { return static_cast<int>(cached_.size()); }  // counted in available()

  // Returns a page with one reference. Needs available() > 0.
  int32_t allocate();
  void release(int32_t page);

  // Finds the full page with these contents, and adds a reference to it.
  std::optional<Hit> share(const Contents& contents);

  // Finds the cached, partly filled page that starts with the most of `contents.tokens`. The caller
  // will write to it, so it leaves the index and is not shared. A page that goes on with different
  // tokens is left for a prompt that continues it.
  std::optional<PartialHit> claim_partial(const Contents& contents);

  // Indexes a page that has just been written, unless an equal one is indexed already. Returns the
  // prefix up to its end.
  Prefix publish(int32_t page, const Contents& contents);

  // Frees the cached pages of this owner (the digest of an API key) that no sequence is using.
  // Returns the number of tokens that they held.
  int erase(const CacheScope::Digest& owner);

 private:
  struct Key {
    Prefix prefix;
    CacheScope scope;
    bool partial;
    std::array<int32_t, kPageTokens> tokens;  // padded with kNoToken

    auto operator<=>(const Key&) const = default;
  };
  using Index = std::map<Key, Hit>;

  struct Page {
    int references = 0;
    std::optional<Index::iterator> entry;
    std::list<int32_t>::iterator lru_position;  // valid if it has an entry and no references
  };

  static Key make_key(const Contents& contents);
  void evict(int32_t page);

  std::vector<Page> pages_;
  std::vector<int32_t> free_;  // a stack, so that resident pages are reused first
  std::list<int32_t> cached_;  // least recently used first
  Index index_;
  Prefix last_prefix_ = kEmptyPrefix;
};

}  // namespace onebit
