#include "os/environment.h"

#include <cwchar>

#include "os/windows/win32.h"

namespace onebit::os {

std::map<std::string, std::string> environment() {
  std::map<std::string, std::string> variables;
  wchar_t* block = GetEnvironmentStringsW();
  if (block == nullptr) return variables;
  for (const wchar_t* entry = block; *entry != L'\0'; entry += std::wcslen(entry) + 1) {
    const std::string text = narrow(entry);
    const size_t equals = text.find('=', 1);  // a name may start with '=', as in "=C:"
    if (equals != std::string::npos)
      variables.emplace(text.substr(0, equals), text.substr(equals + 1));
  }
  FreeEnvironmentStringsW(block);
  return variables;
}

void set_variable(const std::string& name, const std::string& value) {
  SetEnvironmentVariableW(widen(name).c_str(), widen(value).c_str());
}

}  // namespace onebit::os
