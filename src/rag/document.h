#pragma once

// A file as the chunker sees it: lines of text, each with its place in the file and under the
// headings.

#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace onebit::rag {

// How good a place the start of a line is to begin a chunk.
enum class Break { kWord, kLine, kSentence, kParagraph, kDefinition, kHeading };

struct Line {
  std::string text;  // valid UTF-8, not blank
  Break before = Break::kLine;
  int first = 0;  // lines of the file, or pages, from 1
  int last = 0;
  int title = 0;  // in Document::titles
  bool is_heading = false;
};

class Document {
 public:
  std::vector<Line> lines;
  std::vector<std::string> titles{""};  // trails of headings, such as "Install > From source"
  bool paged = false;
  std::string note;  // what the user should know about how it was read

  // The next line begins with at least this break.
  void separate(Break strength);
  // A blank `text` only separates paragraphs.
  void add(std::string_view text, int first, int last);
  // It replaces the headings of its level and deeper.
  void add_heading(std::string_view text, int level, int first, int last,
                   Break strength = Break::kHeading);
  void close_headings(int level);

 private:
  void update_title();

  std::vector<std::pair<int, std::string>> open_;
  Break pending_ = Break::kLine;
};

// The bytes of a file that could be read. Both throw, with the reason alone as the message:
// kUnsupported or kBadInput if it holds while the file stays as it is, and another code if a later
// try may succeed.
std::string load_document(const std::string& path);
Document parse_document(const std::string& path, std::string bytes);

// What those two are made of. Text is UTF-8, with \n for every line end.
Document parse_prose(std::string_view text, bool markdown);
Document parse_code(std::string_view text);
Document parse_html(const std::string& text);
Document parse_pdf(const std::string& path);

std::string_view trimmed(std::string_view text);

}  // namespace onebit::rag
