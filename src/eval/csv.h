#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace onebit::eval {

struct CsvRow {
  int line = 0;  // on which it begins, from 1
  std::vector<std::string> cells;
};

// RFC 4180, with \n for every line end. The separator is whichever of comma, semicolon, tab and bar
// gives most rows the same number of cells. Blank rows are left out. Throws, naming the line, for a
// quote that is never closed.
std::vector<CsvRow> parse_csv(std::string_view text);

}  // namespace onebit::eval
