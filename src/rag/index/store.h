#pragma once

// The index: folders, files, chunks and their keyword index, in one SQLite file.

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "rag/chunker.h"
#include "rag/index/database.h"
#include "rag/index/folders.h"

namespace onebit::rag {

struct FileRecord {
  std::string path;     // absolute
  std::string name;     // relative to the folder that was indexed
  std::string stamp;    // its size and times; empty makes the next run read it again
  std::string digest;   // SHA-256 of its bytes; empty makes the next read chunk it again
  std::string skipped;  // why it has no chunks, if it has none
};

struct IndexedFile {
  FileRecord record;
  std::vector<Chunk> chunks;
  std::vector<std::string> vectors;  // one for each chunk, from pack_vector()
  // If set, the index has the right chunks, from bytes of this digest, so only the record is
  // written.
  std::optional<std::string> keeps_chunks_of;
};

struct Stats {
  int64_t files = 0;
  int64_t skipped = 0;
  int64_t chunks = 0;
  int64_t bytes = 0;
  int64_t dimensions = 0;
  std::string encoder;
  std::vector<Folder> folders;
};

struct FolderRemoval {
  std::string path;
  int64_t files = 0;
  std::string excluded_from;  // the indexed folder around it, which now excludes it; or empty
};

// A Store belongs to one thread. Any number of them, in any processes, may have one file open. Each
// method that writes is one transaction, unless it says otherwise.
class Store {
 public:
  // Opens the index, and migrates one of an earlier version. Throws as open_index() does.
  Store(const std::string& path, bool create);

  const Database& database() const { return database_; }
  Stats stats() const;

  // Read and write a row of the table `settings`; an absent row reads as empty. set_setting()
  // begins no transaction of its own.
  std::string setting(std::string_view name) const;
  void set_setting(std::string_view name, std::string_view value);
  std::string encoder_name() const { return setting("encoder"); }  // empty in a new index

  std::vector<Folder> folders() const;
  // The indexed folders that have files in the index, but are no longer on the disk.
  std::vector<std::string> missing_folders() const;

  // For `rag index`: records a folder, lets it gain new files (clears Folder::frozen), and appends
  // these --exclude arguments to its exclusions, which `replace` clears first. Throws if an indexed
  // folder around it excludes it, unless that is only through `rag rm` of this same path.
  void name_folder(const std::string& path, std::span<const std::string> excludes, bool replace);
  // For the server: records a folder unless it is within an indexed one. It changes no exclusion.
  void ensure_folder(const std::string& path);
  // Records each indexed folder that was moved, with a symbolic link left in its place, under its
  // new path.
  void follow_all_moves();
  // Removes folders or files from the index. They need not exist on the disk any more. Throws, and
  // removes nothing, if one is neither an indexed folder nor within one.
  std::vector<FolderRemoval> remove_paths(std::span<const std::string> paths);

  // The files at or under a path, by their own.
  std::map<std::string, FileRecord> files_under(const std::string& folder) const;
  bool has_file(const std::string& path) const;
  // A file's chunks and their vectors.
  IndexedFile stored_file(const std::string& path) const;

  // The encoding of text that is not Unicode. $ONEBIT_ENCODING changes it for good, and then every
  // file is read again.
  std::string adopt_encoding();

  // Adds or replaces files, except those that another process has excluded meanwhile. Throws unless
  // `fingerprint`, of the encoder that made the vectors, is still the index's.
  void put(std::span<const IndexedFile> files, std::string_view fingerprint);
  // Throws unless `fingerprint`, from encoder_fingerprint(), is that of the index's encoder.
  void require_fingerprint(std::string_view fingerprint) const;
  void remove(std::span<const std::string> paths);

  // If any document has been removed or replaced, rewrites the file so that none of its text
  // remains. This takes time in proportion to the whole index. If it is interrupted, the next call
  // does it.
  void purge();

 private:
  void mark_unpurged();
  void erase(const std::string& path);
  // save() writes, and forget() deletes, a folder's rows in the tables `folders` and `exclusions`.
  void save(const Folder& folder);
  void forget(const Folder& folder);
  void follow_moves(const std::string& path);
  FolderRemoval remove_path(const std::string& path);

  Database database_;
};

// Reads a chunk's columns part, unit, first and last, which a query gives from `column` on.
Place place_at(const Statement& row, int column);

}  // namespace onebit::rag
