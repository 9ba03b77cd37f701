// Drafting by n-gram lookup: finds an earlier occurrence of a sequence's last few tokens, and
// proposes the tokens that followed it.

#include <algorithm>
#include <array>
#include <map>
#include <unordered_map>
#include <utility>

#include "engine/speculation/drafter.h"

namespace onebit {
namespace {

constexpr int kLongestMatch = 16;  // tokens; longer n-gram matches count as this long
// A search compares at most this many earlier occurrences of the last bigram, latest first.
constexpr int kMaxOccurrences = 16;
constexpr double kPriorWeight = 3;  // the prior counts as this many observations
constexpr double kDecay = 0.95;     // the factor by which older observations fade at each new one

// Estimates, by the length of an n-gram match, the probability that it continues for one more
// token. It learns from every generated token, drafted or not.
class MatchStatistics {
 public:
  double probability(int length) const {
    const Tally& tally = tallies_[bucket(length)];
    const double capped = std::min(length, kLongestMatch);
    const double prior = capped / (capped + 4);
    return (tally.continued + kPriorWeight * prior) / (tally.seen + kPriorWeight);
  }

  void add(int length, bool continued) {
    Tally& tally = tallies_[bucket(length)];
    tally = {tally.seen * kDecay + 1, tally.continued * kDecay + (continued ? 1 : 0)};
  }

 private:
  struct Tally {
    double seen = 0;
    double continued = 0;
  };
  static constexpr std::array kBucketStarts{4, 6, 10};  // the first bucket has shorter matches

  static size_t bucket(int length) {
    return std::ranges::upper_bound(kBucketStarts, length) - kBucketStarts.begin();
  }

  std::array<Tally, kBucketStarts.size() + 1> tallies_;
};

// An index of one sequence's bigrams, and the longest known earlier match for its last tokens.
class NgramIndex {
 public:
  MatchStatistics statistics;
  int match_end = 0;     // the position of the token that followed the match
  int match_length = 0;  // 0 if there is none

  // Indexes the tokens that were appended since the last call, and updates the match.
  void extend(const std::vector<int32_t>& tokens) {
    const auto size = static_cast<int>(tokens.size());
    const bool is_prompt = previous_.empty();
    for (auto last = static_cast<int>(previous_.size()); last < size; ++last) {
      const auto first_token = static_cast<uint32_t>(tokens[std::max(0, last - 1)]);
      const uint64_t bigram = uint64_t{first_token} << 32 | static_cast<uint32_t>(tokens[last]);
      previous_.push_back(std::exchange(latest_[bigram], last));
      if (is_prompt && last + 1 < size) continue;
      if (match_length > 0) {
        const bool continued = tokens[match_end++] == tokens[last];
        statistics.add(match_length, continued);
        match_length = continued ? match_length + 1 : 0;
      }
      if (match_length < kLongestMatch) find_longer_match(tokens, last);
    }
  }

 private:
  void find_longer_match(const std::vector<int32_t>& tokens, int last) {
    int occurrence = previous_[last];
    for (int tried = 0; occurrence > 0 && tried < kMaxOccurrences; ++tried) {
      const int max_length = std::min(kLongestMatch, occurrence + 1);
      int length = 0;
      while (length < max_length && tokens[occurrence - length] == tokens[last - length]) ++length;
      if (length > match_length) {
        match_length = length;
        match_end = occurrence + 1;
      }
      occurrence = previous_[occurrence];
    }
  }

  std::unordered_map<uint64_t, int> latest_;  // for each bigram, the last position where it ends
  // For each position, where the bigram that ends there ended the time before; 0 if it is new.
  std::vector<int> previous_;
};

class LookupDrafter final : public Drafter {
 public:
  void draft(std::span<const DraftRequest> requests, std::optional<double> row_cost) override {
    for (const auto& [sequence, max_tokens] : requests) {
      NgramIndex& index = indexes_[sequence];
      index.extend(sequence->tokens);
      if (index.match_length == 0) continue;
      acceptance_.clear();
      for (int i = 0; i < max_tokens; ++i)
        acceptance_.push_back(index.statistics.probability(index.match_length + i));
      const int end = index.match_end + best_draft_length(acceptance_, {row_cost});
      // A match near the end of the sequence continues into the draft itself, as a cycle.
      const auto size = static_cast<int>(sequence->tokens.size());
      for (int source = index.match_end; source < end; ++source) {
        if (source < size && sequence->tokens[source] < 0) break;  // a row of an image
        sequence->draft.push_back(source < size ? sequence->tokens[source]
                                                : sequence->draft[source - size]);
      }
    }
  }

  void forget(const Sequence& sequence) override { indexes_.erase(&sequence); }

 private:
  std::map<const Sequence*, NgramIndex> indexes_;
  std::vector<double> acceptance_;  // scratch
};

}  // namespace

std::unique_ptr<Drafter> make_lookup_drafter() { return std::make_unique<LookupDrafter>(); }

}  // namespace onebit
