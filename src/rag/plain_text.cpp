// The parsers of plain text: they find the headings of prose, the definitions of source code and
// the page breaks of extracted text.

#include <algorithm>
#include <string>
#include <string_view>
#include <utility>

#include "rag/parsers.h"

namespace onebit::rag {
namespace {

// Removes the first line and its terminator from `text`, and returns the line.
std::string_view take_line(std::string_view& text, char terminator = '\n') {
  const std::string_view line = text.substr(0, text.find(terminator));
  text.remove_prefix(std::min(line.size() + 1, text.size()));
  return line;
}

// The character that a horizontal rule or underline such as "=====" repeats, or 0 for any other
// line.
char rule_of(std::string_view line) {
  const std::string_view inner = trimmed(line);
  const bool rule = inner.size() >= 3 && line[0] == inner[0] &&
                    std::string_view("=-~^*+\"#").find(inner[0]) != std::string_view::npos &&
                    inner.find_first_not_of(inner[0]) == std::string_view::npos;
  return rule ? inner[0] : '\0';
}

// The level of a Markdown heading such as "## Usage", or 0 if the line is none.
int hash_level(std::string_view line) {
  const size_t level = line.find_first_not_of('#');
  return level >= 1 && level <= 6 && (line[level] == ' ' || line[level] == '\t')
             ? static_cast<int>(level)
             : 0;
}

bool begins_definition(std::string_view statement) {
  constexpr std::string_view kWords[] = {
      "def ",    "async ",   "class ",     "fn ",     "pub ",  "func ", "function ",
      "public ", "private ", "protected ", "static ", "impl ", "fun ",  "@"};
  return std::ranges::any_of(kWords,
                             [&](std::string_view word) { return statement.starts_with(word); });
}

}  // namespace

// Underlined headings take their levels from the order in which their underline characters first
// appear, as in reStructuredText. In Markdown, "=" is level 1 and "-" is level 2.
Document parse_prose(std::string_view text, bool markdown) {
  Document document;
  std::string underlines = markdown ? "=-" : "";
  std::string_view fence;  // the marks that opened the code block, while one is open
  std::string_view line;
  for (int number = 1; !text.empty(); ++number) {
    const std::string_view above = std::exchange(line, take_line(text));
    const std::string_view inner = trimmed(line);
    const char below = rule_of(text.substr(0, text.find('\n')));
    const bool stands_apart = trimmed(above).empty() || (!markdown && rule_of(above) == below);
    if (!fence.empty()) {
      if (inner.starts_with(fence) && inner.find_first_not_of(fence[0]) == std::string_view::npos)
        fence = {};
      document.add(line, number, number);
    } else if (markdown && (inner.starts_with("```") || inner.starts_with("~~~"))) {
      const std::string_view marks = inner.substr(0, inner.find_first_not_of(inner[0]));
      if (inner.find('`', marks.size()) == std::string_view::npos) fence = marks;
      document.add(line, number, number);
    } else if (markdown && hash_level(line) > 0) {
      document.add_heading(trimmed(line.substr(hash_level(line))), hash_level(line), number,
                           number);
    } else if (rule_of(line) != 0) {
      document.separate(Break::kParagraph);
    } else if (!inner.empty() && stands_apart &&
               (markdown ? below == '=' || below == '-' : below != 0)) {
      if (underlines.find(below) == std::string::npos) underlines += below;
      document.add_heading(inner, static_cast<int>(underlines.find(below)) + 1, number, number);
    } else {
      document.add(line, number, number);
    }
  }
  return document;
}

// A definition starts after a blank line, at a line that is not indented or begins with a keyword
// such as "def". A comment directly above a definition therefore stays with it.
Document parse_code(std::string_view text) {
  Document document;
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
  return document;
}

Document parse_pages(std::string_view text) {
  Document document;
  document.paged = true;
  for (int number = 1; !text.empty(); ++number) {
    for (std::string_view page = take_line(text, '\f'); !page.empty();)
      document.add(take_line(page), number, number);
    document.separate(Break::kHeading);  // so that each chunk cites one page
  }
  return document;
}

}  // namespace onebit::rag
