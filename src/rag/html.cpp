// The text that a browser shows of a page, without its navigation.

#include <gumbo.h>

#include <algorithm>
#include <array>
#include <memory>
#include <span>

#include "base/fail.h"
#include "rag/document.h"

namespace onebit::rag {
namespace {

constexpr int kMaxOpenElements = 2000;
constexpr int kTermLevel = 7;  // the terms of definition lists are headings below <h6>

bool is_one_of(GumboTag tag, std::string_view names) {
  return tag != GUMBO_TAG_UNKNOWN &&
         names.find(fmt::format(" {} ", gumbo_normalized_tagname(tag))) != std::string_view::npos;
}

// The parser takes time quadratic in the depth, and frees its tree by recursion. This counts the
// elements that stay open, leaving out those that close by themselves.
void refuse_deep_nesting(std::string_view html) {
  std::array<int, GUMBO_TAG_LAST + 1> open{};
  int total = 0;
  for (size_t at = html.find('<'); at != std::string_view::npos; at = html.find('<', at + 1)) {
    const bool closes = html.substr(at + 1, 1) == "/";
    std::string_view name = html.substr(at + (closes ? 2 : 1), 32);
    name = name.substr(0, name.find_first_of(" \t\n/>"));
    if (name.empty() || std::isalpha(static_cast<unsigned char>(name[0])) == 0) continue;
    const GumboTag tag = gumbo_tagn_enum(name.data(), name.size());
    if (is_one_of(tag,
                  " area base br col dd dt embed hr img input li link meta option p source td th "
                  "tr track wbr "))
      continue;
    const std::string_view rest = html.substr(at + 1, html.find_first_of("<>", at + 1) - at - 1);
    if (tag == GUMBO_TAG_UNKNOWN && rest.ends_with('/')) continue;  // as in SVG
    const int change = closes ? -std::min(open[tag], 1) : 1;
    open[tag] += change;
    total += change;
    if (total > kMaxOpenElements)
      fail(ErrorCode::kUnsupported, "its elements nest more than {} deep", kMaxOpenElements);
  }
}

std::string_view attribute(const GumboElement& element, const char* name) {
  const GumboAttribute* found = gumbo_get_attribute(&element.attributes, name);
  return found != nullptr ? found->value : "";
}

class Walker {
 public:
  Document finish() {
    flush();
    return std::move(document_);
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
        attribute(element, "role") == "navigation")
      return;
    const int level = heading_level(element.tag);
    const bool block =
        level > 0 ||
        is_one_of(element.tag,
                  " address article aside blockquote details div dl figure footer form "
                  "header hr main ol p pre section table ul ");
    const bool line = block || is_one_of(element.tag, " br caption dd figcaption li summary tr ");
    if (line) end_line(block, 0);
    if ((element.tag == GUMBO_TAG_TD || element.tag == GUMBO_TAG_TH) && !trimmed(text_).empty())
      text_ += text_.ends_with(' ') ? "| " : " | ";
    const bool cell = element.tag == GUMBO_TAG_TD &&
                      element.children.length <= 3;  // a short one stays in its row
    const bool joined =
        std::exchange(joined_, level > 0 || (cell && holds_one_paragraph(element)) || joined_);
    const bool verbatim = std::exchange(verbatim_, verbatim_ || element.tag == GUMBO_TAG_PRE);
    lists_ += element.tag == GUMBO_TAG_DL ? 1 : 0;
    for (void* child : std::span(element.children.data, element.children.length))
      walk(*static_cast<GumboNode*>(child), depth + 1);
    joined_ = joined;
    verbatim_ = verbatim;
    if (line) end_line(block, level);
    if (element.tag == GUMBO_TAG_DL) document_.close_headings(kTermLevel + lists_--);
  }

 private:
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
    if (text == "\u00B6") return;  // the link that generators put after a heading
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

  // False if there was no text.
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

  Document document_;
  std::string text_;
  int first_ = 0;  // the source's lines that hold text_; 0 while it is blank
  int last_ = 0;
  int lists_ = 0;  // open <dl>
  bool verbatim_ = false;
  bool joined_ = false;  // blocks do not end the line
};

}  // namespace

Document parse_html(const std::string& text) {
  refuse_deep_nesting(text);
  GumboOptions options = kGumboDefaultOptions;
  options.max_errors = 0;
  const auto destroy = [&](GumboOutput* output) { gumbo_destroy_output(&options, output); };
  const std::unique_ptr<GumboOutput, decltype(destroy)> page(
      gumbo_parse_with_options(&options, text.data(), text.size()), destroy);
  Walker walker;
  walker.walk(*page->root, 0);
  return walker.finish();
}

}  // namespace onebit::rag
