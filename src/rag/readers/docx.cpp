// The reader of Word files (ECMA-376, part 1, chapter 17). Positions count the paragraphs and table
// rows that hold text, since a file has no pages until it is laid out.

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <map>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "rag/readers/archive.h"
#include "rag/readers/table.h"

namespace onebit::rag {
namespace {

constexpr int kLevels = 9;  // of headings, and of numbered lists
constexpr int kMaxColumns = 1024;

// The "val" of a child such as <w:pStyle w:val="Title"/>.
pugi::xml_attribute value_of(XmlNode node, const char* child) {
  return attribute(node.child(child), "val");
}

std::string roman(int number) {
  constexpr std::pair<int, const char*> kDigits[] = {{100, "c"}, {90, "xc"}, {50, "l"},
                                                     {40, "xl"}, {10, "x"},  {9, "ix"},
                                                     {5, "v"},   {4, "iv"},  {1, "i"}};
  std::string text;
  for (const auto& [value, digits] : kDigits) {
    for (; number >= value; number -= value) text += digits;
  }
  return text;
}

std::string formatted(int number, std::string_view format) {
  std::string text = std::to_string(number);
  if (format.ends_with("Letter") && number >= 1 && number <= 26)
    text.assign(1, static_cast<char>('a' + number - 1));
  if (format.ends_with("Roman") && number >= 1 && number < 400) text = roman(number);
  for (char& c : text) c = format.starts_with("upper") && c >= 'a' ? static_cast<char>(c - 32) : c;
  return text;
}

// Word stores no list's numbers, so they are counted here. A contract is cited by them.
class Numbering {
 public:
  explicit Numbering(Xml part) : part_(std::move(part)) {
    for (const XmlNode each : part_.document_element().children("abstractNum"))
      definitions_[attribute(each, "abstractNumId").as_int()].node = each;
    for (const XmlNode each : part_.document_element().children("num"))
      lists_[attribute(each, "numId").as_int()] = each;
  }

  // The label of the next item of a list, such as "4.2 " or "- ". It is empty for no list.
  std::string next(int list, int level) {
    const auto found = lists_.find(list);
    if (found == lists_.end() || level < 0 || level >= kLevels) return "";
    Definition& definition = definitions_[value_of(found->second, "abstractNumId").as_int()];
    std::array<XmlNode, kLevels> levels;
    for (const XmlNode each : definition.node.children("lvl"))
      levels[std::clamp(attribute(each, "ilvl").as_int(), 0, kLevels - 1)] = each;
    const auto start = [&](int at) { return value_of(levels[at], "start").as_int(1) % 1'000'000; };
    std::array<int, kLevels>& counts = definition.counts;
    if (begun_.insert(list).second) {
      for (const XmlNode each : found->second.children("lvlOverride")) {
        const int at = std::clamp(attribute(each, "ilvl").as_int(), 0, kLevels - 1);
        if (const pugi::xml_attribute first = value_of(each, "startOverride"))
          counts[at] = first.as_int() % 1'000'000 - start(at);
      }
    }
    ++counts[level];
    std::fill(counts.begin() + level + 1, counts.end(), 0);
    if (value_of(levels[level], "numFmt").value() == std::string_view("bullet")) return "- ";
    std::string label;
    for (const char* c = value_of(levels[level], "lvlText").value(); *c != '\0'; ++c) {
      if (*c != '%' || c[1] < '1' || c[1] > '9') {
        label += *c;
        continue;
      }
      const int at = *++c - '1';
      label += formatted(start(at) + std::max(counts[at], 1) - 1,
                         value_of(levels[at], "numFmt").value());
    }
    return label.empty() ? label : label + " ";
  }

 private:
  struct Definition {
    XmlNode node;
    std::array<int, kLevels> counts{};  // the items so far at each level
  };

  Xml part_;
  std::map<int, Definition> definitions_;
  std::map<int, XmlNode> lists_;
  std::set<int> begun_;
};

class DocxReader {
 public:
  DocxReader(Archive& archive, const Relationships& links, Document& document)
      : document_(document),
        styles_part_(archive.optional_xml(links.first_of_type("styles"))),
        numbering_(archive.optional_xml(links.first_of_type("numbering"))) {
    for (const XmlNode style : styles_part_.document_element().children("style"))
      styles_[attribute(style, "styleId").value()] = style;
    for (const std::string kind : {"footnote", "endnote", "comment"}) {
      const Xml notes = archive.optional_xml(links.first_of_type(kind + "s"));
      for (const XmlNode note : notes.document_element().children(kind.c_str()))
        notes_[kind + "Reference" + attribute(note, "id").value()] = on_one_line(text_of(note));
    }
  }

  // Reads the paragraphs and tables in `node`.
  void read_blocks(XmlNode node) {
    for (const XmlNode child : node.children()) {
      if (is(child, "p")) {
        read_paragraph(child);
      } else if (is(child, "tbl")) {
        read_table(child);
      } else if (!is_left_out(child)) {
        read_blocks(child);
      }
    }
  }

  std::string text_of(XmlNode node) {
    std::string text;
    append_text(node, text);
    return text;
  }

 private:
  // Deleted text of tracked changes, properties, and the second copy that Word keeps of a text box.
  static bool is_left_out(XmlNode node) {
    return is(node, "del") || is(node, "moveFrom") || is(node, "Fallback") || is(node, "rt") ||
           std::string_view(node.name()).ends_with("Pr");
  }

