#pragma once

// The Hugging Face cache, in the layout and with the locks of huggingface_hub.

#include "hub/disk.h"
#include "hub/names/choose.h"
#include "hub/remote/api.h"
#include "hub/resolve.h"

namespace onebit::hub {

// One repository in huggingface_hub's cache: blobs/HASH holds the bytes, snapshots/COMMIT/PATH
// links to a blob, and refs/main names the current commit. A blob appears only once it is checked,
// a link only once all of the model's blobs are there, and the ref moves last.
class RepoCache {
 public:
  RepoCache(const Settings& settings, std::string repo);

  // The repositories that the cache holds.
  static std::vector<std::string> stored_repos(const Settings& settings);

  fs::path snapshot() const;  // the snapshot that refs/main names; empty if there is none
  Paths files() const;        // in main's snapshot
  Paths files_of_any_commit() const;
  // Whether the repository on the Hub has the file at the cached commit of main. Empty if the cache
  // does not record that.
  std::optional<bool> has_remote_file(std::string_view path) const;
  bool fetched_by_onebit() const;  // rather than only by another program
  // Whether onebit itself downloaded the blob that a snapshot's entry links to.
  bool is_own_download(const fs::path& entry) const;
  uint64_t partial_bytes() const;  // bytes of the blobs, whole or not, that no snapshot links to

  uint64_t bytes_missing(const std::vector<RemoteFile>& wanted) const;

  // What fetch() is to store.
  struct Update {
    std::string commit;
    std::vector<RemoteFile> wanted;
    // Not downloaded, but linked into the snapshot too if their blobs are already here.
    std::vector<RemoteFile> carried;
    Paths absent;                // files that the commit lacks, recorded for has_remote_file()
    bool verify_stored = false;  // hash the blobs that are already here
    // If set, it sees each wanted file once that is here, and may throw to spare the download of
    // the rest.
    std::function<void(const RemoteFile&, const fs::path& blob)> inspect;
  };

  // Downloads the missing files, and points refs/main at the update's commit.
  void fetch(const Update& update, const ProgressFn& progress) const;

  // What remove() takes: of the named files those that onebit downloaded, all of them, or also
  // the repository's interrupted downloads.
  enum class Reach { kOwnDownloads, kFiles, kFilesAndPartials };

  // Takes these paths out of every snapshot, with the blobs that nothing else links to. Returns the
  // bytes freed.
  uint64_t remove(const Paths& paths, Reach reach) const;

 private:
  fs::path blob(const RemoteFile& file) const { return folder_ / "blobs" / file.hash; }
  fs::path receipt(const std::string& hash) const { return locks_ / (hash + ".onebit-v1"); }
  bool has_blob(const RemoteFile& file) const;
  void fetch_blob(const Update& update, const RemoteFile& file, const ProgressFn& progress) const;
  void link(const std::string& commit, const RemoteFile& file) const;

  const Settings& settings_;
  std::string repo_;
  fs::path folder_;
  fs::path locks_;
};

// The name of a repository's folder in the cache: "models--owner--repo".
std::string repo_folder_name(const std::string& repo);

// The files under a folder, relative to it, without links that lead nowhere or to folders.
Paths files_under(const fs::path& folder);

}  // namespace onebit::hub
