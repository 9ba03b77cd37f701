#pragma once

#include "rag/store.h"

namespace onebit::rag {

enum class Mode { kFused, kKeyword, kVector };

Mode parse_mode(std::string_view name);  // "fused", "keyword" or "vector"

struct SearchOptions {
  static constexpr int kMaxHits = 100;

  int hits = 5;
  Mode mode = Mode::kFused;
  // If set, it scores the best candidates afresh, and the greatest score comes first.
  std::function<std::vector<float>(const std::string& query, std::span<const std::string> passages)>
      rerank;
};

struct Hit {
  std::string file;  // absolute
  std::string name;  // within the folder that was indexed
  std::string title;
  std::string text;
  int first = 0;
  int last = 0;
  bool paged = false;
  double score = 0;  // the reranker's logit; else the cosine, BM25, or the sum of reciprocal ranks

  std::string place() const;  // "lines 3-9", "line 3" or "page 2"
};

// Best first. Any bytes are a query, and all of them are words. `encoder` may be null for
// Mode::kKeyword.
std::vector<Hit> search(const Store& store, const std::string& query, const Encoder* encoder,
                        const SearchOptions& options);

// The message that asks a chat model to answer from the passages, which it numbers from 1. Those
// that would take it past three quarters of `context` are removed from `hits`; throws if that
// leaves none.
std::string grounded_question(const std::string& question, std::vector<Hit>& hits,
                              const Tokenizer& tokenizer, int context);

}  // namespace onebit::rag
