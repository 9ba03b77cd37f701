#pragma once

// What `run` and `chat` share: one answer, held to the format and the budget that the flags ask
// for.

#include "chat/chat_format.h"
#include "cli/session.h"

namespace onebit::cli {

ChatFormat open_chat_format(const Model& model, const GenerationOptions& options);

// It has the system turn, if there is one. With an output format the reasoning is parted from the
// answer, which is then all that standard output gets.
Conversation start_conversation(const GenerationOptions& options);

struct Answer {
  Outcome outcome;
  Reply reply;
};

// Logs the warnings of `prepared`, and gives a request for its prompt and with its constraint.
Request make_request(const PreparedChat& prepared, const SamplingOptions& defaults,
                     const GenerationOptions& options);

// Runs `request`, whose own on_token is kept. If `streams`, it prints the content as it comes, and
// the reasoning on standard error.
Answer generate(Engine& engine, Request request, const PreparedChat& prepared, bool streams,
                const std::function<bool()>& interrupted = {});

}  // namespace onebit::cli
