#include "rag/document.h"

#include <algorithm>

#include "base/fail.h"
#include "base/memory.h"
#include "tokenizer/text_stream.h"
#include "tokenizer/utf8.h"

namespace onebit::rag {
namespace {

constexpr size_t kMaxLines = 2'000'000;
constexpr size_t kMaxTitles = 100'000;
constexpr size_t kMaxSections = 100'000;
constexpr size_t kMaxHeadingBytes = 100;
constexpr size_t kMaxPartBytes = 400;
constexpr std::string_view kSpaces = " \t\n\v\f\r\x1A";

std::string normalised(std::string_view text) {
  const bool plain = std::ranges::all_of(text, [](char c) { return c != 0 && (c & 0x80) == 0; });
  if (plain) return std::string(text);
  std::string result = to_nfc(valid_utf8(text));
  std::ranges::replace(result, '\0', ' ');
  return result;
}

std::string joined(std::string_view outer, std::string_view separator, std::string_view inner) {
  return fmt::format("{}{}{}", outer, outer.empty() || inner.empty() ? "" : separator, inner);
}

}  // namespace

void check_text_size(size_t bytes) {
  if (bytes > kMaxTextBytes)
    fail(ErrorCode::kUnsupported, "it has more than {} of text", format_bytes(kMaxTextBytes));
}

std::string_view trimmed(std::string_view text) {
  const size_t begin = text.find_first_not_of(kSpaces);
  return begin == std::string_view::npos
             ? text.substr(0, 0)
             : text.substr(begin, text.find_last_not_of(kSpaces) + 1 - begin);
}

std::string on_one_line(std::string_view text) {
  std::string line;
  for (const char c : trimmed(text)) {
    const bool space = kSpaces.find(c) != std::string_view::npos;
    if (!space || line.back() != ' ') line += space ? ' ' : c;
  }
  return line;
}

std::string_view take_line(std::string_view& text, char terminator) {
  const std::string_view line = text.substr(0, text.find(terminator));
  text.remove_prefix(std::min(line.size() + 1, text.size()));
  return line;
}

std::string lower_ascii(std::string_view text) {
  std::string lower(text);
  for (char& c : lower) c = c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
  return lower;
}

std::string Place::text() const {
  if (unit.empty()) return part;
  return joined(part, ", ",
                first == last ? fmt::format("{} {}", unit, first)
                              : fmt::format("{}s {}-{}", unit, first, last));
}

void Document::begin_section(std::string_view part, std::string_view unit) {
  if (sections.size() > kMaxSections)
    fail(ErrorCode::kUnsupported, "it has more than {} parts", kMaxSections);
  sections.push_back(
      {normalised(truncate_utf8(on_one_line(part), kMaxPartBytes)), std::string(unit)});
  separate(Break::kHeading);
}

void Document::separate(Break strength) { pending_ = std::max(pending_, strength); }

void Document::add(std::string_view text, int first, int last) {
  const std::string_view inner = trimmed(text);
  if (inner.empty()) return separate(Break::kParagraph);
  if (lines.size() == kMaxLines)
    fail(ErrorCode::kUnsupported, "it has more than {} lines", kMaxLines);
  text = text.substr(0, inner.data() + inner.size() - text.data());
  check_text_size(bytes_ += text.size());
  const bool ends_sentence =
      !lines.empty() && std::string_view(".!?").find(lines.back().text.back()) != std::string::npos;
  if (ends_sentence) separate(Break::kSentence);
  lines.push_back({normalised(text), std::exchange(pending_, Break::kLine),
                   position.value_or(first), position.value_or(last),
                   static_cast<int>(titles.size()) - 1, static_cast<int>(sections.size()) - 1});
}

void Document::add_paragraph(std::string_view text, int at) {
  separate(Break::kParagraph);
  while (!text.empty()) add(take_line(text), at, at);
  separate(Break::kParagraph);
}

void Document::add_heading(std::string_view text, int level, int first, int last, Break strength) {
  const std::string name = normalised(trimmed(text));
  if (name.empty()) return;
  std::erase_if(open_, [&](const auto& heading) { return heading.first >= level; });
  open_.emplace_back(level, truncate_utf8(name, kMaxHeadingBytes));
  update_title();
  separate(strength);
  add(text, first, last);
  lines.back().depth = static_cast<int>(open_.size());
}

void Document::close_headings(int level) {
  if (std::erase_if(open_, [&](const auto& heading) { return heading.first >= level; }) > 0)
    update_title();
}

void Document::add_header_row(std::string_view text, int first, int last) {
  header_ = static_cast<int>(lines.size());
  add_row(text, first, last);
}

void Document::add_row(std::string_view text, int first, int last) {
  add(text, first, last);
  lines.back().header = header_;
}

void Document::append(const Document& other, std::string_view part) {
  const std::string outer = titles.back();
  const int first_line = static_cast<int>(lines.size());
  int title = 0;
  int section = -1;
  separate(Break::kParagraph);
  for (const Line& line : other.lines) {
    if (std::exchange(section, line.section) != line.section && !part.empty()) {
      const Place& place = other.sections[section];
      begin_section(joined(part, ", ", place.part), place.unit);
    }
    if (std::exchange(title, line.title) != line.title)
      add_title(joined(outer, " > ", other.titles[title]));
    separate(line.before);
    add(line.text, line.first, line.last);
    if (line.depth > 0) lines.back().depth = line.depth + static_cast<int>(open_.size());
    if (line.header >= 0) lines.back().header = first_line + line.header;
  }
  if (title != 0) add_title(outer);
  separate(Break::kParagraph);
}

std::string Document::text() const {
  constexpr int kMaxMarks = 6;
  std::string all;
  const Line* previous = nullptr;
  for (const Line& line : lines) {
    if (previous != nullptr)
      all += line.before >= Break::kParagraph || previous->depth > 0 ? "\n\n" : "\n";
    if (previous == nullptr || previous->section != line.section) {
      const Place& place = sections[line.section];
      const std::string label = place.unit == "slide"
                                    ? Place{place.part, place.unit, line.first, line.first}.text()
                                    : place.part;
      if (!label.empty()) all += fmt::format("[{}]\n", label);
    }
    if (line.depth > 0) all.append(std::min(line.depth, kMaxMarks), '#') += ' ';
    all += line.text;
    previous = &line;
  }
  return all + "\n";
}

void Document::add_title(std::string title) {
  if (titles.size() > kMaxTitles)
    fail(ErrorCode::kUnsupported, "it has more than {} headings", kMaxTitles);
  titles.push_back(std::move(title));
}

void Document::update_title() {
  constexpr size_t kMaxLevels = 6;
  std::string title;
  for (size_t i = open_.size() - std::min(open_.size(), kMaxLevels); i < open_.size(); ++i)
    title = joined(title, " > ", open_[i].second);
  add_title(std::move(title));
}

}  // namespace onebit::rag
