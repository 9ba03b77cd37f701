// The reader of HTML: it keeps the text that a browser shows of a page, without the navigation.
// Gumbo builds the tree.

#include <gumbo.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <cstdlib>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "base/fail.h"
#include "rag/readers/child.h"
#include "rag/readers/readers.h"
#include "rag/readers/table.h"

namespace onebit::rag {
namespace {

constexpr int kMaxColumns = 1000;
constexpr int kMaxOpenElements = 2000;
constexpr int kTermLevel = 7;  // the terms of definition lists are headings below <h6>

// Whether the tag is in `names`, a list with a space before and after each name.
bool is_one_of(GumboTag tag, std::string_view names) {
  return tag != GUMBO_TAG_UNKNOWN &&
         names.find(fmt::format(" {} ", gumbo_normalized_tagname(tag))) != std::string_view::npos;
}

constexpr std::string_view kVoidElements =
    " area base br col embed hr img input link meta source track wbr ";

// The length of the start tag that begins `text`, up to its ">", or 0 if it has no end.
size_t tag_length(std::string_view text) {
  char quote = 0;
  for (size_t at = 1; at < text.size() && text[at] != '<'; ++at) {
    if (quote == 0 && text[at] == '>') return at + 1;
    if (text[at] == quote) {
      quote = 0;
    } else if (quote == 0 && text[at - 1] == '=' && (text[at] == '"' || text[at] == '\'')) {
      quote = text[at];
    }
  }
  return 0;
}

// Rewrites what XHTML has and HTML lacks, without moving any text to another line. To HTML,
// <script/> opens an element that never ends, and CDATA is a comment.
std::string as_html(std::string_view text) {
  constexpr std::string_view kCdata = "<![CDATA[";
  std::string html;
  for (size_t open = 0; (open = text.find('<')) != std::string_view::npos;) {
    html += text.substr(0, open);
    text.remove_prefix(open);
    if (text.starts_with(kCdata)) {
      const size_t end = std::min(text.find("]]>"), text.size());
      const std::string_view data = text.substr(kCdata.size(), end - kCdata.size());
      // One that is left open, or that a script's end tag interrupts, is no CDATA to a browser.
      if (end == text.size() || data.find("</script") != std::string_view::npos) {
        html += text.substr(0, end);
        text.remove_prefix(end);
        continue;
      }
      for (const char c : data) html += c == '<' ? "&lt;" : c == '&' ? "&amp;" : std::string(1, c);
      text.remove_prefix(end + 3);
      continue;
    }
    const std::string_view tag = text.substr(0, std::max<size_t>(tag_length(text), 1));
    text.remove_prefix(tag.size());
    const std::string_view name = tag.substr(1, tag.find_first_of(" \t\n/>") - 1);
    const bool closes_itself = tag.ends_with("/>") && !name.empty() &&
                               (tag.size() == name.size() + 3 ||
                                std::string_view(" \t\n\"'").find(tag[tag.size() - 3]) != tag.npos);
    if (closes_itself && !is_one_of(gumbo_tagn_enum(name.data(), name.size()), kVoidElements)) {
      html += fmt::format("{}></{}>", tag.substr(0, tag.size() - 2), name);
    } else {
      html += tag;
    }
  }
  return html += text;
}

// Throws for a page nested so deeply that parsing would time out: Gumbo's time is quadratic in the
// depth. It counts the elements that stay open, leaving out those that close by themselves.
void refuse_deep_nesting(std::string_view html) {
  std::array<int, GUMBO_TAG_LAST + 1> open{};
  int total = 0;
  for (size_t at = html.find('<'); at != std::string_view::npos; at = html.find('<', at + 1)) {
    const bool closes = html.substr(at + 1, 1) == "/";
    std::string_view name = html.substr(at + (closes ? 2 : 1), 32);
    name = name.substr(0, name.find_first_of(" \t\n/>"));
    if (name.empty() || std::isalpha(static_cast<unsigned char>(name[0])) == 0) continue;
    const GumboTag tag = gumbo_tagn_enum(name.data(), name.size());
    if (is_one_of(tag, kVoidElements) || is_one_of(tag, " dd dt li option p td th tr ")) continue;
    const int change = closes ? -std::min(open[tag], 1) : 1;
    open[tag] += change;
    total += change;
    if (total > kMaxOpenElements)
      fail(ErrorCode::kUnsupported, "its elements nest more than {} deep", kMaxOpenElements);
  }
}

const char* attribute(const GumboElement& element, const char* name) {
  const GumboAttribute* found = gumbo_get_attribute(&element.attributes, name);
  return found != nullptr ? found->value : "";
}

// The children of a node that are elements with one of these tags.
std::vector<const GumboNode*> children(const GumboNode& node, std::string_view tags) {
  std::vector<const GumboNode*> found;
  for (void* each : std::span(node.v.element.children.data, node.v.element.children.length)) {
    const auto* child = static_cast<const GumboNode*>(each);
    if (child->type == GUMBO_NODE_ELEMENT && is_one_of(child->v.element.tag, tags))
      found.push_back(child);
  }
  return found;
}

// Whether a table is a page's layout, whose cells hold tables, headings or code, rather than data.
bool is_layout(const GumboNode& node, int depth) {
  const GumboVector& all = node.v.element.children;
  return depth > kMaxOpenElements ||
         std::ranges::any_of(std::span(all.data, all.length), [&](void* each) {
           const auto* child = static_cast<const GumboNode*>(each);
           return child->type == GUMBO_NODE_ELEMENT &&
                  (is_one_of(child->v.element.tag, " table h1 h2 h3 h4 h5 h6 pre ") ||
                   is_layout(*child, depth + 1));
         });
}

// Collects a tree's text into lines, headings and tables.
class Walker {
 public:
  Walker(Document& document, HtmlTitle title) : document_(document), title_(title) {}

