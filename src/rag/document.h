#pragma once

// A file as the chunker sees it: lines of text, each with its position in the file, the headings
// above it and, in a table, its header row. Every reader produces one.

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace onebit::rag {

// The most text that is taken from one file.
constexpr size_t kMaxTextBytes = size_t{16} << 20;

// The kind of boundary before a line, from the worst place to begin a chunk to the best.
enum class Break { kWord, kLine, kSentence, kParagraph, kDefinition, kHeading };

// What a citation names, as in "sheet Staff, rows 2-9".
struct Place {
  std::string part;  // such as "sheet Staff" or "message 3"; empty for the file as a whole
  // What `first` and `last` count, from 1: "line", "page", "row", "slide", "paragraph" or "cell".
  // It is empty where only `part` is cited.
  std::string unit = "line";
  int first = 0;
  int last = 0;

  std::string text() const;
  bool operator==(const Place&) const = default;
};

struct Line {
  std::string text;  // valid UTF-8 in NFC, not blank. In a table, "|" separates its cells
  Break before = Break::kLine;
  int first = 0;  // its range, in its section's unit
  int last = 0;
  int title = 0;    // index into Document::titles
  int section = 0;  // index into Document::sections
  int depth = 0;    // of a heading, from 1; 0 for any other line
  int header = -1;  // in a table: the index of the header row, which may be this line; else -1
};

// A parsed file. The methods that add to it throw kUnsupported past a limit on text, lines or
// headings. Each line or heading takes far more memory than its bytes in the file, so a limit on
// the file's size would not bound memory.
class Document {
 public:
  std::vector<Line> lines;
  std::vector<std::string> titles{""};  // paths of headings, such as "Install > From source"
  // Stretches that no chunk crosses, such as sheets and slides. Their ranges are unset.
  std::vector<Place> sections{Place{}};
  std::string note;  // what the user should know about how the file was read
  // Whether a chunk's title begins with the file's name, since headings such as "Sheet1" say
  // little.
  bool titled_by_name = false;
  std::optional<int> position;  // if set, the position of added lines, whatever is passed

  void begin_section(std::string_view part, std::string_view unit);
  // Gives the next line a break of at least this strength.
  void separate(Break strength);
  // Appends a line. A blank `text` only separates paragraphs.
  void add(std::string_view text, int first, int last);
  // Appends each line of `text`, all at one position, as a paragraph.
  void add_paragraph(std::string_view text, int at);
  // Appends a heading, which closes the open headings of its level and deeper.
  void add_heading(std::string_view text, int level, int first, int last,
                   Break strength = Break::kHeading);
  // Closes the open headings of this level and deeper.
  void close_headings(int level);
  // Append the first row of a table, and each later one. The text must not be blank.
  void add_header_row(std::string_view text, int first, int last);
  void add_row(std::string_view text, int first, int last);
  // Appends another document under the open headings. If `part` is given, its sections are kept as
  // parts of that; otherwise it joins the current section.
  void append(const Document& other, std::string_view part = {});

  // The whole text, for a prompt. Headings are marked as in Markdown, and each part or slide is
  // introduced by its place in brackets.
  std::string text() const;

 private:
  void update_title();
  void add_title(std::string title);

  std::vector<std::pair<int, std::string>> open_;  // the enclosing headings' levels and texts
  Break pending_ = Break::kLine;                   // the break before the next line
  int header_ = -1;                                // the latest header row
  size_t bytes_ = 0;
};

// Throws kUnsupported if `bytes` of text are more than one file may have.
void check_text_size(size_t bytes);

// `text` without its leading and trailing ASCII white space, or DOS's end-of-file mark.
std::string_view trimmed(std::string_view text);

// `text`, trimmed, with each run of ASCII white space made one space.
std::string on_one_line(std::string_view text);

// Removes the first line and its terminator from `text`, and returns the line.
std::string_view take_line(std::string_view& text, char terminator = '\n');

std::string lower_ascii(std::string_view text);

}  // namespace onebit::rag
