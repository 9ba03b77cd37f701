#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace onebit::eval {

// Worded as lm-evaluation-harness words the task, with no examples before it.
struct Question {
  int line = 0;
  std::string_view layout;  // "mmlu", "arc" or "hellaswag"
  std::string context;
  std::vector<std::string> choices;  // each follows the context after a space
  int answer = 0;
};

// From JSON Lines or CSV. Throws, naming the line, for the first record that is not a question with
// its answer.
std::vector<Question> read_questions(const std::string& path);

}  // namespace onebit::eval
