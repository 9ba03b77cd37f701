#include "hub/settings.h"

#include <cstdlib>

#include "base/fail.h"
#include "base/file.h"
#include "base/log.h"
#include "hub/words.h"
#include "os/file.h"
#include "os/system.h"

namespace onebit::hub {
namespace {

namespace fs = std::filesystem;

// The first of these variables that is set and not empty.
std::string variable(std::initializer_list<const char*> names) {
  for (const char* name : names) {
    if (std::string value = os::variable(name); !value.empty()) return value;
  }
  return {};
}

fs::path home() {
  if (std::string folder = os::home_folder(); !folder.empty()) return folder;
  fail(ErrorCode::kNotFound,
       "there is no home folder to keep models in; set HOME or XDG_CACHE_HOME");
}

// Empty if none is set. "~/" is expanded, as huggingface_hub does.
fs::path path_variable(std::initializer_list<const char*> names) {
  const std::string value = variable(names);
  if (value.empty()) return {};
  return fs::absolute(value.starts_with("~/") ? home() / value.substr(2) : fs::path(value));
}

std::string find_token(const fs::path& hf_home) {
  std::string token = variable({"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"});
  fs::path file = path_variable({"HF_TOKEN_PATH"});
  if (file.empty()) file = hf_home / "token";
  if (token.empty() && os::may(os::Use::kRead, file.string()))
    token = read_text_file(file.string(), 1 << 16);
  return std::string(trim(token));
}

}  // namespace

Settings settings_from_environment() {
  Settings settings;
  fs::path cache = path_variable({"XDG_CACHE_HOME"});
  if (cache.empty()) cache = home() / ".cache";
  fs::path hf_home = path_variable({"HF_HOME"});
  if (hf_home.empty()) hf_home = cache / "huggingface";
  settings.onebit_cache = cache / "onebit";
  settings.hub_cache = path_variable({"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"});
  if (settings.hub_cache.empty()) settings.hub_cache = hf_home / "hub";

  settings.endpoint = variable({"HF_ENDPOINT"});
  while (settings.endpoint.ends_with('/')) settings.endpoint.pop_back();
  if (settings.endpoint.empty()) settings.endpoint = "https://huggingface.co";
  settings.token = find_token(hf_home);
  settings.ca_file = variable({"SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"});
  settings.ca_folder = variable({"SSL_CERT_DIR"});

  const std::string offline = upper(variable({"HF_HUB_OFFLINE"}));
  settings.offline = offline == "1" || offline == "ON" || offline == "YES" || offline == "TRUE";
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
