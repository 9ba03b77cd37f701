#pragma once

// The copies of Hugging Face repositories that llama.cpp and LM Studio keep, read-only.

#include <string>
#include <vector>

#include "hub/disk.h"
#include "hub/names/choose.h"
#include "hub/settings.h"
#include "hub/store.h"

namespace onebit::hub {

// The files that one store has of one repository.
struct RepoCopy {
  Store store;
  std::string repo;  // owner/repo, or the stem of a file whose repository is unknown
  fs::path folder;
  Paths files;
  std::string prefix;  // what each file's name on the disk begins with

  fs::path path_of(const std::string& file) const { return folder / (prefix + file); }
};

// Today's llama.cpp downloads to the Hugging Face cache, or in that layout to $LLAMA_CACHE. Earlier
// releases kept one folder of files named OWNER_REPO_FILE.gguf.
std::vector<RepoCopy> llama_cpp_copies(const Settings& settings);

// LM Studio keeps OWNER/REPO/FILE.gguf under a folder that its settings name.
std::vector<RepoCopy> lm_studio_copies(const Settings& settings);

}  // namespace onebit::hub
