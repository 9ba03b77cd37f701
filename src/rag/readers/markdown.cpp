// The reader of Markdown. cmark-gfm finds the headings, code blocks and tables; the text itself is
// kept as it was written.

#include <cmark-gfm-core-extensions.h>
#include <cmark-gfm.h>

#include <algorithm>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "rag/readers/readers.h"

namespace onebit::rag {
namespace {

struct SourceLine {
  enum Role : uint8_t { kText, kCode, kHeading, kHeaderRow, kRow, kDropped };

  std::string_view text;
  Role role = kText;
  uint8_t level = 0;  // of a heading
};

// The bytes of YAML front matter, whose last line CommonMark would take for a heading's underline.
size_t front_matter_bytes(std::string_view text) {
  const size_t end = text.starts_with("---\n") ? text.find("\n---", 3) : std::string_view::npos;
  if (end == std::string_view::npos) return 0;
  std::string_view rest = text.substr(4);
  const std::string_view first = take_line(rest);
  return first.find(':') == std::string_view::npos ? 0 : end + 4;
}

// The text of a line such as "## Usage ##".
std::string_view without_hashes(std::string_view line) {
  line = trimmed(line.substr(std::min(line.find_first_not_of('#'), line.size())));
  const size_t last = line.find_last_not_of('#');
  return last != std::string_view::npos && line[last] == ' ' ? trimmed(line.substr(0, last)) : line;
}

// Sets the roles of `lines`, whose index is the line's number less 1.
void mark_blocks(std::string_view text, std::vector<SourceLine>& lines) {
  cmark_gfm_core_extensions_ensure_registered();
  const std::unique_ptr<cmark_parser, void (*)(cmark_parser*)> parser(
      cmark_parser_new(CMARK_OPT_DEFAULT), cmark_parser_free);
  cmark_parser_attach_syntax_extension(parser.get(), cmark_find_syntax_extension("table"));
  const size_t skipped = front_matter_bytes(text);
  const std::string blank_lines(std::ranges::count(text.substr(0, skipped), '\n'), '\n');
  cmark_parser_feed(parser.get(), blank_lines.data(), blank_lines.size());
  cmark_parser_feed(parser.get(), text.data() + skipped, text.size() - skipped);
  const std::unique_ptr<cmark_node, void (*)(cmark_node*)> root(cmark_parser_finish(parser.get()),
                                                                cmark_node_free);
  const std::unique_ptr<cmark_iter, void (*)(cmark_iter*)> walk(cmark_iter_new(root.get()),
                                                                cmark_iter_free);
  const auto mark = [&](int number, SourceLine::Role role) {
    if (number >= 1 && number <= std::ssize(lines)) lines[number - 1].role = role;
  };
  for (cmark_event_type event; (event = cmark_iter_next(walk.get())) != CMARK_EVENT_DONE;) {
    if (event != CMARK_EVENT_ENTER) continue;
    cmark_node* node = cmark_iter_get_node(walk.get());
    const int first = cmark_node_get_start_line(node);
    const std::string_view type = cmark_node_get_type_string(node);
    if (type == "code_block") {
      for (int at = first; at <= cmark_node_get_end_line(node); ++at) mark(at, SourceLine::kCode);
    } else if (type == "heading" && cmark_node_parent(node) == root.get()) {
      // The title of an underlined heading is taken from its last line.
      int at = first;
      const auto is_underline = [&](int number) {
        const std::string_view line = trimmed(lines[number - 1].text);
        return line.find_first_not_of("=-") == std::string_view::npos;
      };
      const bool underlined = !trimmed(lines[at - 1].text).starts_with('#');
      while (underlined && at < std::ssize(lines) && !is_underline(at + 1)) ++at;
      mark(at, SourceLine::kHeading);
      lines[at - 1].level = static_cast<uint8_t>(cmark_node_get_heading_level(node));
      if (underlined) mark(at + 1, SourceLine::kDropped);
    } else if (type == "table_row") {
      mark(first, SourceLine::kRow);
      // cmark-gfm gives a header the line of a paragraph that touches it, so count from row 1.
      if (cmark_node_previous(cmark_node_previous(node)) == nullptr) {
        mark(first - 2, SourceLine::kHeaderRow);
        mark(first - 1, SourceLine::kDropped);
      }
    }
  }
}

}  // namespace

void read_markdown(std::string_view text, Document& document) {
  std::vector<SourceLine> lines;
  for (std::string_view rest = text; !rest.empty();) lines.push_back({take_line(rest)});
  mark_blocks(text, lines);
  int number = 0;
  for (const SourceLine& line : lines) {
    ++number;
    const std::string_view inner = trimmed(line.text);
    if (inner.empty() || (line.role == SourceLine::kText && rule_of(line.text) != 0)) {
      document.separate(Break::kParagraph);
    } else if (line.role == SourceLine::kHeading) {
      document.add_heading(without_hashes(inner), line.level, number, number);
      if (number < std::ssize(lines) && lines[number].role == SourceLine::kDropped)
        document.separate(Break::kParagraph);
    } else if (line.role == SourceLine::kHeaderRow) {
      document.add_header_row(line.text, number, number);
    } else if (line.role == SourceLine::kRow) {
      document.add_row(line.text, number, number);
    } else if (line.role != SourceLine::kDropped) {
      document.add(line.text, number, number);
    }
  }
}

}  // namespace onebit::rag
