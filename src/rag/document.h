#pragma once

// A file as the chunker sees it: lines of text, each with its position in the file and the headings
// above it. Every parser produces one.

#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace onebit::rag {

// The kind of boundary before a line, from the worst place to begin a chunk to the best.
enum class Break { kWord, kLine, kSentence, kParagraph, kDefinition, kHeading };

struct Line {
  std::string text;  // valid UTF-8, not blank
  Break before = Break::kLine;
  // The range of the file's lines that it came from, or of pages if Document::paged. From 1.
  int first = 0;
  int last = 0;
  int title = 0;  // index into Document::titles
  bool is_heading = false;
};

// A parsed file. The methods that add to it throw kUnsupported past a limit on lines or headings.
// Each line or heading takes far more memory than its bytes in the file, so a limit on the file's
// size would not bound memory.
class Document {
 public:
  std::vector<Line> lines;
  std::vector<std::string> titles{""};  // paths of headings, such as "Install > From source"
  bool paged = false;  // positions are page numbers, as in a PDF, rather than line numbers
  std::string note;    // what the user should know about how the file was read

  // Gives the next line a break of at least this strength.
  void separate(Break strength);
  // Appends a line. A blank `text` only separates paragraphs.
  void add(std::string_view text, int first, int last);
  // Appends a heading, which closes the open headings of its level and deeper.
  void add_heading(std::string_view text, int level, int first, int last,
                   Break strength = Break::kHeading);
  // Closes the open headings of this level and deeper.
  void close_headings(int level);

 private:
  void update_title();

  std::vector<std::pair<int, std::string>> open_;  // the enclosing headings' levels and texts
  Break pending_ = Break::kLine;                   // the break before the next line
};

// `text` without its leading and trailing ASCII white space, or DOS's end-of-file mark.
std::string_view trimmed(std::string_view text);

std::string lower_ascii(std::string_view text);

}  // namespace onebit::rag
