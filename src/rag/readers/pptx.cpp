// The reader of PowerPoint files (ECMA-376, part 1, chapters 19 and 21): each slide's title, text,
// tables, diagrams and speaker's notes.

#include <string>
#include <string_view>

#include "rag/readers/archive.h"
#include "rag/readers/table.h"

namespace onebit::rag {
namespace {

void append_text(XmlNode node, std::string& text) {
  for (const XmlNode child : node.children()) {
    if (is(child, "t") && is(node, "r")) text += child.text().get();
    if (is(child, "t") && is(node, "fld")) text += child.text().get();
    if (!is(child, "Fallback")) append_text(child, text);
    if ((is(child, "p") || is(child, "br")) && !text.ends_with('\n')) text += '\n';
  }
}

std::string text_of(XmlNode node) {
  std::string text;
  append_text(node, text);
  return text;
}

// What a shape stands for in the slide's layout, such as "title" or "sldNum".
std::string_view role_of(XmlNode shape) {
  return attribute(shape.child("nvSpPr").child("nvPr").child("ph"), "type").value();
}

bool is_title(XmlNode shape) { return role_of(shape) == "title" || role_of(shape) == "ctrTitle"; }

void read_table(XmlNode node, Document& document) {
  Table table;
  int number = 0;
  for (const XmlNode row : node.children("tr")) {
    ++number;
    int column = 0;
    for (const XmlNode cell : row.children("tc")) {
      table.set(number, column, text_of(cell));
      table.merge_down(number, column++, number + attribute(cell, "rowSpan").as_int(1) % 1000 - 1);
    }
  }
  table.write(document);
}

// Reads the shapes in `node`, except the slide's title, number, date and footer.
void read_shapes(XmlNode node, XmlNode title, Document& document) {
  for (const XmlNode child : node.children()) {
    const std::string_view role = role_of(child);
    if (child == title || is(child, "Fallback") || role == "sldNum" || role == "dt" ||
        role == "ftr" || role == "hdr")
      continue;
    if (is(child, "txBody")) {
      document.add_paragraph(text_of(child), 0);
    } else if (is(child, "tbl")) {
      read_table(child, document);
    } else {
      read_shapes(child, title, document);
    }
  }
}

}  // namespace

void read_pptx(Archive& archive, const std::string& part, Document& document) {
  const Relationships slides(archive, part);
  const Xml index = archive.xml(part);
  int number = 0;
  for (const XmlNode entry : index.document_element().child("sldIdLst").children("sldId")) {
    const std::string name = slides.target_of(entry);
    const Xml slide = archive.xml(name);
    const XmlNode title = slide.find_node(is_title);
    document.begin_section("", "slide");
    document.position = ++number;
    document.close_headings(1);
    document.add_heading(on_one_line(text_of(title)), 1, number, number);
    read_shapes(slide, title, document);
    const Relationships links(archive, name);
    for (const std::string& diagram : links.of_type("diagramData"))
      document.add_paragraph(text_of(archive.xml(diagram)), number);
    read_shapes(archive.optional_xml(links.first_of_type("notesSlide")), {}, document);
  }
}

}  // namespace onebit::rag
