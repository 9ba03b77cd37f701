#pragma once

// Detects a safetensors model that is only partly in the Hugging Face cache, where other programs
// fetch just the files that they need. Conversion would succeed without the rest, but give the
// wrong embeddings, end tokens or prompts.

#include "hub/stores/repo_cache.h"

namespace onebit::hub {

// Whether each of optional_files() is either in the cached snapshot of the main branch or recorded
// as absent from the repository.
bool is_known_complete(const RepoCache& cache);

// Checks a cached snapshot that cannot be compared with the Hub; `reason` says why not, for
// messages. Throws if it seems to lack a file that changes results.
void check_unverified_snapshot(const RepoCache& cache, const std::string& repo,
                               std::string_view reason);

}  // namespace onebit::hub
