#include "server/api/conversation/block_writer.h"

#include "base/fail.h"
#include "server/api/replies.h"
#include "server/api/requests.h"

namespace onebit::server {

BlockWriter::BlockWriter(const Field& body, const Service& chosen) : ResponseWriter(chosen) {
  read_generation(body, *this);
  if (task.choices_per_prompt > 1) unsupported(body[body["n"] ? "n" : "n_cmpl"], " on this route");
}

std::string BlockWriter::take(std::span<const ReplyEvent> events) {
  using Kind = ReplyEvent::Kind;
  std::string text;
  for (const ReplyEvent& each : events) {
    if (each.kind == Kind::kCallEnd) {
      blocks_.back().cut = false;
      text += close_last();
      continue;
    }
    const bool begins = each.kind == Kind::kCallBegin;
    const Block::Kind kind = each.kind == Kind::kReasoning ? Block::Kind::kReasoning
                             : each.kind == Kind::kContent ? Block::Kind::kText
                                                           : Block::Kind::kCall;
    if (begins || !is_open_ || blocks_.back().kind != kind) {
      text += close_last();
      blocks_.push_back(
          {.kind = kind, .id = random_id(""), .name = begins ? each.text : "", .cut = begins});
      is_open_ = true;
      text += open(blocks_.back(), blocks_.size() - 1);
    }
    if (begins) continue;
    blocks_.back().text += each.text;
    if (stream) text += grow(blocks_.back(), blocks_.size() - 1, each.text);
  }
  return text;
}

std::string BlockWriter::close_last() {
  return std::exchange(is_open_, false) ? close(blocks_.back(), blocks_.size() - 1) : "";
}

std::string BlockWriter::event(const char* type, const Json& members) {
  return fmt::format("event: {}\ndata: {}\n\n", type,
                     Json::object({{"type", type}}).add_all(members).text());
}

}  // namespace onebit::server
