#pragma once

// From the generation flags to a printed answer, for `run`, `chat` and `rag ask`.

#include <functional>
#include <string>

#include "cli/flags/options.h"
#include "runtime/generation.h"
#include "runtime/runtime.h"

namespace onebit::cli {

// What --grammar, --json-schema or their files ask for.
OutputFormat output_format(const GenerationOptions& options);

// The model's chat template or --chat-template-file, with --chat-template-kwargs.
ChatFormat open_chat_format(const Model& model, const GenerationOptions& options);

// A conversation that holds only the system message and the manifest's messages, if any. With a
// grammar or a schema, reasoning is split from the answer, so that standard output gets the answer
// alone.
Conversation start_conversation(const runtime::Runtime& runtime, const GenerationOptions& options);

// The sampling settings and limits of a request. Its prompt is left empty.
Request make_request(const Model& model, const GenerationOptions& options);

// Prints the reply's content as it is generated, and its reasoning and speed on standard error.
Reply stream_reply(Engine& engine, const Request& request, const PreparedChat& prepared,
                   const std::function<bool()>& interrupted = {});

// Loads the model and prints its answer to `text`, as `run` does.
void answer_prompt(const runtime::Runtime& runtime, const std::string& text,
                   const GenerationOptions& generation, const RunOptions& options = {});

}  // namespace onebit::cli
