#include "tokenizer/text_stream.h"

#include <algorithm>

#include "base/fail.h"
#include "tokenizer/utf8.h"

namespace onebit {
namespace {

constexpr std::string_view kReplacement = "\xEF\xBF\xBD";

// Appends `bytes` to `out` with U+FFFD for each bad sequence. Returns the unfinished character at
// their end, which is not appended.
std::string_view append_valid(std::string_view bytes, std::string& out) {
  while (!bytes.empty()) {
    const Utf8Char next = first_char(bytes);
    if (next.code == Utf8Char::kUnfinished) break;
    out += next.code == Utf8Char::kBad ? kReplacement : bytes.substr(0, next.size);
    bytes.remove_prefix(next.size);
  }
  return bytes;
}

// One step of Knuth-Morris-Pratt search: given that `matched` bytes of `text` are matched, returns
// how many are matched after `byte`.
size_t advance(std::string_view text, const std::vector<size_t>& borders, size_t matched,
               char byte) {
  while (matched > 0 && text[matched] != byte) matched = borders[matched - 1];
  return text[matched] == byte ? matched + 1 : 0;
}

}  // namespace

TextStream::TextStream(std::vector<std::string> stop_strings) {
  for (std::string& text : stop_strings) {
    if (text.empty()) fail(ErrorCode::kUsage, "stop string {} is empty", stops_.size() + 1);
    if (valid_prefix(text) != text.size())
      fail(ErrorCode::kUsage, "stop string {} is not UTF-8", stops_.size() + 1);
    std::vector<size_t> borders(text.size());
    for (size_t i = 1; i < text.size(); ++i)
      borders[i] = advance(text, borders, borders[i - 1], text[i]);
    stops_.push_back({std::move(text), std::move(borders)});
  }
}

std::string TextStream::push(std::string_view piece) {
  if (stopped()) return {};
  partial_ += piece;
  std::string text;
  partial_.erase(0, partial_.size() - append_valid(partial_, text).size());
  return scan(text);
}

std::string TextStream::push_hidden(std::string_view spelling) {
  const auto spells_it = [&](const Stop& stop) {
    return stop.text.find(spelling) != std::string::npos;
  };
  if (stopped() || std::ranges::none_of(stops_, spells_it)) return {};
  return scan(spelling, /*hidden=*/true);
}

// Removes the first `bytes` of the held-back text and returns them, without those that came from
// control tokens (push_hidden()).
std::string TextStream::release(size_t bytes) {
  std::string text;
  for (size_t i = 0; i < bytes; ++i) {
    if (!held_is_hidden_[i]) text += held_[i];
  }
  held_.erase(0, bytes);
  held_is_hidden_.erase(held_is_hidden_.begin(),
                        held_is_hidden_.begin() + static_cast<std::ptrdiff_t>(bytes));
  return text;
}

std::string TextStream::finish() {
  if (stopped()) return {};
  std::string text = scan(partial_.empty() ? std::string_view() : kReplacement);
  if (!stopped()) text += release(held_.size());
  partial_.clear();
  for (Stop& stop : stops_) stop.matched = 0;
  return text;
}

// Feeds `text` to the stop-string search, and returns the part that can no longer belong to a stop
// string. Stop strings are valid UTF-8, so the result ends at a character boundary.
std::string TextStream::scan(std::string_view text, bool hidden) {
  for (const char byte : text) {
    held_ += byte;
    held_is_hidden_.push_back(hidden);
    size_t longest = 0;
    for (size_t i = 0; i < stops_.size(); ++i) {
      Stop& stop = stops_[i];
      stop.matched = advance(stop.text, stop.borders, stop.matched, byte);
      if (stop.matched == stop.text.size() && stop.matched > longest) {
        longest = stop.matched;
        stopped_by_ = i;
      }
    }
    if (stopped()) return release(held_.size() - longest);
  }
  size_t undecided = 0;
  for (const Stop& stop : stops_) undecided = std::max(undecided, stop.matched);
  return release(held_.size() - undecided);
}

std::string valid_utf8(std::string_view bytes) {
  std::string text;
  if (!append_valid(bytes, text).empty()) text += kReplacement;
  return text;
}

}  // namespace onebit
