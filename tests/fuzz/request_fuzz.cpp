// Fuzzes the bodies of chat requests. Each of the three parsers must either refuse a body with a
// message, or give a conversation whose text all reaches the prompt and is never a control token.

#include <algorithm>
#include <cstdlib>

#include "../unit/grammar/small_vocabulary.h"
#include "base/error.h"
#include "server/api/conversation/parsers.h"

namespace {

using namespace onebit;
using namespace onebit::server;

constexpr size_t kMaxPromptTokens = 1 << 16;

void check_prompt(Conversation conversation) {
  static const Tokenizer tokenizer = grammar::small_vocabulary({});
  static const ChatFormat format(Metadata(), tokenizer, "chatml");
  // Compiling a schema can take seconds under the sanitizers, and has fuzz targets of its own.
  conversation.output = {};
  conversation.tool_choice = ToolChoice::kAuto;
  for (Tool& tool : conversation.tools) tool.strict = false;

  const Prompt prompt = format.prepare(conversation, kMaxPromptTokens).prompt;
  for (const Turn& turn : conversation.turns) {
    for (const ContentPart& part : turn.content.parts()) {
      if (prompt.text.find(part.text) == std::string::npos) std::abort();
    }
  }
  // ChatML's own marks are not in this vocabulary, so a control token could come only from the
  // body.
  if (std::ranges::any_of(prompt.tokens, [](Token token) { return tokenizer.is_control(token); }))
    std::abort();
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const std::string body(reinterpret_cast<const char*>(data), size);
  for (const auto parse : {parse_chat_request, parse_messages_request, parse_responses_request}) {
    try {
      Warnings warnings;
      check_prompt(parse(parse_json_object(body), warnings));
    } catch (const ApiError& error) {
      if (error.status / 100 != 4 || *error.what() == '\0') std::abort();
    } catch (const Error& error) {
      if (*error.what() == '\0') std::abort();
    }
  }
  return 0;
}
