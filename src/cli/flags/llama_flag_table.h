#pragma once

// Every flag and environment variable of llama-server, and what onebit does with it.

#include <string>
#include <string_view>
#include <vector>

namespace onebit::cli {

struct LlamaFlag {
  enum class Handling {
    kImplemented,  // passed on to `serve`, spelled as names.front()
    kAlwaysOn,     // onebit always behaves so; the --no- form is ignored
    kIgnored,      // dropped with a log line, as it changes neither results nor security
    kRefused,      // an error, except in its --no- form or with one of `neutral_values`
  };

  std::vector<std::string> names;
  std::vector<std::string> negative_names;  // the --no- forms of a boolean
  std::vector<std::string> variables;
  int values = 0;
  bool is_switch = false;  // its value is on, off or auto, and older releases took none
  Handling handling = Handling::kImplemented;
  std::string_view reason;                  // why it is ignored or refused
  std::vector<std::string> neutral_values;  // values of a refused flag that change nothing
};

const std::vector<LlamaFlag>& llama_flags();

}  // namespace onebit::cli
