#pragma once

#include "server/api/dialect.h"

namespace onebit::server {

// A gap in a file, and other files that bear on it. All of it is plain text to the tokenizer.
struct Gap {
  struct File {
    std::string name;
    std::string text;
  };

  std::string prefix;
  std::string suffix;
  std::vector<File> others;
};

// Makes the task that of filling the gap, or throws if the model has no tokens for that. `field`
// names it in errors.
void set_gap(const Gap& gap, const std::string& field, const Service& service, Task& task);

}  // namespace onebit::server
