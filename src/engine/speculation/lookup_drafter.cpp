// Guesses that the text goes on as it did after an earlier occurrence of its last few tokens.

#include <algorithm>
#include <array>
#include <map>
#include <unordered_map>
#include <utility>

#include "engine/speculation/drafter.h"

namespace onebit {
namespace {

constexpr int kLongestMatch = 16;  // longer ones are trusted alike
constexpr int kMaxCandidates = 16;
constexpr double kPriorWeight = 3;
constexpr double kMemory = 0.95;

// How often a match of each length has gone on for one more token. It learns from every token,
// drafted or not.
class Record {
 public:
  double chance(int length) const {
    const Tally& tally = tallies_[bucket(length)];
    const double capped = std::min(length, kLongestMatch);
    return (tally.right + kPriorWeight * capped / (capped + 4)) / (tally.tried + kPriorWeight);
  }

  void add(int length, bool right) {
    Tally& tally = tallies_[bucket(length)];
    tally = {tally.tried * kMemory + 1, tally.right * kMemory + (right ? 1 : 0)};
  }

 private:
  struct Tally {
    double tried = 0;
    double right = 0;
  };
  static int bucket(int length) { return length < 4 ? 0 : length < 6 ? 1 : length < 10 ? 2 : 3; }

  std::array<Tally, 4> tallies_;
};

// One sequence's pairs of tokens, and the best match for its end.
class History {
 public:
  Record record;
  int next = 0;    // the position that followed the match
  int length = 0;  // of the match

  void extend(const std::vector<int32_t>& tokens) {
    const auto size = static_cast<int>(tokens.size());
    const bool is_prompt = earlier_.empty();
    while (std::ssize(earlier_) < size) {
      const auto last = static_cast<int>(earlier_.size());
      const uint64_t pair = uint64_t{static_cast<uint32_t>(tokens[std::max(0, last - 1)])} << 32 |
                            static_cast<uint32_t>(tokens[last]);
      earlier_.push_back(std::exchange(latest_[pair], last));
      if (is_prompt && last + 1 < size) continue;
      if (length > 0) {
        const bool right = tokens[next++] == tokens[last];
        record.add(length, right);
        length = right ? length + 1 : 0;
      }
      if (length < kLongestMatch) search(tokens, last);
    }
  }

 private:
  void search(const std::vector<int32_t>& tokens, int last) {
    int candidate = earlier_[last];
    for (int tried = 0; candidate > 0 && tried < kMaxCandidates;
         ++tried, candidate = earlier_[candidate]) {
      int same = 0;
      while (same < kLongestMatch && same <= candidate &&
             tokens[candidate - same] == tokens[last - same])
        ++same;
      if (same <= length) continue;
      length = same;
      next = candidate + 1;
    }
  }

  std::unordered_map<uint64_t, int> latest_;  // where each pair last ended
  std::vector<int> earlier_;  // for each position, where the same pair ended before; 0 for nowhere
};

class LookupDrafter final : public Drafter {
 public:
  void draft(std::span<const Wish> wishes, std::optional<double> row_cost) override {
    for (const auto& [sequence, most] : wishes) {
      History& history = histories_[sequence];
      history.extend(sequence->tokens);
      if (history.length == 0) continue;
      chances_.clear();
      for (int i = 0; i < most; ++i) chances_.push_back(history.record.chance(history.length + i));
      const int count = best_draft_length(chances_, {row_cost});
      const auto size = static_cast<int>(sequence->tokens.size());
      for (int from = history.next; from < history.next + count; ++from) {  // a short cycle repeats
        sequence->draft.push_back(from < size ? sequence->tokens[from]
                                              : sequence->draft[from - size]);
      }
    }
  }

  void forget(const Sequence& sequence) override { histories_.erase(&sequence); }

 private:
  std::map<const Sequence*, History> histories_;
  std::vector<double> chances_;
};

}  // namespace

std::unique_ptr<Drafter> make_lookup_drafter() { return std::make_unique<LookupDrafter>(); }

}  // namespace onebit