  // Ends the line, as a heading if `level` is positive. Returns false if it had no text.
  bool flush(int level = 0) {
    const bool any = first_ != 0;
    if (any && level > 0)
      document_.add_heading(text_, level, first_, last_,
                            level < kTermLevel ? Break::kHeading : Break::kDefinition);
    if (any && level == 0) document_.add(text_, first_, last_);
    text_.clear();
    first_ = 0;
    return any;
  }

  void walk(const GumboNode& node, int depth) {
    if (node.type == GUMBO_NODE_TEXT || node.type == GUMBO_NODE_WHITESPACE ||
        node.type == GUMBO_NODE_CDATA) {
      return append(node.v.text.text, static_cast<int>(node.v.text.start_pos.line));
    }
    if (node.type != GUMBO_NODE_ELEMENT) return;
    if (depth > kMaxOpenElements)
      fail(ErrorCode::kUnsupported, "its elements nest more than {} deep", kMaxOpenElements);
    const GumboElement& element = node.v.element;
    if (is_one_of(element.tag, " script style nav noscript svg ") ||
        attribute(element, "role") == std::string_view("navigation") ||
        (element.tag == GUMBO_TAG_TITLE && title_ == HtmlTitle::kDrop))
      return;
    if (element.tag == GUMBO_TAG_TABLE && !joined_ && read_table(node, depth)) return;
    const int level = heading_level(element.tag);
    const bool block =
        level > 0 ||
        is_one_of(element.tag,
                  " address article aside blockquote details div dl figure footer form "
                  "header hr main ol p pre section table ul ");
    const bool line = block || is_one_of(element.tag, " br caption dd figcaption li summary tr ");
    // A browser draws these apart from their neighbours, though the source may have no space.
    const bool apart = is_one_of(element.tag, " button label legend option select textarea ");
    if (line) end_line(block, 0);
    if (apart) append(" ", last_);
    if ((element.tag == GUMBO_TAG_TD || element.tag == GUMBO_TAG_TH) && !trimmed(text_).empty())
      text_ += text_.ends_with(' ') ? "| " : " | ";
    // A table cell that holds one paragraph stays on its row's line.
    const bool cell = element.tag == GUMBO_TAG_TD && element.children.length <= 3;
    const bool joined =
        std::exchange(joined_, level > 0 || (cell && holds_one_paragraph(element)) || joined_);
    const bool verbatim = std::exchange(verbatim_, verbatim_ || element.tag == GUMBO_TAG_PRE);
    lists_ += element.tag == GUMBO_TAG_DL ? 1 : 0;
    for (void* child : std::span(element.children.data, element.children.length))
      walk(*static_cast<GumboNode*>(child), depth + 1);
    joined_ = joined;
    verbatim_ = verbatim;
    if (apart) append(" ", last_);
    if (line) end_line(block, level);
    if (element.tag == GUMBO_TAG_DL) document_.close_headings(kTermLevel + lists_--);
  }

