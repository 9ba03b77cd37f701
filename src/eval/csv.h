#pragma once

// Reads tables of comma- or tab-separated values.

#include <string>
#include <string_view>
#include <vector>

namespace onebit::eval {

struct CsvRow {
  int line = 0;  // the line on which the row begins, from 1
  std::vector<std::string> cells;
  // For a row with a quoted cell that spans lines: its first line, split as a row by itself. If
  // that is a whole record, a stray quote has joined several. Empty for any other row.
  std::vector<std::string> first_line_cells;
};

struct CsvOptions {
  size_t min_cells = 3;  // narrower rows do not count towards the choice of a separator
  bool strict = true;    // whether a quote that is never closed is an error
};

// Parses RFC 4180, with \n for every line end. The separator is whichever of comma, semicolon, tab
// and bar gives most rows the same number of cells. Blank rows are left out.
//
// Quotes that do not enclose a whole cell are part of its text, as in `"Hamlet" is by`.
// Tab-separated files often have no quoting, so there the same goes for a quote that is never
// closed. In other files that throws if `options.strict`, naming the line.
std::vector<CsvRow> parse_csv(std::string_view text, CsvOptions options = {});

}  // namespace onebit::eval
