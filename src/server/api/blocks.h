#pragma once

// The response writer shared by /v1/messages and /v1/responses.

#include <span>
#include <string>
#include <vector>

#include "server/api/dialect.h"

namespace onebit::server {

// For the dialects whose one answer is a list of blocks, and whose events have names.
class BlockWording : public ResponseWriter {
 public:
  BlockWording(const Field& body, const Service& chosen);

  std::string piece(int /*index*/, const Choice& /*so_far*/, const Piece& piece) final {
    return take(piece.events);
  }

 protected:
  struct Block {
    enum class Kind { kReasoning, kText, kCall };

    Kind kind = Kind::kText;
    std::string id;
    std::string name;  // of a call's tool
    std::string text;  // or arguments
    bool cut = false;  // a call that has not ended
  };

  // Events for the last block.
  virtual std::string open(const Block& block, size_t index) = 0;
  virtual std::string grow(const Block& block, size_t index, const std::string& text) = 0;
  virtual std::string close(const Block& block, size_t index) = 0;

  std::string take(std::span<const ReplyEvent> events);
  std::string close_last();
  static std::string event(const char* type, const Json& members);

  std::vector<Block> blocks_;

 private:
  bool is_open_ = false;
};

}  // namespace onebit::server
