#include "rag/document.h"

#include <algorithm>

#include "base/fail.h"
#include "tokenizer/utf8.h"

namespace onebit::rag {
namespace {

constexpr size_t kMaxLines = 2'000'000;
constexpr size_t kMaxTitles = 100'000;
constexpr size_t kMaxHeadingBytes = 100;

}  // namespace

std::string_view trimmed(std::string_view text) {
  constexpr std::string_view kSpaces = " \t\n\v\f\r\x1A";
  const size_t begin = text.find_first_not_of(kSpaces);
  return begin == std::string_view::npos
             ? text.substr(0, 0)
             : text.substr(begin, text.find_last_not_of(kSpaces) + 1 - begin);
}

std::string lower_ascii(std::string_view text) {
  std::string lower(text);
  for (char& c : lower) c = c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
  return lower;
}

void Document::separate(Break strength) { pending_ = std::max(pending_, strength); }

void Document::add(std::string_view text, int first, int last) {
  const std::string_view inner = trimmed(text);
  if (inner.empty()) return separate(Break::kParagraph);
  if (lines.size() == kMaxLines)
    fail(ErrorCode::kUnsupported, "it has more than {} lines", kMaxLines);
  const bool ends_sentence =
      !lines.empty() && std::string_view(".!?").find(lines.back().text.back()) != std::string::npos;
  if (ends_sentence) separate(Break::kSentence);
  lines.push_back({std::string(text.begin(), inner.end()), std::exchange(pending_, Break::kLine),
                   first, last, static_cast<int>(titles.size()) - 1});
}

void Document::add_heading(std::string_view text, int level, int first, int last, Break strength) {
  std::string_view name = trimmed(text);
  if (name.empty()) return;
  name = truncate_utf8(name, kMaxHeadingBytes);
  std::erase_if(open_, [&](const auto& heading) { return heading.first >= level; });
  open_.emplace_back(level, name);
  update_title();
  separate(strength);
  add(text, first, last);
  lines.back().is_heading = true;
}

void Document::close_headings(int level) {
  if (std::erase_if(open_, [&](const auto& heading) { return heading.first >= level; }) > 0)
    update_title();
}

void Document::update_title() {
  constexpr size_t kMaxLevels = 6;
  if (titles.size() > kMaxTitles)
    fail(ErrorCode::kUnsupported, "it has more than {} headings", kMaxTitles);
  std::string& title = titles.emplace_back();
  for (size_t i = open_.size() - std::min(open_.size(), kMaxLevels); i < open_.size(); ++i) {
    title += (title.empty() ? "" : " > ") + open_[i].second;
  }
}

}  // namespace onebit::rag
