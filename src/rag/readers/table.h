#pragma once

// Collects the cells of a sheet or a table, finds its header rows, and writes it to a Document.

#include <cstddef>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "rag/document.h"

namespace onebit::rag {

// Rows have any increasing numbers, and a missing number is a blank row. Columns count from 0. The
// methods throw kUnsupported once the table has more text than a Document may.
class Table {
 public:
  struct Row {
    std::vector<std::string> cells;  // the last is not empty
    int first = 0;                   // its position in the file
    int last = 0;
    bool marked = false;  // the file says that it is a header
  };

  // A blank `text` is ignored. A row's position is its number, unless locate() changes it.
  void set(int row, int column, std::string_view text);
  void locate(int row, int first, int last);
  void mark_header(int row);
  // For a cell that is merged downwards: repeats its text in the rows up to `last_row`.
  void merge_down(int row, int column, int last_row);

  // If `title_level` is positive, a title above a header becomes a heading of that level.
  void write(Document& document, int title_level = 0);
  // Writes a spreadsheet's sheet as a section of its own, under its name.
  void write_sheet(Document& document, std::string_view name);

 private:
  struct Merge {
    int row;
    int column;
    int last_row;
  };

  void apply_merges();
  void drop_empty_columns();

  std::map<int, Row> rows_;
  std::vector<Merge> merges_;
  size_t bytes_ = 0;
};

}  // namespace onebit::rag
