#include "hub/names/catalogue.h"

#include <algorithm>
#include <iterator>
#include <map>
#include <sstream>
#include <utility>

#include "base/fail.h"
#include "hub/strings.h"

namespace onebit::hub {
namespace {

using Words = std::vector<std::string>;

struct Catalogue {
  std::vector<CatalogueEntry> entries;
  std::map<std::pair<std::string, std::string>, Words> recommended;  // by use and device
};

Words remaining_words(std::istream& fields) {
  return {std::istream_iterator<std::string>(fields), std::istream_iterator<std::string>()};
}

// Returns false if the line is malformed.
bool parse_line(const std::string& line, Catalogue& parsed) {
  std::istringstream fields(line);
  std::string first;
  if (!(fields >> first) || first.starts_with('#')) return true;
  if (first == "@recommend") {
    std::pair<std::string, std::string> key;
    fields >> key.first >> key.second;
    return !(parsed.recommended[key] = remaining_words(fields)).empty();
  }
  if (first == "@ollama") {
    fields >> first;
    const auto entry = std::ranges::find(parsed.entries, first, &CatalogueEntry::name);
    if (entry == parsed.entries.end()) return false;
    entry->ollama_names = remaining_words(fields);
    return true;
  }
  CatalogueEntry& entry = parsed.entries.emplace_back();
  entry.name = first;
  if (!(fields >> entry.architecture >> entry.bytes >> entry.repo >> entry.file)) return false;
  entry.bytes *= 1'000'000;
  if (entry.file == "-") entry.file.clear();
  return true;
}

const Catalogue& whole_catalogue() {
  static const Catalogue whole = [] {
    Catalogue parsed;
    std::istringstream lines{std::string(catalogue_text())};
    for (std::string line; std::getline(lines, line);) {
      if (!parse_line(line, parsed))
        fail(ErrorCode::kBadInput, "the catalogue has a malformed line: {}", line);
    }
    return parsed;
  }();
  return whole;
}

const CatalogueEntry* find(std::string CatalogueEntry::* field, std::string_view value) {
  for (const CatalogueEntry& entry : catalogue()) {
    if (same_name(entry.*field, value)) return &entry;
  }
  return nullptr;
}

}  // namespace

// Safetensors run as Q8_0, which is a little over half of 16-bit weights. The KV cache and scratch
// take about 1 GiB for most models, and less only for very small ones.
uint64_t CatalogueEntry::memory() const {
  const uint64_t weights = file.empty() ? bytes / 20 * 11 : bytes;
  return weights + weights / 20 + std::min(uint64_t{1} << 30, 3 * weights);
}

const std::vector<CatalogueEntry>& catalogue() { return whole_catalogue().entries; }

const CatalogueEntry* find_by_name(std::string_view name) {
  return find(&CatalogueEntry::name, name);
}
const CatalogueEntry* find_by_repo(std::string_view repo) {
  return find(&CatalogueEntry::repo, repo);
}

const CatalogueEntry* find_by_ollama_name(std::string_view name) {
  for (const CatalogueEntry& entry : catalogue()) {
    for (const std::string& each : entry.ollama_names) {
      if (same_name(each, without_latest(name))) return &entry;
    }
  }
  return nullptr;
}

const CatalogueEntry* recommend(std::string_view use, std::string_view device, uint64_t memory) {
  for (const std::string& name :
       whole_catalogue().recommended.at({std::string(use), std::string(device)})) {
    const CatalogueEntry* entry = find_by_name(name);
    if (entry == nullptr) fail(ErrorCode::kBadInput, "the catalogue has no {} to recommend", name);
    if (entry->memory() <= memory) return entry;
  }
  return nullptr;
}

}  // namespace onebit::hub
