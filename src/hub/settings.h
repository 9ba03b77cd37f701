#pragma once

#include <filesystem>
#include <string>

namespace onebit::hub {

// What the standard Hugging Face and XDG variables say. docs/downloads.md lists them.
struct Settings {
  std::string endpoint;  // no trailing slash
  std::string token;     // empty if there is none
  std::string ca_file;
  std::string ca_folder;
  bool offline = false;
  long stall_seconds = 30;
  std::filesystem::path hub_cache;     // shared with huggingface_hub
  std::filesystem::path onebit_cache;  // what onebit derives
};

Settings settings_from_environment();

}  // namespace onebit::hub
