#pragma once

// Aligned columns on standard output, for `list` and `ps`.

#include <algorithm>
#include <string>
#include <vector>

#include "cli/output.h"

namespace onebit::cli {

using Row = std::vector<std::string>;

// The first row is the heading. The second column, a size, is aligned to the right.
inline void print_table(const std::vector<Row>& rows) {
  std::vector<size_t> widths(rows.front().size());
  for (const Row& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  std::string text;
  for (const Row& row : rows) {
    for (size_t i = 0; i + 1 < row.size(); ++i) {
      const std::string padding(widths[i] - row[i].size(), ' ');
      text += (i == 1 ? padding + row[i] : row[i] + padding) + "  ";
    }
    text += row.back() + "\n";
  }
  print(text);
}

// Prints a JSON array of these values, one on each line.
inline void print_json_array(const std::vector<std::string>& items) {
  std::string text;
  for (const std::string& item : items) text += (text.empty() ? "\n  " : ",\n  ") + item;
  print("[" + text + (items.empty() ? "]\n" : "\n]\n"));
}

}  // namespace onebit::cli
