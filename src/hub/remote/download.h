#pragma once

// Resumable download of one file, checked against its size and hash.

#include "hub/disk.h"
#include "hub/remote/api.h"
#include "hub/resolve.h"

namespace onebit::hub {

// The temporary file that holds a download until it is complete, checked and renamed to `blob`.
fs::path partial_path(const fs::path& blob);

// Whether `blob` has the file's size and hash.
bool verify(const fs::path& blob, const RemoteFile& file, const ProgressFn& progress);

// Fetches `url` to `blob`, going on from an earlier attempt. The caller holds the blob's lock.
void download(const Settings& settings, const std::string& url, const RemoteFile& file,
              const fs::path& blob, const ProgressFn& progress);

}  // namespace onebit::hub
