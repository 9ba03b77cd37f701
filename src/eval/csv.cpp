#include "eval/csv.h"

#include <algorithm>
#include <map>

#include "base/fail.h"

namespace onebit::eval {
namespace {

constexpr size_t kNotFound = std::string_view::npos;

struct Table {
  char separator = ',';
  std::vector<CsvRow> rows;
  // The line of the first quote that opens a cell and is never closed, or 0.
  int open_quote_line = 0;
};

// The position of the quote that closes the one at `open`, skipping doubled quotes.
size_t closing_quote(std::string_view text, size_t open) {
  size_t at = text.find('"', open + 1);
  while (at != kNotFound && text.substr(at, 2) == "\"\"") at = text.find('"', at + 2);
  return at;
}

// The text of a quoted cell, with each doubled quote made single.
std::string with_single_quotes(std::string_view quoted) {
  std::string cell;
  for (size_t at = 0; at < quoted.size(); at += quoted[at] == '"' ? 2 : 1) cell += quoted[at];
  return cell;
}

// Removes one row and its line end from the front of `text`, and returns its cells. Sets
// `open_quote` if a cell begins with a quote that nothing closes.
std::vector<std::string> take_row(std::string_view& text, char separator, bool& open_quote) {
  const std::string cell_ends{separator, '\n'};
  const auto skip_spaces = [&](size_t from) {
    return std::min(text.find_first_not_of(' ', from), text.size());
  };
  std::vector<std::string> cells;
  for (bool row_ends = false; !row_ends;) {
    size_t end = std::min(text.find_first_of(cell_ends), text.size());
    cells.emplace_back(text.substr(0, end));
    if (const size_t open = skip_spaces(0); text.substr(open, 1) == "\"") {
      const size_t close = closing_quote(text, open);
      const size_t after = close == kNotFound ? close : skip_spaces(close + 1);
      if (close != kNotFound &&
          (after == text.size() || cell_ends.find(text[after]) != kNotFound)) {
        cells.back() = with_single_quotes(text.substr(open + 1, close - open - 1));
        end = after;
      } else if (close > end) {
        open_quote = true;
      }
    }
    row_ends = end == text.size() || text[end] == '\n';
    text.remove_prefix(std::min(end + 1, text.size()));
  }
  return cells;
}

bool is_blank(const std::string& cell) { return cell.find_first_not_of(" \t") == kNotFound; }

Table split(std::string_view text, char separator) {
  Table table{separator};
  for (int line = 1; !text.empty();) {
    const std::string_view from = text;
    bool open_quote = false;
    CsvRow row{line, take_row(text, separator, open_quote)};
    if (open_quote && table.open_quote_line == 0) table.open_quote_line = line;
    const std::string_view source = from.substr(0, from.size() - text.size());
    line += static_cast<int>(std::ranges::count(source, '\n'));
    if (std::string_view first = source.substr(0, source.find('\n'));
        first.size() + 1 < source.size()) {
      row.first_line_cells = take_row(first, separator, open_quote);
    }
    if (!std::ranges::all_of(row.cells, is_blank)) table.rows.push_back(std::move(row));
  }
  return table;
}

// How table-like a split is: the most rows that share one cell count of `min_cells` or more, and
// then that count.
std::pair<int, size_t> regularity(const Table& table, size_t min_cells) {
  std::map<size_t, int> counts;
  std::pair<int, size_t> best;
  for (const CsvRow& row : table.rows) {
    if (row.cells.size() >= min_cells)
      best = std::max(best, {++counts[row.cells.size()], row.cells.size()});
  }
  return best;
}

}  // namespace

std::vector<CsvRow> parse_csv(std::string_view text, CsvOptions options) {
  Table best = split(text, ',');
  for (const char separator : {';', '\t', '|'}) {
    if (text.find(separator) == kNotFound) continue;
    if (Table table = split(text, separator);
        regularity(table, options.min_cells) > regularity(best, options.min_cells))
      best = std::move(table);
  }
  if (options.strict && best.open_quote_line != 0 && best.separator != '\t')
    fail(ErrorCode::kBadInput, "line {}: a quote is never closed", best.open_quote_line);
  // Drops a first line such as "sep=;", by which Excel names the separator.
  if (text.starts_with("sep=")) best.rows.erase(best.rows.begin());
  return std::move(best.rows);
}

}  // namespace onebit::eval
