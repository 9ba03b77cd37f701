#pragma once

#include <array>
#include <cstdint>
#include <list>
#include <map>
#include <optional>
#include <span>
#include <vector>

#include "graph/batch.h"

namespace onebit {

// Counts who holds each page of the cache, and finds full pages again by their tokens. A page that
// nobody holds stays findable until it is needed for something else.
class PagePool {
 public:
  // Names the tokens of a run of full pages from position 0. A number is never used for two
  // different runs.
  using Prefix = uint64_t;
  static constexpr Prefix kEmptyPrefix = 0;
  using PageTokens = std::span<const int32_t, kPageTokens>;

  struct Found {
    int32_t page;
    Prefix prefix;  // up to the end of that page
  };

  explicit PagePool(int pages);

  int available() const { return static_cast<int>(blank_.size() + findable_.size()); }
  int findable() const { return static_cast<int>(findable_.size()); }  // of those available

  // A page that nobody holds: a blank one if there is any, else the one released longest ago. Needs
  // available() > 0.
  int32_t take();
  void release(int32_t page);

  // The page that holds `tokens` after `prefix`, now held by the caller too.
  std::optional<Found> share(Prefix prefix, PageTokens tokens);

  // Makes a page that has just been filled findable, unless an equal one is. Gives the prefix up to
  // its end.
  Prefix publish(int32_t page, Prefix prefix, PageTokens tokens);

  // Makes every page that nobody holds blank.
  void forget();

 private:
  using Key = std::pair<Prefix, std::array<int32_t, kPageTokens>>;
  using Index = std::map<Key, Found>;

  struct Page {
    int holders = 0;
    std::optional<Index::iterator> entry;
    std::list<int32_t>::iterator place;  // in findable_, if it has an entry and no holder
  };

  static Key make_key(Prefix prefix, PageTokens tokens);

  std::vector<Page> pages_;
  std::vector<int32_t> blank_;   // a stack, so that memory already touched is used first
  std::list<int32_t> findable_;  // oldest first
  Index index_;
  Prefix last_prefix_ = kEmptyPrefix;
};

}  // namespace onebit
