#pragma once

// The models that a server with no MODEL can serve: those of --models-dir, and then those of the
// machine's stores. A name is only ever compared with the names that a scan has found, so a request
// cannot reach any other file.

#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "hub/store.h"
#include "server/hosting/model_card.h"

namespace onebit::server {

// It is thread-safe. Each call scans the disk, so none belongs on the network thread.
class ModelIndex {
 public:
  explicit ModelIndex(std::string folder) : folder_(std::move(folder)) {}  // empty for none

  // The models whose headers name an architecture that onebit implements, sorted by name.
  std::vector<ModelCard> list();

  // The model that `name` means, with or without ":latest". It may be one that list() leaves out,
  // whose opening then says why it cannot run. Throws a 404 if there is none.
  hub::StoredModel find(const std::string& name) const;
  // As find(), but for --models-dir alone, and it does not throw.
  std::optional<hub::StoredModel> find_in_folder(const std::string& name) const;

 private:
  std::vector<hub::StoredModel> folder_models() const;
  std::optional<ModelCard> card(const hub::StoredModel& model);

  const std::string folder_;
  std::mutex mutex_;  // guards `headers_`
  // What has been read of each file, by its path and digest; nothing if it cannot be served.
  std::map<std::string, std::optional<ModelCard>> headers_;
};

}  // namespace onebit::server
