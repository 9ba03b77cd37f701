#include "chat/conversation.h"

namespace onebit {

size_t Content::bytes() const {
  size_t total = 0;
  for (const ContentPart& part : parts_) total += part.text.size();
  return total;
}

std::string Content::text() const {
  std::string joined;
  for (const ContentPart& part : parts_) {
    if (!joined.empty()) joined += '\n';
    joined += part.text;
  }
  return joined;
}

void Content::add(std::string text) {
  if (!text.empty()) parts_.push_back({std::move(text)});
}

void Content::append(Content more, std::string_view separator) {
  bool continues = !empty() && !parts_.back().image;
  for (ContentPart& part : more.parts_) {
    if (std::exchange(continues, false) && !part.image) {
      parts_.back().text.append(separator).append(part.text);
    } else {
      parts_.push_back(std::move(part));
    }
  }
}

}  // namespace onebit
