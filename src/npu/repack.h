#pragma once

// Writes models as Q4NX folders, the format of the NPU's runtime, and caches those that --device
// npu needs. A cached Q4NX copy of a model is called a repack.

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

// Returns the model's own folder if it is Q4NX. Otherwise returns its Q4NX copy in the cache, which
// is written if it is absent or if the source or the converter has changed.
std::filesystem::path q4nx_folder_of(const ModelFile& model, const ProgressFn& progress);

// The cached Q4NX copies, each named by the path of its source.
std::vector<hub::StoredModel> cached_repacks();

// These remove the cached Q4NX copy of `source`, and every copy whose source file no longer exists.
// Both return the bytes freed.
uint64_t remove_repack(const std::string& source);
uint64_t remove_orphaned_repacks();

}  // namespace onebit::npu
