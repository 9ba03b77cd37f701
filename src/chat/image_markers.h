#pragma once

// Carries a conversation's images through a chat template. Each becomes a marker, which is text
// that every rearrangement of the messages keeps. In the rendered prompt the model's own marks then
// replace it.

#include <string>
#include <string_view>
#include <vector>

#include "chat/chat_format.h"

namespace onebit {

class ImageMarkers {
 public:
  // Returns a copy of the conversation with a marker for each image, or nothing if it has none.
  // Throws if there are too many.
  std::optional<Conversation> insert(const Conversation& conversation);

  // What every marker starts with. It is random, so that no message can forge one.
  const std::string& prefix() const { return prefix_; }

  // Replaces each marker, and any ImageMarkup::mark just before it, with the image's tokens, which
  // are trusted. Returns the images in the prompt's order.
  image::Files expand(MarkedText& prompt, const ImageMarkup& markup) const;

 private:
  std::string prefix_;
  image::Files images_;
};

// Cuts `text` before and after each marker that starts with `prefix`. No piece is empty.
std::vector<std::string_view> split_at_markers(std::string_view text, std::string_view prefix);

}  // namespace onebit
