#pragma once

// Other programs, run without a shell.

#include <cstdio>
#include <stop_token>
#include <string>
#include <vector>

namespace onebit {

// Splits at spaces. Single or double quotes keep a word together, and nothing is expanded. Throws if there is no word.
std::vector<std::string> split_command(std::string_view command);

struct ProgramFiles {
  std::FILE* input;
  std::FILE* output;  // a regular file
  size_t most_bytes;  // of output
  double most_seconds;
};

// Returns once the program has ended well. If it fails, passes a limit or is stopped, this ends it with all that it
// started, and throws.
void run_program(const std::vector<std::string>& arguments, const ProgramFiles& files, const std::stop_token& stop);

}  // namespace onebit
