#pragma once

// File-system helpers and inter-process locks for the model caches.

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

namespace onebit::hub {

namespace fs = std::filesystem;

// Sorted. Empty if the folder is absent or unreadable.
std::vector<fs::path> children(const fs::path& folder);

// These follow links, and give false or 0 for what cannot be inspected.
bool is_file(const fs::path& path);
bool is_folder(const fs::path& path);
uint64_t size_or_zero(const fs::path& path);
bool same_folder(const fs::path& a, const fs::path& b);

// The name of the file in blobs/ that a snapshot's entry in the Hugging Face cache links to; empty
// if it is no link.
std::string linked_blob(const fs::path& entry);

void make_folders(const fs::path& folder);
// Replaces the file atomically, making its folder if need be.
void write_small_file(const fs::path& path, std::string_view text);
// Throws, naming `purpose`, unless the folder's disk has that many bytes free.
void require_space(const fs::path& folder, uint64_t bytes, std::string_view purpose);

// Removes a file or a link, never what a link names. Returns the bytes freed.
uint64_t remove_file(const fs::path& path);
void remove_empty_folders(const fs::path& folder);

// A lock between processes, of the kind that huggingface_hub takes. The system drops it if the
// process dies.
class FileLock {
 public:
  enum class Mode { kShared, kExclusive, kTryExclusive };

  // If it has to wait, it says that another process is busy with `subject`.
  FileLock(const fs::path& path, Mode mode, std::string_view subject);
  FileLock(const FileLock&) = delete;
  FileLock& operator=(const FileLock&) = delete;
  ~FileLock();

  bool held() const { return held_; }

 private:
  int descriptor_ = -1;
  bool held_ = false;
};

}  // namespace onebit::hub
