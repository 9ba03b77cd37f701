#include "hub/settings.h"

#include <cstdlib>

#include "base/fail.h"
#include "base/file.h"
#include "base/log.h"
#include "hub/disk.h"
#include "hub/strings.h"
#include "os/file.h"
#include "os/system.h"

namespace onebit::hub {
namespace {

// The first of these variables that is set and not empty.
std::string variable(std::initializer_list<const char*> names) {
  for (const char* name : names) {
    if (std::string value = os::variable(name); !value.empty()) return value;
  }
  return {};
}

[[noreturn]] void fail_without_home() {
  fail(ErrorCode::kNotFound,
       "there is no home folder to keep models in; set HOME or XDG_CACHE_HOME");
}

fs::path home() {
  std::string folder = os::home_folder();
  if (folder.empty()) fail_without_home();
  return folder;
}

// Empty if none is set. "~/" is expanded, as huggingface_hub does.
fs::path path_variable(std::initializer_list<const char*> names) {
  const std::string value = variable(names);
  if (value.empty()) return {};
  return fs::absolute(value.starts_with("~/") ? home() / value.substr(2) : fs::path(value));
}

// As huggingface_hub reads a Boolean variable.
bool is_on(const char* name) {
  const std::string value = upper(os::variable(name));
  return value == "1" || value == "ON" || value == "YES" || value == "TRUE";
}

void find_token(const fs::path& hf_home, Settings& settings) {
  settings.token_disabled = is_on("HF_HUB_DISABLE_IMPLICIT_TOKEN");
  if (settings.token_disabled) return;
  for (const char* name : {"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"}) {
    settings.token = trim(os::variable(name));
    settings.token_source = name;
    if (!settings.token.empty()) return;
  }
  fs::path file = path_variable({"HF_TOKEN_PATH"});
  if (file.empty()) file = hf_home / "token";
  if (!is_file(file) || !os::may(os::Use::kRead, file.string())) return;
  settings.token = trim(read_text_file(file.string(), 1 << 16));
  settings.token_source = "the token saved in " + file.string();
}

// Ollama's install script for Linux runs it as a user of its own, whose home is /usr/share/ollama.
void find_other_stores(const fs::path& cache, Settings& settings) {
  settings.home = os::home_folder();
  const auto under = [](const fs::path& folder, const char* rest) {
    return folder.empty() ? folder : (folder / rest).make_preferred();
  };
  settings.ollama_stores = {path_variable({"OLLAMA_MODELS"})};
  if (settings.ollama_stores[0].empty()) {
    settings.ollama_stores = {under(settings.home, ".ollama/models"),
                              "/usr/share/ollama/.ollama/models"};
  }
  settings.llama_cpp_caches = {path_variable({"LLAMA_CACHE"}), cache / "llama.cpp",
                               under(settings.home, "Library/Caches/llama.cpp"),
                               under(path_variable({"LOCALAPPDATA"}), "llama.cpp")};
  std::erase(settings.ollama_stores, fs::path());
}

}  // namespace

Settings settings_from_environment() {
  Settings settings;
  const std::string user_cache = user_cache_folder();
  if (user_cache.empty()) fail_without_home();
  const fs::path cache = fs::absolute(user_cache);
  fs::path hf_home = path_variable({"HF_HOME"});
  if (hf_home.empty()) hf_home = cache / "huggingface";
  settings.onebit_cache = cache / "onebit";
  settings.hub_cache = path_variable({"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"});
  if (settings.hub_cache.empty()) settings.hub_cache = hf_home / "hub";

  find_other_stores(cache, settings);

  settings.endpoint = variable({"HF_ENDPOINT"});
  while (settings.endpoint.ends_with('/')) settings.endpoint.pop_back();
  if (settings.endpoint.empty()) settings.endpoint = "https://huggingface.co";
  find_token(hf_home, settings);
  settings.ca_file = variable({"SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"});
  settings.ca_folder = variable({"SSL_CERT_DIR"});

  settings.offline = is_on("HF_HUB_OFFLINE") || is_on("TRANSFORMERS_OFFLINE");
  if (const std::string seconds = variable({"HF_HUB_DOWNLOAD_TIMEOUT"}); !seconds.empty()) {
    char* end = nullptr;
    const long value = std::strtol(seconds.c_str(), &end, 10);
    if (*end != '\0' || value < 0) {
      fail(ErrorCode::kBadInput, "HF_HUB_DOWNLOAD_TIMEOUT is '{}', not a whole number of seconds",
           printable(seconds));
    }
    if (value > 0) settings.stall_seconds = std::min(value, 86400L);
  }
  return settings;
}

}  // namespace onebit::hub
