#include "chat/tracer.h"

#include <fmt/core.h>

#include <array>
#include <charconv>
#include <random>
#include <utility>

#include "base/log.h"

namespace onebit {
namespace {

constexpr size_t kSerialDigits = 8;

}  // namespace

Tracer::Tracer(const PromptInput& original)
    : turns_(original.turns.begin(), original.turns.end()),
      tools_(original.tools.begin(), original.tools.end()) {
  std::random_device random;
  prefix_ = fmt::format("9{:010}{:010}", random(), random());
  for (size_t i = 0; i < turns_.size(); ++i) {
    Turn& turn = turns_[i];
    if (!turn.content.empty()) {
      // The tracing number goes at both ends of the content, since a template may rightly cut
      // reasoning from either end of an old reply.
      const std::string number = next_number(Traced::kMessage, i);
      Content traced = number;
      traced.append(std::move(turn.content));
      traced.append(number);
      turn.content = std::move(traced);
    }
    for (ToolCall& call : turn.calls)
      call.arguments = fmt::format(R"({{"trace": "{}"}})", next_number(Traced::kCall, i));
    if (turn.role != Role::kTool && !turn.name.empty())
      turn.name += next_number(Traced::kSpeakerName, i);
  }
  for (size_t i = 0; i < tools_.size(); ++i) tools_[i].description += next_number(Traced::kTool, i);
  if (!original.documents.empty()) trace_documents(original.documents);
}

std::string Tracer::next_number(Traced::Kind kind, size_t index) {
  traced_.push_back({kind, index});
  return fmt::format("{}{:0{}}", prefix_, traced_.size() - 1, kSerialDigits);
}

// Appends a tracing number to each string field of each document, since a template may show a
// document's text and not its title.
void Tracer::trace_documents(std::string_view documents) {
  grammar::Json list = grammar::parse_json(documents).value_or(grammar::Json());
  for (size_t i = 0; i < list.items.size(); ++i) {
    for (grammar::Json& value : list.items[i].items) {
      if (value.type == grammar::Json::kString) value.text += next_number(Traced::kDocument, i);
    }
  }
  documents_ = grammar::dump(list);
}

std::vector<Traced> Tracer::missing(std::string_view prompt) const {
  std::vector<bool> seen(traced_.size());
  for (size_t at = 0; (at = prompt.find(prefix_, at)) != std::string_view::npos;) {
    at += prefix_.size();
    const std::string_view digits = prompt.substr(at, kSerialDigits);
    size_t serial = seen.size();
    std::from_chars(digits.data(), digits.data() + digits.size(), serial);
    if (serial < seen.size()) seen[serial] = true;
  }
  std::vector<Traced> absent;
  for (size_t i = 0; i < traced_.size(); ++i) {
    if (!seen[i]) absent.push_back(traced_[i]);
  }
  return absent;
}

std::string Tracer::describe(const Traced& traced) const {
  constexpr std::array<std::string_view, 4> kRoles = {"a system message", "the user's",
                                                      "the assistant's", "a tool result"};
  if (traced.kind == Traced::kTool)
    return fmt::format("the tool '{}'", printable(tools_[traced.index].name));
  if (traced.kind == Traced::kDocument) return fmt::format("document {}", traced.index + 1);
  if (traced.kind == Traced::kCall)
    return fmt::format("a tool call in message {}", traced.index + 1);
  return fmt::format("message {} ({})", traced.index + 1,
                     kRoles[static_cast<size_t>(turns_[traced.index].role)]);
}

}  // namespace onebit