 private:
  // Reads a table of data. Returns false, having read nothing, if it only lays out the page.
  bool read_table(const GumboNode& node, int depth) {
    if (is_layout(node, depth)) return false;
    std::vector<std::vector<const GumboNode*>> rows;
    for (const GumboNode* group : children(node, " thead tbody tfoot ")) {
      for (const GumboNode* row : children(*group, " tr "))
        rows.push_back(children(*row, " td th "));
    }
    if (rows.size() < 2 || std::ranges::all_of(rows, [](auto& row) { return row.size() < 2; }))
      return false;
    end_line(true, 0);
    for (const GumboNode* caption : children(node, " caption ")) walk(*caption, depth + 1);
    Table table;
    std::vector<int> taken_until(kMaxColumns);  // by column: the last row that a cell above spans
    int number = 0;
    joined_ = true;
    for (const std::vector<const GumboNode*>& cells : rows) {
      ++number;
      int column = 0;
      for (const GumboNode* cell : cells) {
        while (column < kMaxColumns && taken_until[column] >= number) ++column;
        if (column == kMaxColumns)
          fail(ErrorCode::kUnsupported, "a table has more than {} columns", kMaxColumns);
        const auto span = [&](const char* name, int most) {
          const long count = std::strtol(attribute(cell->v.element, name), nullptr, 10);
          return static_cast<int>(std::clamp<long>(count, 1, most));
        };
        walk(*cell, depth + 1);
        table.set(number, column, std::exchange(text_, {}));
        const int last_row = number + span("rowspan", 1 << 16) - 1;
        table.merge_down(number, column, last_row);
        for (int left = span("colspan", std::max((kMaxColumns - column) / 2, 1)); left > 0; --left)
          taken_until[column++] = last_row;
      }
      table.locate(number, std::exchange(first_, 0), last_);
      const auto is_header = [](const GumboNode* cell) {
        return cell->v.element.tag == GUMBO_TAG_TH;
      };
      if (std::ranges::all_of(cells, is_header)) table.mark_header(number);
    }
    joined_ = false;
    table.write(document_);
    return true;
  }

  static bool holds_one_paragraph(const GumboElement& element) {
    return std::ranges::all_of(
        std::span(element.children.data, element.children.length), [](void* child) {
          const auto* node = static_cast<const GumboNode*>(child);
          return node->type != GUMBO_NODE_ELEMENT || node->v.element.tag == GUMBO_TAG_P;
        });
  }

  int heading_level(GumboTag tag) const {
    if (tag >= GUMBO_TAG_H1 && tag <= GUMBO_TAG_H6) return static_cast<int>(tag) - GUMBO_TAG_H1 + 1;
    return tag == GUMBO_TAG_TITLE ? 1 : tag == GUMBO_TAG_DT ? kTermLevel + lists_ : 0;
  }

  void append(std::string_view text, int line) {
    if (text == "\u00B6") return;  // the permalink that Sphinx puts after a heading
    for (const char c : text) {
      const bool space = c == ' ' || c == '\t' || c == '\n' || c == '\r' || c == '\f';
      if (c == '\n' && verbatim_ && !joined_) {
        if (!flush()) document_.separate(Break::kParagraph);
      } else if (!space || verbatim_ || (!text_.empty() && text_.back() != ' ')) {
        text_ += space && (!verbatim_ || c == '\n') ? ' ' : c;
      }
      if (!space && first_ == 0) first_ = line;
      if (!space) last_ = line;
      line += c == '\n' ? 1 : 0;
    }
  }

  void end_line(bool block, int level) {
    if (joined_) return append(" ", last_);
    flush(level);
    if (block) document_.separate(Break::kParagraph);
  }

  Document& document_;
  const HtmlTitle title_;
  std::string text_;  // the line so far
  int first_ = 0;     // the first and last HTML line of text_; first_ is 0 while it is blank
  int last_ = 0;
  int lists_ = 0;          // the number of open <dl> elements
  bool verbatim_ = false;  // within <pre>, where white space is kept
  bool joined_ = false;    // within a heading or a short cell, where blocks do not end the line
};

}  // namespace

void read_html(std::string_view text, Document& document, HtmlTitle title) {
  const std::string html = as_html(text);
  refuse_deep_nesting(html);
  GumboOptions options = kGumboDefaultOptions;
  options.allocator = [](void* /*context*/, size_t size) { return allocate_or_exit(size); };
  options.max_errors = 0;
  const auto destroy = [&](GumboOutput* output) { gumbo_destroy_output(&options, output); };
  const std::unique_ptr<GumboOutput, decltype(destroy)> tree(
      gumbo_parse_with_options(&options, html.data(), html.size()), destroy);
  Walker walker(document, title);
  walker.walk(*tree->root, 0);
  walker.flush();
}

}  // namespace onebit::rag
