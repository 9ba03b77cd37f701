// The reader of OpenDocument texts, spreadsheets and presentations (ODF 1.3, part 3). A text's
// positions count the paragraphs and table rows that hold text.

#include <fmt/core.h>

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "base/fail.h"
#include "rag/readers/archive.h"
#include "rag/readers/table.h"

namespace onebit::rag {
namespace {

constexpr int kMaxColumns = 16'384;
constexpr int kMaxRows = 1 << 24;

// Deleted text of tracked changes, and data that is no text.
bool is_left_out(XmlNode node) {
  const std::string_view role = attribute(node, "class").value();
  return is(node, "tracked-changes") || is(node, "binary-data") || is(node, "note-citation") ||
         is(node, "ruby-text") || is(node, "forms") ||
         std::string_view(node.name()).ends_with("-source") || role == "page-number" ||
         role == "date-time" || role == "footer" || role == "header";
}

bool is_paragraph(XmlNode node) { return is(node, "p") || is(node, "h"); }

// `in_paragraph` says whether the text nodes of `node` count, or are only indentation.
void append_text(XmlNode node, bool in_paragraph, std::string& text) {
  for (const XmlNode child : node.children()) {
    if (child.type() != pugi::node_element) {
      if (in_paragraph) text += child.value();
    } else if (is(child, "s") || is(child, "tab") || is(child, "line-break")) {
      text += is(child, "s") ? ' ' : is(child, "tab") ? '\t' : '\n';
    } else if (is(child, "note") || is(child, "annotation")) {
      std::string note;
      append_text(child, false, note);
      text += fmt::format(" [{}: {}]", is(child, "note") ? "note" : "comment", on_one_line(note));
    } else if (is_paragraph(child)) {
      if (!text.empty() && text.back() != '\n') text += '\n';
      append_text(child, true, text);
      text += '\n';
    } else if (!is_left_out(child)) {
      append_text(child, in_paragraph && !is(child, "frame"), text);
    }
  }
}

std::string text_of(XmlNode node) {
  std::string text;
  append_text(node, is_paragraph(node), text);
  return text;
}

int count_of(XmlNode node, std::string_view name, int most) {
  return std::clamp(attribute(node, name).as_int(1), 1, most);
}

// Adds the rows in `node` to `table`. `number` is that of the latest row. A spreadsheet stores
// equal neighbours once, with a count, and so ends in one empty row that is repeated a million
// times.
void collect_rows(XmlNode node, Table& table, int& number) {
  for (const XmlNode row : node.children()) {
    if (is(row, "table-header-rows") || is(row, "table-rows") || is(row, "table-row-group"))
      collect_rows(row, table, number);
    if (!is(row, "table-row") || number >= kMaxRows) continue;
    const int repeats = count_of(row, "number-rows-repeated", kMaxRows);
    int column = 0;
    for (const XmlNode cell : row.children()) {
      if (cell.type() != pugi::node_element || column >= kMaxColumns) continue;
      const int columns = count_of(cell, "number-columns-repeated", kMaxColumns);
      // A date is shown as its writer's country writes it, which is ambiguous to others.
      std::string text = attribute(cell, "date-value").value();
      std::ranges::replace(text, 'T', ' ');
      if (text.empty() && is(cell, "table-cell")) text = text_of(cell);
      const int copies = trimmed(text).empty() ? 0 : repeats;
      for (int down = 1; down <= copies; ++down) {
        for (int across = 0; across < columns; ++across)
          table.set(number + down, column + across, text);
      }
      table.merge_down(number + 1, column,
                       number + count_of(cell, "number-rows-spanned", kMaxRows));
      column += columns;
    }
    number += repeats;
  }
}

class TextReader {
 public:
  TextReader(XmlNode root, Document& document) : document_(document) {
    for (const XmlNode style : root.child("automatic-styles").children("style")) {
      if (attribute(style, "parent-style-name").value() == title_styles_.front())
        title_styles_.emplace_back(attribute(style, "name").value());
    }
    std::ranges::sort(title_styles_);
  }

  // Reads the paragraphs and tables in `node`, except those in `skipped`.
  void read_blocks(XmlNode node, XmlNode skipped = {}) {
    for (const XmlNode child : node.children()) {
      if (is_paragraph(child)) {
        read_paragraph(child);
      } else if (is(child, "table")) {
        Table table;
        collect_rows(child, table, position_);
        table.write(document_);
      } else if (child != skipped && !is_left_out(child)) {
        read_blocks(child, skipped);
      }
    }
  }

 private:
  void read_paragraph(XmlNode paragraph) {
    const std::string text = text_of(paragraph);
    if (trimmed(text).empty()) return;
    ++position_;
    const std::string style = attribute(paragraph, "style-name").value();
    if (std::ranges::binary_search(title_styles_, style)) {
      document_.add_heading(on_one_line(text), 1, position_, position_);
    } else if (is(paragraph, "h")) {
      document_.add_heading(on_one_line(text), count_of(paragraph, "outline-level", 10) + 1,
                            position_, position_);
    } else {
      document_.add_paragraph(is(paragraph.parent(), "list-item") ? "- " + text : text, position_);
    }
  }

  Document& document_;
  std::vector<std::string> title_styles_{"Title"};
  int position_ = 0;
};

}  // namespace

void read_opendocument(Archive& archive, Document& document) {
  const Xml manifest = archive.xml("META-INF/manifest.xml");
  if (!descendant(manifest, "encryption-data").empty())
    fail(ErrorCode::kUnsupported, "it is locked with a password");
  const Xml content = archive.xml("content.xml");
  const XmlNode body = content.document_element().child("body");
  for (const XmlNode sheet : body.child("spreadsheet").children("table")) {
    Table table;
    int number = 0;
    collect_rows(sheet, table, number);
    table.write_sheet(document, attribute(sheet, "name").value());
  }
  TextReader reader(content.document_element(), document);
  document.begin_section("", "paragraph");
  reader.read_blocks(body.child("text"));
  if (!body.child("text").empty()) {
    std::vector<std::string> margins;
    const Xml styles = archive.optional_xml("styles.xml");
    for (const XmlNode page : styles.document_element().child("master-styles").children()) {
      for (const XmlNode margin : page.children()) margins.push_back(text_of(margin));
    }
    add_margins(margins, document);
  }
  int number = 0;
  for (const XmlNode slide : body.child("presentation").children("page")) {
    const XmlNode title = slide.find_child(
        [](XmlNode shape) { return attribute(shape, "class").value() == std::string("title"); });
    document.begin_section("", "slide");
    document.position = ++number;
    document.close_headings(1);
    document.add_heading(on_one_line(text_of(title)), 1, number, number);
    reader.read_blocks(slide, title);
  }
}

}  // namespace onebit::rag
