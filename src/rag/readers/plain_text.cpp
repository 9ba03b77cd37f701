// The readers of plain text: they find the headings of prose, the definitions of source code and
// the page breaks of extracted text.

#include <algorithm>
#include <string>
#include <string_view>
#include <utility>

#include "rag/readers/readers.h"

namespace onebit::rag {
namespace {

bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool is_upper(char c) { return c >= 'A' && c <= 'Z'; }
bool is_lower(char c) { return c >= 'a' && c <= 'z'; }
bool is_base64(char c) { return is_digit(c) || is_upper(c) || is_lower(c) || c == '+' || c == '/'; }

// The length of the Base64 digits that begin `text`, with those on the next lines if it is wrapped.
size_t base64_length(std::string_view text) {
  constexpr size_t kMinWrappedLine = 60;
  for (size_t end = 0, line = 0;; line = end) {
    while (end < text.size() && is_base64(text[end])) ++end;
    const bool fills_line = end == text.size() || text[end] == '\n';
    // A short last line belongs to it only if something marks the end, or it could be a word.
    if (line > 0 && end - line < kMinWrappedLine) {
      const bool closed = !fills_line && std::string_view("=\")").find(text[end]) != text.npos;
      return closed ? end : line - 1;
    }
    if (end - line < kMinWrappedLine || end == text.size() || !fills_line) return end;
    ++end;
  }
}

// Replaces each long stretch of Base64 with an ellipsis and the line ends that it had.
std::string without_base64(std::string_view text) {
  constexpr size_t kMinLength = 200;
  std::string out;
  while (!text.empty()) {
    const std::string_view run = text.substr(0, std::max<size_t>(base64_length(text), 1));
    const auto has = [&](bool (*test)(char)) { return std::ranges::any_of(run, test); };
    if (run.size() >= kMinLength &&
        (out.ends_with(";base64,") || (has(is_digit) && has(is_upper) && has(is_lower)))) {
      out.append("\u2026").append(std::ranges::count(run, '\n'), '\n');
    } else {
      out += run;
    }
    text.remove_prefix(run.size());
  }
  return out;
}

// Whether plain text is a table, as a spreadsheet exports one: a first line without digits, whose
// number of some separator nearly all of the next lines share. Returns that separator, or 0.
char table_separator(std::string_view text) {
  constexpr int kMinRows = 5;
  constexpr int kSampledRows = 50;
  const std::string_view header = take_line(text);
  if (std::ranges::any_of(header, is_digit) || header.starts_with('\t')) return 0;
  for (const char separator : {'\t', ';', '|', ','}) {
    const auto count = std::ranges::count(header, separator);
    if (count < (separator == '\t' ? 1 : 2)) continue;
    int rows = 0;
    int alike = 0;
    for (std::string_view rest = text; !rest.empty() && rows < kSampledRows;) {
      const std::string_view row = take_line(rest);
      rows += row.empty() ? 0 : 1;
      alike += std::ranges::count(row, separator) == count ? 1 : 0;
    }
    if (alike >= kMinRows && alike * 10 >= rows * 9) return separator;
  }
  return 0;
}

// Whether the text is a table, perhaps below a few lines of titles.
bool is_table(std::string_view text) {
  constexpr int kMaxTitleLines = 4;
  for (int skipped = 0; skipped <= kMaxTitleLines; ++skipped, take_line(text)) {
    const char separator = table_separator(text);
    if (separator == 0) continue;
    // Prose that only begins with a table has far fewer separators than lines.
    const auto per_row = std::ranges::count(text.substr(0, text.find('\n')), separator);
    return std::ranges::count(text, separator) * 10 >= per_row * std::ranges::count(text, '\n') * 8;
  }
  return false;
}

bool begins_definition(std::string_view statement) {
  constexpr std::string_view kWords[] = {
      "def ",    "async ",   "class ",     "fn ",     "pub ",  "func ", "function ",
      "public ", "private ", "protected ", "static ", "impl ", "fun ",  "@"};
  return std::ranges::any_of(kWords,
                             [&](std::string_view word) { return statement.starts_with(word); });
}

}  // namespace

std::string cleaned(std::string_view text) {
  std::string out;
  for (size_t at = 0; at < text.size(); ++at) {
    if (text[at] == '\x1B' && text.substr(at + 1, 1) == "[") {
      at = std::min(text.find_first_not_of("0123456789;", at + 2), text.size());
      if (text.substr(at, 1) == "\n") out += '\n';
    } else if (text[at] != '\r') {
      out += text[at];
    } else if (text.substr(at + 1, 1) != "\n" && text.substr(at + 1, 2) != "\r\n") {
      out += '\n';
    }
  }
  return without_base64(out);
}

char rule_of(std::string_view line) {
  const std::string_view inner = trimmed(line);
  const bool rule = inner.size() >= 3 && line[0] == inner[0] &&
                    std::string_view("=-~^*+\"#").find(inner[0]) != std::string_view::npos &&
                    inner.find_first_not_of(inner[0]) == std::string_view::npos;
  return rule ? inner[0] : '\0';
}

// Underlined headings take their levels from the order in which their underline characters first
// appear, as in reStructuredText.
void read_prose(std::string_view text, Document& document) {
  if (is_table(text)) return read_delimited(text, document);
  std::string underlines;
  std::string_view line;
  for (int number = 1; !text.empty(); ++number) {
    const std::string_view above = std::exchange(line, take_line(text));
    const std::string_view inner = trimmed(line);
    const char below = rule_of(text.substr(0, text.find('\n')));
    const bool stands_apart = trimmed(above).empty() || rule_of(above) == below;
    if (rule_of(line) != 0) {
      document.separate(Break::kParagraph);
    } else if (!inner.empty() && stands_apart && below != 0) {
      if (underlines.find(below) == std::string::npos) underlines += below;
      document.add_heading(inner, static_cast<int>(underlines.find(below)) + 1, number, number);
    } else {
      document.add(line, number, number);
    }
  }
}

// A definition starts after a blank line, at a line that is not indented or begins with a keyword
// such as "def". A comment directly above a definition therefore stays with it.
void read_code(std::string_view text, Document& document) {
  bool after_blank = false;
  for (int number = 1; !text.empty(); ++number) {
    const std::string_view line = take_line(text);
    const std::string_view inner = trimmed(line);
    if (after_blank && !inner.empty() &&
        (inner.data() == line.data() || begins_definition(inner))) {
      document.separate(Break::kDefinition);
    }
    document.add(line, number, number);
    after_blank = inner.empty();
  }
}

void read_pages(std::string_view text, Document& document) {
  for (int number = 1; !text.empty(); ++number) {
    document.begin_section("", "page");
    for (std::string_view page = take_line(text, '\f'); !page.empty();)
      document.add(take_line(page), number, number);
  }
}

}  // namespace onebit::rag
