#include "os/system.h"

#include <pwd.h>
#include <unistd.h>

#include <array>
#include <cstdlib>

namespace onebit::os {

std::string variable(const std::string& name) {
  const char* value = std::getenv(name.c_str());
  return value != nullptr ? value : "";
}

std::string home_folder() {
  if (std::string folder = variable("HOME"); !folder.empty()) return folder;
  const passwd* user = getpwuid(getuid());
  return user != nullptr ? user->pw_dir : "";
}

std::string format_local_time(std::time_t time, const std::string& conversion) {
  std::tm local{};
  localtime_r(&time, &local);
  if (conversion.ends_with('P')) return local.tm_hour < 12 ? "am" : "pm";  // only glibc has %P
  std::array<char, 128> text{};
  return {text.data(), std::strftime(text.data(), text.size(), conversion.c_str(), &local)};
}

}  // namespace onebit::os
