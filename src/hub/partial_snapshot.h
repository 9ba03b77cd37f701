#pragma once

// Other programs fetch only the files that they need into the shared cache. Conversion would
// succeed without the rest, and give other vectors, end tokens or prompts than the model's makers
// meant.

#include "hub/repo_cache.h"

namespace onebit::hub {

// Whether each optional file is either in main's snapshot or recorded as absent from the
// repository.
bool is_known_complete(const RepoCache& cache);

// Judges a snapshot that cannot be compared with the Hub, for the given `reason`. Throws if it
// seems to lack a file that changes results.
void check_unverified_snapshot(const RepoCache& cache, const std::string& repo,
                               std::string_view reason);

}  // namespace onebit::hub
