#pragma once

// The cache of GGUF files that were converted from safetensors on first use.

#include <optional>
#include <string>
#include <vector>

#include "hub/disk.h"
#include "hub/names/model_name.h"
#include "hub/resolve.h"
#include "hub/settings.h"

namespace onebit::hub {

// The GGUF files made from one source of safetensors, a repository or a folder. Each is named by
// its type and by a fingerprint of the source's files and the converter's version, so one that is
// out of date is never found.
class Conversions {
 public:
  struct File {
    std::string type;
    fs::path path;
  };

  Conversions(const Settings& settings, const ModelName& source);

  // The repositories and folders that have conversions, whether or not they still exist.
  static std::vector<ModelName> sources(const Settings& settings);

  // Converts the safetensors in `folder`, unless that is already done, and drops conversions that
  // are out of date.
  fs::path get(const fs::path& folder, Type type, const ProgressFn& progress) const;

  std::vector<File> files() const;

  // Removes the conversion to that type, or all. Returns the bytes freed.
  uint64_t remove(std::optional<Type> type) const;

 private:
  ModelName source_;
  fs::path folder_;
  fs::path lock_;
};

}  // namespace onebit::hub