  void append_text(XmlNode node, std::string& text) {
    for (const XmlNode child : node.children()) {
      const std::string_view name = child.name();
      if (name == "t") {
        text += child.text().get();
      } else if (name == "tab" || name == "br" || name == "cr" || name == "noBreakHyphen") {
        text += name == "tab" ? '\t' : name == "noBreakHyphen" ? '-' : '\n';
      } else if (name.ends_with("Reference")) {
        const auto note = notes_.extract(std::string(name) + attribute(child, "id").value());
        const std::string_view kind = name.starts_with("comment") ? "comment" : "note";
        if (!note.empty()) text += fmt::format(" [{}: {}]", kind, note.mapped());
      } else if (name == "p") {
        if (!text.empty() && text.back() != '\n') text += '\n';
        text += label_of(child);
        append_text(child, text);
        text += '\n';
      } else if (!is_left_out(child)) {
        append_text(child, text);
      }
    }
  }

  // A paragraph's own properties, then those of its style and of the styles that it is based on.
  std::vector<XmlNode> sources_of(XmlNode paragraph) const {
    constexpr size_t kMaxBases = 16;
    std::vector<XmlNode> sources{paragraph};
    auto style = styles_.find(value_of(paragraph.child("pPr"), "pStyle").value());
    for (; style != styles_.end() && sources.size() < kMaxBases;
         style = styles_.find(value_of(style->second, "basedOn").value()))
      sources.push_back(style->second);
    return sources;
  }

  // 1 for the document's title, 2 for "Heading 1" and so on, or 0 for no heading.
  int level_of(XmlNode paragraph) const {
    for (const XmlNode source : sources_of(paragraph)) {
      const std::string name = lower_ascii(value_of(source, "name").value());
      if (name == "title") return 1;
      if (name.size() == 9 && name.starts_with("heading ") && name[8] >= '1' && name[8] <= '9')
        return name[8] - '0' + 1;
      if (const pugi::xml_attribute outline = value_of(source.child("pPr"), "outlineLvl"))
        return outline.as_uint() < kLevels ? outline.as_int() + 2 : 0;
    }
    return 0;
  }

  std::string label_of(XmlNode paragraph) {
    pugi::xml_attribute level;
    for (const XmlNode source : sources_of(paragraph)) {
      const XmlNode list = source.child("pPr").child("numPr");
      if (!level) level = value_of(list, "ilvl");
      if (const pugi::xml_attribute id = value_of(list, "numId"))
        return numbering_.next(id.as_int(), level.as_int());
    }
    return "";
  }

  void read_paragraph(XmlNode paragraph) {
    const std::string label = label_of(paragraph);
    const std::string text = text_of(paragraph);
    if (trimmed(text).empty()) return;
    ++position_;
    if (const int level = level_of(paragraph); level > 0) {
      document_.add_heading(on_one_line(label + text), level, position_, position_);
    } else {
      document_.add_paragraph(label + text, position_);
    }
  }

  // The children of this name, also those inside content controls and tracked insertions.
  static void collect(XmlNode node, std::string_view name, std::vector<XmlNode>& found) {
    for (const XmlNode child : node.children()) {
      if (is(child, name)) {
        found.push_back(child);
      } else if (!is_left_out(child)) {
        collect(child, name, found);
      }
    }
  }

  void read_table(XmlNode node) {
    Table table;
    std::vector<XmlNode> rows;
    collect(node, "tr", rows);
    std::map<int, std::string> above;  // by column: the text that a vertical merge repeats
    for (const XmlNode row : rows) {
      std::vector<XmlNode> cells;
      collect(row, "tc", cells);
      if (rows.size() == 1 && cells.size() == 1) return read_blocks(cells[0]);  // only a frame
      ++position_;
      int column = std::clamp(value_of(row.child("trPr"), "gridBefore").as_int(), 0, kMaxColumns);
      for (const XmlNode cell : cells) {
        const XmlNode properties = cell.child("tcPr");
        const bool continues = !properties.child("vMerge").empty() &&
                               value_of(properties, "vMerge").value() != std::string("restart");
        if (!continues) above[column] = text_of(cell);
        table.set(position_, column, above[column]);
        column += std::clamp(value_of(properties, "gridSpan").as_int(), 1, kMaxColumns);
        if (column > kMaxColumns) break;
      }
      if (!row.child("trPr").child("tblHeader").empty()) table.mark_header(position_);
    }
    table.write(document_);
  }

  Document& document_;
  Xml styles_part_;
  Numbering numbering_;
  std::map<std::string, XmlNode> styles_;     // by id
  std::map<std::string, std::string> notes_;  // by the name and id of the element that refers to it
  int position_ = 0;
};

}  // namespace

void read_docx(Archive& archive, const std::string& part, Document& document) {
  const Relationships links(archive, part);
  DocxReader reader(archive, links, document);
  document.begin_section("", "paragraph");
  reader.read_blocks(archive.xml(part).document_element().child("body"));
  std::vector<std::string> margins;
  for (const char* type : {"header", "footer"}) {
    for (const std::string& margin : links.of_type(type))
      margins.push_back(reader.text_of(archive.xml(margin)));
  }
  add_margins(margins, document);
}

}  // namespace onebit::rag
