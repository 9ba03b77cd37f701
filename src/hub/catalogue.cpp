#include "hub/catalogue.h"

#include <sstream>

#include "base/fail.h"
#include "hub/strings.h"

namespace onebit::hub {
namespace {

std::vector<CatalogueEntry> parse(std::string_view text) {
  std::vector<CatalogueEntry> entries;
  std::istringstream lines{std::string(text)};
  for (std::string line; std::getline(lines, line);) {
    if (trim(line).empty() || line.starts_with('#')) continue;
    CatalogueEntry& entry = entries.emplace_back();
    std::istringstream fields(line);
    if (!(fields >> entry.name >> entry.architecture >> entry.bytes >> entry.repo >> entry.file)) {
      fail(ErrorCode::kBadInput, "the catalogue has a malformed line: {}", line);
    }
    entry.bytes *= 1'000'000;
    if (entry.file == "-") entry.file.clear();
  }
  return entries;
}

const CatalogueEntry* find(std::string CatalogueEntry::* field, std::string_view value) {
  for (const CatalogueEntry& entry : catalogue()) {
    if (upper(entry.*field) == upper(value)) return &entry;
  }
  return nullptr;
}

}  // namespace

const std::vector<CatalogueEntry>& catalogue() {
  static const std::vector<CatalogueEntry> entries = parse(catalogue_text());
  return entries;
}

const CatalogueEntry* find_by_name(std::string_view name) {
  return find(&CatalogueEntry::name, name);
}
const CatalogueEntry* find_by_repo(std::string_view repo) {
  return find(&CatalogueEntry::repo, repo);
}

}  // namespace onebit::hub
