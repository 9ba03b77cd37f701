#pragma once

// The response writer shared by /v1/messages and /v1/responses.

#include <span>
#include <string>
#include <vector>

#include "server/api/dialect.h"

namespace onebit::server {

// Collects a reply into content blocks (reasoning, text and tool calls), and streams them as named
// server-sent events.
class BlockWriter : public ResponseWriter {
 public:
  BlockWriter(const Field& body, const Service& chosen);

  std::string piece(int /*index*/, const Choice& /*so_far*/, const Piece& piece) final {
    return take(piece.events);
  }

 protected:
  struct Block {
    enum class Kind { kReasoning, kText, kCall };

    Kind kind = Kind::kText;
    std::string id;
    std::string name;  // for a call, the tool's name
    std::string text;  // for a call, its arguments as JSON
    bool cut = false;  // a tool call not yet complete, which must not be reported as done
  };

  // Each returns the stream events for a block that starts, gains `text`, or ends.
  virtual std::string open(const Block& block, size_t index) = 0;
  virtual std::string grow(const Block& block, size_t index, const std::string& text) = 0;
  virtual std::string close(const Block& block, size_t index) = 0;

  // Adds parser events to blocks_, and returns the stream events that they cause.
  std::string take(std::span<const ReplyEvent> events);
  std::string close_last();
  static std::string event(const char* type, const Json& members);

  std::vector<Block> blocks_;

 private:
  bool is_open_ = false;
};

}  // namespace onebit::server
