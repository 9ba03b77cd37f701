#pragma once

// Q4NX folders: writing one, and those that are kept for --device npu.

#include <filesystem>

#include "formats/model_file.h"
#include "hub/resolve.h"
#include "hub/store.h"

namespace onebit::npu {

// The folder may exist, but is refused if it holds a model that onebit did not repack. model.q4nx
// appears last, and only once it is whole. Returns its size. Throws for a tensor or a setting that
// Q4NX cannot express.
uint64_t write_q4nx(const ModelFile& model, const std::filesystem::path& folder,
                    const ProgressFn& progress);

// The model's own folder if it is Q4NX. Otherwise its repack in the cache, made anew unless its
// stamp is current.
std::filesystem::path q4nx_folder_of(const ModelFile& model, const ProgressFn& progress);

// The repacks in the cache, each named by the path of its source.
std::vector<hub::StoredModel> cached_repacks();

// Each returns the bytes freed. An orphan's source is gone.
uint64_t remove_repack(const std::string& source);
uint64_t remove_orphaned_repacks();

}  // namespace onebit::npu
