#include "os/environment.h"

#include <cstdlib>
#include <string_view>

// NOLINTNEXTLINE(readability-redundant-declaration): macOS declares it in no header.
extern "C" char** environ;

namespace onebit::os {

std::map<std::string, std::string> environment() {
  std::map<std::string, std::string> variables;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    const size_t equals = text.find('=');
    if (equals != std::string_view::npos)
      variables.emplace(text.substr(0, equals), text.substr(equals + 1));
  }
  return variables;
}

void set_variable(const std::string& name, const std::string& value) {
  setenv(name.c_str(), value.c_str(), 1);
}

}  // namespace onebit::os
