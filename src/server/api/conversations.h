#pragma once

// Turns a parsed Conversation into a Task for one model. Each function throws ApiError or Error for
// a conversation that the model cannot take.

#include "server/api/dialect.h"

namespace onebit::server {

// Decodes each image, to check it. One that this model cannot read gets a 400 if it is
// ContentPart::required, and otherwise becomes a note and a warning, since clients resend history.
void admit_images(Conversation& conversation, const Service& service, Warnings& warnings);

// Renders the conversation. The prompt may be longer than the context, up to token_count_limit().
PreparedChat prepare(const Conversation& conversation, const Service& service);
// Gives `task` the conversation's prompt, its sampling constraint (grammar), and the parser that
// splits the reply into reasoning, content and tool calls. Throws if the prompt does not fit.
void set_conversation(const Conversation& conversation, const Service& service, Task& task,
                      Warnings& warnings);

}  // namespace onebit::server
