#pragma once

// Where models come from and where they are kept, as the environment says.

#include <filesystem>
#include <functional>
#include <string>
#include <vector>

namespace onebit::hub {

// What the standard Hugging Face and XDG variables say. docs/reference/downloads.md lists them.
struct Settings {
  std::string endpoint;         // no trailing slash
  std::string token;            // empty if there is none
  std::string token_source;     // for messages: "HF_TOKEN", or where the token is saved
  bool token_disabled = false;  // by HF_HUB_DISABLE_IMPLICIT_TOKEN
  std::string ca_file;
  std::string ca_folder;
  bool offline = false;
  bool retry = true;  // false: a request that fails is not repeated
  long stall_seconds = 30;
  std::filesystem::path hub_cache;     // shared with huggingface_hub
  std::filesystem::path onebit_cache;  // conversions, the RAG index and other derived files
  std::filesystem::path home;          // the user's; empty if there is none
  // Where other programs keep their models, if they have any.
  std::vector<std::filesystem::path> ollama_stores;
  std::vector<std::filesystem::path> llama_cpp_caches;
  std::function<bool()> cancelled;  // see ResolveOptions
};

Settings settings_from_environment();

}  // namespace onebit::hub
