// The headings of prose and the definitions of source code.

#include <algorithm>

#include "rag/document.h"

namespace onebit::rag {
namespace {

std::vector<std::string_view> split_lines(std::string_view text) {
  std::vector<std::string_view> lines;
  for (size_t at = 0, end = 0; at < text.size(); at = end + 1) {
    end = std::min(text.find('\n', at), text.size());
    lines.push_back(text.substr(at, end - at));
  }
  return lines;
}

// The character of a line such as "=====", or 0.
char rule_of(std::string_view line) {
  const std::string_view inner = trimmed(line);
  const bool rule = inner.size() >= 3 && line[0] == inner[0] &&
                    std::string_view("=-~^*+\"#").find(inner[0]) != std::string_view::npos &&
                    inner.find_first_not_of(inner[0]) == std::string_view::npos;
  return rule ? inner[0] : '\0';
}

// The level of "## Heading", or 0.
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

// Underlined headings take their levels from the order in which the characters first appear, as in
// reStructuredText.
Document parse_prose(std::string_view text, bool markdown) {
  const std::vector<std::string_view> lines = split_lines(text);
  Document document;
  std::string underlines = markdown ? "=-" : "";
  std::string_view fence;
  for (size_t i = 0; i < lines.size(); ++i) {
    const std::string_view line = lines[i];
    const std::string_view inner = trimmed(line);
    const int number = static_cast<int>(i) + 1;
    const char below = i + 1 < lines.size() ? rule_of(lines[i + 1]) : '\0';
    const bool stands_apart =
        i == 0 || trimmed(lines[i - 1]).empty() || (!markdown && rule_of(lines[i - 1]) == below);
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

// A definition follows a blank line, and is not indented or begins with a word that defines. So it
// keeps the comment above it.
Document parse_code(std::string_view text) {
  Document document;
  bool after_blank = false;
  int number = 0;
  for (const std::string_view line : split_lines(text)) {
    const std::string_view inner = trimmed(line);
    if (after_blank && !inner.empty() &&
        (inner.data() == line.data() || begins_definition(inner))) {
      document.separate(Break::kDefinition);
    }
    ++number;
    document.add(line, number, number);
    after_blank = inner.empty();
  }
  return document;
}

}  // namespace onebit::rag
