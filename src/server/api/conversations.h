#pragma once

// Turns a parsed Conversation into a Task for one model. Both functions throw ApiError or Error for
// a conversation that the model cannot take.

#include "server/api/dialect.h"

namespace onebit::server {

// Renders the conversation. The prompt may be longer than the context, up to token_count_limit().
PreparedChat prepare(const Conversation& conversation, const Service& service);
// Gives `task` the conversation's prompt, its sampling constraint (grammar), and the parser that
// splits the reply into reasoning, content and tool calls. Throws if the prompt does not fit.
void set_conversation(const Conversation& conversation, const Service& service, Task& task,
                      Warnings& warnings);

}  // namespace onebit::server
