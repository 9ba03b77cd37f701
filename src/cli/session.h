#pragma once

// What the commands that run a model share.

#include "chat/chat_template.h"
#include "cli/flags/options.h"
#include "engine/core/engine.h"

namespace onebit::cli {

ModelFile fetch_and_open(const ModelOptions& options);

// Opens the model as `plan` needs it, and settles the plan's speculation.
Model open_model(const ModelOptions& options, PlanOptions& plan, bool hidden_states = false);

// Plans, says on standard error what will run where, and loads.
std::unique_ptr<Engine> start_engine(const Model& model, Backend& backend,
                                     const PlanOptions& options);

// Throws if `text` alone has more tokens than `context`, where 0 means the model's own.
void require_fit(const Model& model, int context, std::string_view text);

// Writes to standard output at once, and throws if it cannot.
void print(std::string_view text);

// The speed, and a warning if the answer was cut short by the context.
void log_outcome(const Outcome& outcome);

}  // namespace onebit::cli
