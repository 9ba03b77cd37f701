#pragma once

// Reads multiple-choice questions in the layouts of MMLU, ARC and HellaSwag.

#include <string>
#include <string_view>
#include <vector>

namespace onebit::eval {

// A zero-shot question, worded as lm-evaluation-harness words its task.
struct Question {
  int line = 0;
  std::string_view layout;  // "mmlu", "arc" or "hellaswag"
  std::string context;
  std::vector<std::string> choices;  // each follows the context after a space
  int answer = 0;
};

// Parses JSON Lines or CSV: the UTF-8 `text` of the file `path`, with \n for every line end.
// Throws, naming the line, for the first record that is not a question with its answer.
std::vector<Question> parse_questions(std::string_view text, const std::string& path);

}  // namespace onebit::eval
