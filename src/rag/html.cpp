// The HTML parser: it keeps the text that a browser shows of a page, without the navigation.
//
// Gumbo builds the tree. On some pages it takes quadratic time or memory (HTML reopens every
// unclosed <font> in each later paragraph), and on others it fails an assertion. So it runs in a
// child process with limits on both, which sends the Document back through a file.

#include <gumbo.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <cerrno>
#include <cstddef>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <span>
#include <string>
#include <utility>

#include "base/fail.h"
#include "base/file.h"
#include "base/memory.h"
#include "base/process.h"
#include "os/file.h"
#include "rag/parsers.h"

namespace onebit::rag {
namespace {

constexpr double kMaxSeconds = 20;
// The parse tree's memory budget is kBaseTreeBytes, plus kTreeBytesPerByte for each byte of HTML.
constexpr size_t kBaseTreeBytes = size_t{32} << 20;
constexpr size_t kTreeBytesPerByte = 62;
constexpr int kMaxOpenElements = 2000;
constexpr int kTermLevel = 7;  // the terms of definition lists are headings below <h6>

// Whether the tag is in `names`, a list with a space before and after each name.
bool is_one_of(GumboTag tag, std::string_view names) {
  return tag != GUMBO_TAG_UNKNOWN &&
         names.find(fmt::format(" {} ", gumbo_normalized_tagname(tag))) != std::string_view::npos;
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
    if (is_one_of(tag,
                  " area base br col dd dt embed hr img input li link meta option p source td th "
                  "tr track wbr "))
      continue;
    const std::string_view rest = html.substr(at + 1, html.find_first_of("<>", at + 1) - at - 1);
    if (tag == GUMBO_TAG_UNKNOWN && rest.ends_with('/')) continue;  // self-closing, as in SVG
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

// Collects a tree's text into lines and headings.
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

  Document document_;
  std::string text_;  // the line so far
  int first_ = 0;     // the first and last HTML line of text_; first_ is 0 while it is blank
  int last_ = 0;
  int lists_ = 0;          // the number of open <dl> elements
  bool verbatim_ = false;  // within <pre>, where white space is kept
  bool joined_ = false;    // within a heading or a short cell, where blocks do not end the line
};

// The exit statuses of the child process that parses a page. With kRefused, its output is the error
// message.
enum ChildStatus { kParsed, kRefused, kOverBudget, kCannotWrite };

size_t tree_budget(const std::string& text) {
  return kBaseTreeBytes + kTreeBytesPerByte * text.size();
}

// Each block that allocate() gives Gumbo has a header that holds its size, so that deallocate() can
// return those bytes to the memory budget.
constexpr size_t kBlockHeaderBytes = alignof(std::max_align_t);

// Gumbo's malloc. `context` points to the bytes left in the memory budget. Gumbo cannot handle a
// failed allocation, so the parser's child process then exits with kOverBudget.
void* allocate(void* context, size_t size) {
  size_t& left = *static_cast<size_t*>(context);
  size += kBlockHeaderBytes;
  auto* block = static_cast<char*>(size <= left ? std::malloc(size) : nullptr);
  if (block == nullptr) std::_Exit(kOverBudget);
  left -= size;
  std::memcpy(block, &size, sizeof size);
  return block + kBlockHeaderBytes;
}

void deallocate(void* context, void* data) {
  if (data == nullptr) return;
  char* block = static_cast<char*>(data) - kBlockHeaderBytes;
  size_t size = 0;
  std::memcpy(&size, block, sizeof size);
  *static_cast<size_t*>(context) += size;
  std::free(block);
}

// The parser's child process sends its Document as: the number of titles, as a size_t; each title,
// ending in a NUL; then for each line a LineFields and its text, ending in a NUL. No text contains
// a NUL.
struct LineFields {
  Break before;
  int first;
  int last;
  int title;
  int is_heading;
};

std::string serialise(const Document& document) {
  std::string out;
  const auto put = [&](const auto& value) {
    out.append(reinterpret_cast<const char*>(&value), sizeof value);
  };
  put(document.titles.size());
  for (const std::string& title : document.titles) out.append(title) += '\0';
  for (const Line& line : document.lines) {
    put(LineFields{line.before, line.first, line.last, line.title, line.is_heading ? 1 : 0});
    out.append(line.text) += '\0';
  }
  return out;
}

Document deserialise(std::string_view bytes) {
  const auto take = [&](auto value) {
    bytes.copy(reinterpret_cast<char*>(&value), sizeof value);
    bytes.remove_prefix(sizeof value);
    return value;
  };
  const auto take_text = [&] {
    std::string text(bytes.substr(0, bytes.find('\0')));
    bytes.remove_prefix(text.size() + 1);
    return text;
  };
  Document document;
  document.titles.resize(take(size_t{}));
  for (std::string& title : document.titles) title = take_text();
  while (!bytes.empty()) {
    const LineFields line = take(LineFields{});
    document.lines.push_back(
        {take_text(), line.before, line.first, line.last, line.title, line.is_heading != 0});
  }
  return document;
}

// Runs in the child process: writes the serialised Document, or the reason for refusing the page,
// to `output`. Gumbo's tree is not freed, since the process then exits.
ChildStatus parse_in_child(const std::string& text, std::FILE* output) {
  size_t left = tree_budget(text);
  GumboOptions options = kGumboDefaultOptions;
  options.allocator = allocate;
  options.deallocator = deallocate;
  options.userdata = &left;
  options.max_errors = 0;
  ChildStatus status = kParsed;
  std::string reply;
  try {
    Walker walker;
    walker.walk(*gumbo_parse_with_options(&options, text.data(), text.size())->root, 0);
    reply = serialise(walker.finish());
  } catch (const Error& error) {
    status = kRefused;
    reply = error.what();
  }
  const bool written = std::fwrite(reply.data(), 1, reply.size(), output) == reply.size();
  return written && std::fflush(output) == 0 ? status : kCannotWrite;
}

}  // namespace

Document parse_html(const std::string& text) {
  using enum ProgramEnd::Kind;
  refuse_deep_nesting(text);
  const os::Stream output = os::memory_file();
  if (!output) fail(ErrorCode::kIo, "cannot create a temporary file: {}", std::strerror(errno));
  const ProgramEnd end = try_function([&] { return parse_in_child(text, output.get()); },
                                      {.output = output.get(), .max_seconds = kMaxSeconds});
  if (end.kind == kNotStarted)
    fail(ErrorCode::kIo, "cannot start the HTML parser: {}", std::strerror(end.number));
  if (end.kind == kTooSlow) fail(ErrorCode::kIo, "parsing it took more than {} s", kMaxSeconds);
  if (end.kind == kSignalled)
    fail(ErrorCode::kIo, "the HTML parser was ended by signal {}", end.number);
  if (end.number == kOverBudget) {
    fail(ErrorCode::kUnsupported,
         "parsing it takes more than {} of memory; it may have many unclosed tags",
         format_bytes(tree_budget(text)));
  }
  if (end.number == kCannotWrite) fail(ErrorCode::kIo, "cannot write a temporary file");
  const MappedFile file(os::path_of(output.get()));
  const std::string_view reply(reinterpret_cast<const char*>(file.bytes().data()),
                               file.bytes().size());
  if (end.number == kRefused) fail(ErrorCode::kUnsupported, "{}", reply);
  if (!end.is_good()) fail(ErrorCode::kIo, "the HTML parser ended with status {}", end.number);
  return deserialise(reply);
}

}  // namespace onebit::rag
