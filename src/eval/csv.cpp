#include "eval/csv.h"

#include <algorithm>
#include <map>

#include "base/fail.h"

namespace onebit::eval {
namespace {

struct Table {
  std::vector<CsvRow> rows;
  int open_quote = 0;  // the line of one that is never closed
};

Table split(std::string_view text, char separator) {
  Table table;
  CsvRow row{1, {""}};
  int line = 1;
  for (size_t at = 0; at <= text.size(); ++at) {
    const char c = at < text.size() ? text[at] : '\n';
    std::string& cell = row.cells.back();
    line += c == '\n' ? 1 : 0;
    if (table.open_quote != 0) {
      const bool doubled = c == '"' && text.substr(at + 1, 1) == "\"";
      at += doubled ? 1 : 0;
      if (c != '"' || doubled) {
        cell += c;
      } else {
        table.open_quote = 0;
      }
    } else if (c == '"' && cell.find_first_not_of(' ') == std::string::npos) {
      cell.clear();
      table.open_quote = line;
    } else if (c == separator) {
      row.cells.emplace_back();
    } else if (c != '\n') {
      cell += c;
    } else {
      const auto is_blank = [](const std::string& each) {
        return each.find_first_not_of(" \t") == std::string::npos;
      };
      if (!std::ranges::all_of(row.cells, is_blank)) table.rows.push_back(std::move(row));
      row = {line, {""}};
    }
  }
  return table;
}

// The most rows that have one number of cells, of three or more; then that number.
std::pair<int, size_t> regularity(const Table& table) {
  std::map<size_t, int> counts;
  std::pair<int, size_t> best;
  for (const CsvRow& row : table.rows) {
    if (row.cells.size() >= 3)
      best = std::max(best, {++counts[row.cells.size()], row.cells.size()});
  }
  return best;
}

}  // namespace

std::vector<CsvRow> parse_csv(std::string_view text) {
  Table best = split(text, ',');
  for (const char separator : {';', '\t', '|'}) {
    if (Table table = split(text, separator); regularity(table) > regularity(best))
      best = std::move(table);
  }
  if (best.open_quote != 0)
    fail(ErrorCode::kBadInput, "line {}: a quote is never closed", best.open_quote);
  if (text.starts_with("sep=")) best.rows.erase(best.rows.begin());  // Excel's hint
  return std::move(best.rows);
}

}  // namespace onebit::eval
