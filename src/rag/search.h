#pragma once

// Keyword, vector and fused search of the index, and the prompt that answers from what they find.

#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "rag/encoder.h"
#include "rag/index/store.h"

namespace onebit::rag {

enum class Mode { kFused, kKeyword, kVector };

Mode parse_mode(std::string_view name);  // "fused", "keyword" or "vector"

struct SearchOptions {
  static constexpr int kMaxHits = 100;

  int hits = 5;
  Mode mode = Mode::kFused;
  // The questions that came before in a conversation, oldest first.
  std::vector<std::string> earlier;
  // If set, this cross-encoder scores the best candidates again, and its order is used.
  std::function<std::vector<float>(const std::string& query, std::span<const std::string> passages)>
      rerank;
};

struct Hit {
  std::string file;  // absolute
  std::string name;  // within the folder that was indexed
  std::string title;
  std::string text;
  Place place;
  double score = 0;  // the reranker's logit; else the cosine, BM25, or the sum of reciprocal ranks
};

// Returns the best passages first. A query is plain text, with no operators. Nothing is returned
// from an indexed folder that is no longer on the disk. `encoder` may be null for Mode::kKeyword.
//
// A question may follow up on earlier ones or change the subject, so it is searched both with them
// and alone, and the results are fused.
std::vector<Hit> search(const Store& store, const std::string& query, const Encoder* encoder,
                        const SearchOptions& options);

// Builds the user message that asks a chat model to answer from the passages, numbered from 1.
// Passages that would take it past three quarters of `context` tokens are removed from `hits`.
// Throws if none is left.
std::string grounded_question(const std::string& question, std::vector<Hit>& hits,
                              const Tokenizer& tokenizer, int context);

}  // namespace onebit::rag
