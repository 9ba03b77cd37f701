#include "chat/image_markers.h"

#include <algorithm>
#include <charconv>
#include <random>

#include "base/fail.h"

namespace onebit {
namespace {

// A marker is the prefix and the image's index. It has only digits, which no template changes.
constexpr size_t kIndexDigits = 4;

bool is_image(const ContentPart& part) { return part.image != nullptr; }

}  // namespace

std::optional<Conversation> ImageMarkers::insert(const Conversation& conversation) {
  const auto has_image = [](const Turn& turn) {
    return std::ranges::any_of(turn.content.parts(), is_image);
  };
  if (std::ranges::none_of(conversation.turns, has_image)) return std::nullopt;
  std::random_device random;
  prefix_ = fmt::format("8{:010}{:010}", random(), random());
  Conversation marked = conversation;
  for (Turn& turn : marked.turns) {
    Content content;
    bool follows_image = false;
    for (const ContentPart& part : turn.content.parts()) {
      if (is_image(part)) {
        content.append(fmt::format("{}{:0{}}", prefix_, images_.size(), kIndexDigits));
        images_.push_back(part.image);
      } else {
        follows_image ? content.append(part.text) : content.add(part.text);
      }
      follows_image = is_image(part);
    }
    turn.content = std::move(content);
  }
  if (images_.size() > image::kMaxImagesInPrompt) {
    fail(ErrorCode::kBadInput, "the conversation has {} images; the limit is {}", images_.size(),
         image::kMaxImagesInPrompt);
  }
  return marked;
}

std::vector<std::string_view> split_at_markers(std::string_view text, std::string_view prefix) {
  std::vector<std::string_view> pieces;
  while (!text.empty()) {
    const size_t at = prefix.empty() ? text.size() : text.find(prefix);
    pieces.push_back(text.substr(0, at == 0 ? prefix.size() + kIndexDigits : at));
    text.remove_prefix(pieces.back().size());
  }
  return pieces;
}

image::Files ImageMarkers::expand(MarkedText& prompt, const ImageMarkup& markup) const {
  if (images_.empty()) return {};
  if (!markup.expand)
    fail(ErrorCode::kUnsupported, "this model reads only text: {}", markup.why_none);
  image::Files shown;
  MarkedText result;
  auto range = prompt.untrusted.begin();
  size_t begin = 0;  // of the piece, in the old prompt
  for (const std::string_view piece : split_at_markers(prompt.text, prefix_)) {
    const size_t end = begin + piece.size();
    size_t index = images_.size();
    if (piece.starts_with(prefix_))
      std::from_chars(piece.data() + prefix_.size(), piece.data() + piece.size(), index);
    if (index < images_.size()) {
      const size_t trusted_from = result.untrusted.empty() ? 0 : result.untrusted.back().end;
      const bool follows_mark =
          std::string_view(prompt.text).substr(0, begin).ends_with(markup.mark);
      if (follows_mark && result.text.size() >= trusted_from + markup.mark.size())
        result.text.resize(result.text.size() - markup.mark.size());
      result.text += markup.expand(*shown.emplace_back(images_[index]));
    } else {
      const size_t start = result.text.size();
      for (; range != prompt.untrusted.end() && range->begin < end; ++range) {
        const size_t first = std::max(range->begin, begin);
        const size_t last = std::min(range->end, end);
        if (first < last) result.untrusted.push_back({start + first - begin, start + last - begin});
        if (range->end > end) break;
      }
      result.text += piece;
    }
    begin = end;
  }
  prompt = std::move(result);
  return shown;
}

}  // namespace onebit
