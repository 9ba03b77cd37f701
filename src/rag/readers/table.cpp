#include "rag/readers/table.h"

#include <algorithm>
#include <iterator>
#include <span>
#include <utility>

#include "eval/csv.h"
#include "rag/readers/readers.h"

namespace onebit::rag {
namespace {

using Row = Table::Row;
using Block = std::span<Row>;  // rows with no blank row between them

constexpr size_t kSampledRows = 50;
constexpr size_t kMaxTitleRows = 20;    // above a header
constexpr size_t kMaxHeaderCell = 300;  // bytes; a longer cell is prose, in a table used for layout

size_t filled(const Row& row) { return row.cells.size() - std::ranges::count(row.cells, ""); }

std::string_view cell(const Row& row, size_t column) {
  return column < row.cells.size() ? std::string_view(row.cells[column]) : "";
}

// Whether a cell is a number, an amount or a date.
bool is_number(std::string_view text) {
  const auto digits = std::ranges::count_if(text, [](char c) { return c >= '0' && c <= '9'; });
  const auto letter = [](char c) { return (c | 0x20) >= 'a' && (c | 0x20) <= 'z'; };
  return digits > 0 && digits * 4 >= std::ssize(text) && std::ranges::none_of(text, letter);
}

bool has_number(const Row& row) { return std::ranges::any_of(row.cells, is_number); }

// Whether two rows form one header, as with "2024" above both "Plan" and "Actual".
bool form_one_header(const Row& upper, const Row& lower) {
  if (filled(upper) < 2 || filled(lower) < 2 || has_number(lower)) return false;
  const bool corner_is_shared =
      upper.cells[0].empty() || lower.cells[0].empty() || upper.cells[0] == lower.cells[0];
  // The lower row must divide a cell of the upper one that spans columns.
  for (size_t column = 2; corner_is_shared && column < lower.cells.size(); ++column) {
    if (cell(upper, column).empty() && !cell(upper, column - 1).empty() &&
        !lower.cells[column].empty())
      return lower.cells[0].empty() || upper.cells[0] == lower.cells[0] ||
             std::ranges::count(lower.cells, lower.cells[column]) > 1;
  }
  return false;
}

// Moves the names of `upper` into `lower`.
void join_headers(Row& upper, Row& lower) {
  lower.cells.resize(std::max(lower.cells.size(), upper.cells.size()));
  std::string_view group;
  for (size_t column = 0; column < lower.cells.size(); ++column) {
    std::string& name = lower.cells[column];
    if (!cell(upper, column).empty()) group = cell(upper, column);
    if (name != group) name = on_one_line(std::string(group).append(" ").append(name));
  }
  lower.first = upper.first;
  upper.cells.clear();
}

// The index of the first row that is marked as a header or is about as wide as the rest, or the
// block's size if none is.
size_t find_header(Block block) {
  std::vector<size_t> widths;
  for (const Row& row : block.first(std::min(block.size(), kSampledRows))) {
    if (filled(row) >= 2) widths.push_back(row.cells.size());
  }
  if (widths.empty()) return block.size();
  std::ranges::sort(widths, std::greater());
  const size_t width = widths[widths.size() > 2 ? widths.size() / 4 + 1 : 0];
  for (size_t i = 0; i < std::min(block.size(), kMaxTitleRows); ++i) {
    const Row& row = block[i];
    if (row.marked && filled(row) >= 2) return i;
    const size_t unnamed = filled(row) >= 3 && !has_number(row) ? 1 : 0;  // a column of remarks
    if (filled(row) < 2 || filled(row) * 2 < width || row.cells.size() + unnamed < width) continue;
    const auto is_prose = [](const std::string& text) { return text.size() > kMaxHeaderCell; };
    return std::ranges::any_of(row.cells, is_prose) ? block.size() : i;
  }
  return block.size();
}

// Whether a block after a blank row is a table of its own, whose header is block[at], rather than
// more rows of the table above, which is `width` columns wide.
bool begins_table(Block block, size_t at, size_t width, bool has_title) {
  const Row& header = block[at];
  if (at + 1 == block.size()) return false;
  const Row& next = block[at + 1];
  if (at + 2 < block.size() && form_one_header(header, next) && has_number(block[at + 2]))
    return true;
  const bool whole_rows = filled(header) == next.cells.size();
  if (has_number(header)) return has_title && whole_rows && header.cells.size() != width;
  for (size_t column = 0; column < header.cells.size(); ++column) {
    if (!header.cells[column].empty() && is_number(cell(next, column))) return true;
  }
  return whole_rows && (header.cells.size() > width || (has_title && header.cells.size() < width));
}

std::string text_of(const Row& row) {
  std::string text;
  for (const std::string& each : row.cells) {
    if (&each != row.cells.data()) text += text.empty() || text.back() == ' ' ? "| " : " | ";
    for (const char c : each) text.append(c == '|' ? 1 : 0, '\\') += c;
  }
  // A bar at the start would be taken for the table's border, as in Markdown.
  return row.cells.front().empty() ? "| " + text : text;
}

}  // namespace

void Table::set(int row, int column, std::string_view text) {
  if (trimmed(text).empty()) return;
  std::vector<std::string>& cells = rows_.try_emplace(row, Row{{}, row, row}).first->second.cells;
  const size_t width = std::max(cells.size(), static_cast<size_t>(column) + 1);
  check_text_size(bytes_ += text.size() + 2 * (width - cells.size()));
  cells.resize(width);
  cells[column] = on_one_line(text);
}

void Table::locate(int row, int first, int last) {
  if (const auto found = rows_.find(row); found != rows_.end()) {
    found->second.first = first;
    found->second.last = last;
  }
}

void Table::mark_header(int row) {
  if (const auto found = rows_.find(row); found != rows_.end()) found->second.marked = true;
}

void Table::merge_down(int row, int column, int last_row) {
  if (last_row > row) merges_.push_back({row, column, last_row});
}

void Table::apply_merges() {
  for (const Merge& merge : merges_) {
    auto row = rows_.find(merge.row);
    if (row == rows_.end()) continue;
    const std::string text(cell(row->second, merge.column));
    for (++row; !text.empty() && row != rows_.end() && row->first <= merge.last_row; ++row)
      set(row->first, merge.column, text);
  }
}

void Table::drop_empty_columns() {
  std::vector<bool> used;
  for (const auto& [number, row] : rows_) {
    used.resize(std::max(used.size(), row.cells.size()));
    for (size_t i = 0; i < row.cells.size(); ++i) used[i] = used[i] || !row.cells[i].empty();
  }
  for (auto& [number, row] : rows_) {
    size_t kept = 0;
    for (size_t i = 0; i < row.cells.size(); ++i) {
      if (used[i]) row.cells[kept++].swap(row.cells[i]);
    }
    row.cells.resize(kept);
  }
}

void Table::write(Document& document, int title_level) {
  apply_merges();
  drop_empty_columns();
  std::vector<Row> rows;
  std::vector<size_t> block_ends;
  for (auto row = rows_.begin(); row != rows_.end(); ++row) {
    rows.push_back(std::move(row->second));
    const auto next = std::next(row);
    if (next == rows_.end() || next->first != row->first + 1) block_ends.push_back(rows.size());
  }

  enum class Role { kRow, kHeader, kTitle, kText };
  std::vector<Role> roles(rows.size(), Role::kRow);
  size_t width = 0;  // of the current table; 0 before the first
  size_t begin = 0;
  for (const size_t end : block_ends) {
    const Block block = Block(rows).subspan(begin, end - begin);
    const size_t block_begin = std::exchange(begin, end);
    size_t at = find_header(block);
    if (at == block.size()) continue;
    const bool has_title = at > 0 || (block_begin > 0 && filled(rows[block_begin - 1]) == 1);
    if (width > 0 && !begins_table(block, at, width, has_title)) continue;
    if (at > 0 && form_one_header(block[at - 1], block[at])) --at;
    size_t top = block_begin + at;
    if (at + 2 < block.size() && form_one_header(block[at], block[at + 1])) {
      join_headers(block[at], block[at + 1]);
      ++at;
    }
    roles[block_begin + at] = Role::kHeader;
    width = block[at].cells.size();
    // What stands above the header in its block, and the lone cells above that, are no rows.
    while (top > 0 && (top > block_begin ||
                       (filled(rows[top - 1]) == 1 && block_begin + at - top < kMaxTitleRows)))
      roles[--top] = Role::kText;
    if (title_level > 0 && filled(rows[top]) == 1) roles[top] = Role::kTitle;
  }

  bool in_table = false;
  document.separate(Break::kParagraph);
  for (size_t i = 0; i < rows.size(); ++i) {
    Row& row = rows[i];
    if (row.cells.empty()) continue;
    if (roles[i] == Role::kHeader) {
      document.separate(Break::kParagraph);
      document.add_header_row(text_of(row), row.first, row.last);
      in_table = true;
    } else if (roles[i] == Role::kRow && in_table) {
      document.add_row(text_of(row), row.first, row.last);
    } else if (roles[i] == Role::kTitle) {
      document.add_heading(row.cells.back(), title_level, row.first, row.last);
    } else {
      std::erase(row.cells, "");
      document.add(row.cells.size() == 1 ? row.cells[0] : text_of(row), row.first, row.last);
    }
  }
  document.separate(Break::kParagraph);
}

void Table::write_sheet(Document& document, std::string_view name) {
  if (rows_.empty()) return;
  const int first = rows_.begin()->second.first;
  document.titled_by_name = true;
  document.begin_section("sheet " + std::string(name), "row");
  document.add_heading(on_one_line(name), 1, first, first);
  write(document, 2);
}

void read_delimited(std::string_view text, Document& document) {
  Table table;
  int number = 0;
  int last_line = 0;
  for (const eval::CsvRow& row : eval::parse_csv(text, {.min_cells = 2, .strict = false})) {
    number += row.line == last_line + 1 ? 1 : 2;
    last_line = row.line;
    int column = 0;
    for (const std::string& each : row.cells) {
      last_line += static_cast<int>(std::ranges::count(each, '\n'));
      table.set(number, column++, each);
    }
    table.locate(number, row.line, last_line);
  }
  document.titled_by_name = true;
  table.write(document, 1);
}

}  // namespace onebit::rag
