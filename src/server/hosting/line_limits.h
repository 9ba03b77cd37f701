#pragma once

// llama-server's `n_indent` and `t_max_predict_ms`, with which editors keep a code completion
// inside its block and within a time limit.

#include <optional>
#include <string>

namespace onebit::server {

struct LineLimits {
  int min_indent = 0;  // in spaces and tabs, for each line after the first; blank lines are exempt
  std::optional<double> max_seconds;  // counted from the first token; checked at each line break
};

// Applies the limits to one choice's text as it is generated.
class LineLimiter {
 public:
  explicit LineLimiter(LineLimits limits) : limits_(limits) {}

  // Takes the next piece of text, generated `seconds` after the first token. If a limit ends the
  // completion there, it cuts `text` at that point and returns true.
  bool cuts(std::string& text, double seconds) {
    for (size_t i = 0; i < text.size(); ++i) {
      const char byte = text[i];
      if (byte == '\n') {
        indent_ = 0;
        if (!limits_.max_seconds || seconds <= *limits_.max_seconds) continue;
        text.resize(i + 1);
        return true;
      }
      if (!indent_ || byte == '\r') continue;
      if (byte == ' ' || byte == '\t') {
        ++*indent_;
      } else if (*indent_ < limits_.min_indent) {
        text.resize(i);
        return true;
      } else {
        indent_.reset();
      }
    }
    return false;
  }

 private:
  LineLimits limits_;
  // The current line's indentation so far. It is absent once the line's text has begun.
  std::optional<int> indent_;
};

}  // namespace onebit::server
