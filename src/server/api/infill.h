#pragma once

// Builds fill-in-the-middle (FIM) prompts, for /infill and for `suffix` on /v1/completions.

#include "server/api/dialect.h"

namespace onebit::server {

// The text before and after the cursor, and other files given as context. All of it is tokenized as
// plain text, so that it cannot inject control tokens.
struct InfillInput {
  struct File {
    std::string name;
    std::string text;
  };

  std::string prefix;
  std::string suffix;
  std::vector<File> context_files;
};

bool can_infill(const Model& model);  // whether it has the FIM tokens

// Sets the task's FIM prompt. Throws a 400 that names `field` if the model has
// no FIM tokens or the prompt does not fit the context.
void set_infill_prompt(const InfillInput& input, const std::string& field, const Service& service,
                       Task& task);

}  // namespace onebit::server
