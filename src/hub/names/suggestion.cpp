#include "hub/names/suggestion.h"

#include <fmt/core.h>

#include <algorithm>
#include <numeric>

#include "base/log.h"
#include "hub/strings.h"

namespace onebit::hub {
namespace {

constexpr size_t kMaxEdits = 3;

// The fewest insertions, deletions, substitutions and swaps of neighbours that turn `a` into `b`.
size_t edit_distance(std::string_view a, std::string_view b) {
  if (a.size() > b.size() + kMaxEdits || b.size() > a.size() + kMaxEdits) return kMaxEdits + 1;
  std::vector<size_t> row(b.size() + 1);
  std::vector<size_t> above = row;
  std::vector<size_t> two_above = row;
  std::iota(row.begin(), row.end(), 0);
  for (size_t i = 1; i <= a.size(); ++i) {
    two_above.swap(above);
    above.swap(row);
    row[0] = i;
    for (size_t j = 1; j <= b.size(); ++j) {
      const size_t substitution = above[j - 1] + (a[i - 1] != b[j - 1] ? 1 : 0);
      row[j] = std::min({above[j] + 1, row[j - 1] + 1, substitution});
      if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
        row[j] = std::min(row[j], two_above[j - 2] + 1);
    }
  }
  return row.back();
}

std::string question(const std::vector<std::string>& names) {
  constexpr size_t kMaxShown = 4;
  std::vector<std::string> shown;
  for (const std::string& name : names) {
    std::string text = printable(name, 400);
    if (shown.size() < kMaxShown && std::ranges::count(shown, text) == 0)
      shown.push_back(std::move(text));
  }
  return shown.empty() ? "" : fmt::format(" Did you mean {}?", join(shown));
}

std::string without_separators(std::string_view name) {
  std::string result = upper(name);
  std::erase_if(result, [](char c) { return c == '-' || c == '_' || c == ':'; });
  return result;
}

}  // namespace

std::string suggestion(std::string_view text, const std::vector<std::string>& candidates,
                       std::string_view prefix) {
  const std::string given = upper(text);
  std::vector<std::string> nearest;
  size_t least = std::min(kMaxEdits, text.size() / 3);
  for (const std::string& candidate : candidates) {
    const bool begins = text.size() >= 3 && upper(candidate).starts_with(given);
    const size_t distance = begins ? 0 : edit_distance(given, upper(candidate));
    if (distance < least) nearest.clear();
    if (distance <= least) nearest.push_back(std::string(prefix) + candidate);
    least = std::min(least, distance);
  }
  return question(nearest);
}

std::string model_suggestion(std::string_view text, const std::vector<std::string>& candidates) {
  const std::string whole = without_separators(without_latest(text));
  const std::string family = without_separators(text.substr(0, text.find(':')));
  std::vector<std::string> same;
  std::vector<std::string> relatives;
  for (const std::string& candidate : candidates) {
    const std::string name = without_separators(without_latest(candidate));
    if (name == whole) same.push_back(candidate);
    if (family.size() >= 3 && name.starts_with(family)) relatives.push_back(candidate);
  }
  if (!same.empty()) return question(same);
  return relatives.empty() ? suggestion(text, candidates) : question(relatives);
}

}  // namespace onebit::hub
