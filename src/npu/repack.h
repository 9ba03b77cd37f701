#pragma once

// Writes Q4NX folders, and keeps a cache of those that --device npu needs.

#include <filesystem>

#include "formats/model_file.h"
#include "hub/resolve.h"
#include "hub/store.h"

namespace onebit::npu {

// Writes `model` as a Q4NX folder, and returns the size of model.q4nx, which appears last and only
// once it is whole. The folder may exist, but is refused if it holds a model that onebit did not
// write. Throws for a tensor or a setting that Q4NX cannot express.
uint64_t write_q4nx(const ModelFile& model, const std::filesystem::path& folder,
                    const ProgressFn& progress);

// Returns the model's own folder if it is Q4NX. Otherwise returns its repack in the cache, which is
// rebuilt if the source or the converter has changed.
std::filesystem::path q4nx_folder_of(const ModelFile& model, const ProgressFn& progress);

// The repacks in the cache, each named by the path of its source.
std::vector<hub::StoredModel> cached_repacks();

// Both return the bytes freed. An orphaned repack is one whose source file no longer exists.
uint64_t remove_repack(const std::string& source);
uint64_t remove_orphaned_repacks();

}  // namespace onebit::npu
