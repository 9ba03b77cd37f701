#pragma once

// The index: one SQLite file. docs/reference/retrieval.md has its schema.

#include <map>
#include <optional>

#include "rag/chunker.h"
#include "rag/database.h"

namespace onebit::rag {

struct FileRecord {
  std::string path;     // absolute
  std::string name;     // relative to the folder that was indexed
  std::string stamp;    // its size and times; empty to have it read again
  std::string digest;   // of its bytes
  std::string skipped;  // why it has no chunks, if it has none
};

struct IndexedFile {
  FileRecord record;
  std::vector<Chunk> chunks;
  std::vector<Vector> vectors;
  bool paged = false;
  bool keeps_chunks = false;  // only the record has changed
};

struct Stats {
  int64_t files = 0;
  int64_t skipped = 0;
  int64_t chunks = 0;
  int64_t bytes = 0;
  int64_t dimensions = 0;
  std::string encoder;
};

// It belongs to one thread. Any number may have one file open, in any processes.
class Store {
 public:
  static constexpr int kVersion = 1;

  // Refuses, and leaves as it is, a file that is not an index of this version.
  Store(const std::string& path, bool create);

  const Database& database() const { return database_; }
  Stats stats() const;
  std::string encoder_name() const { return setting("encoder"); }  // empty in a new index

  // An encoder's identity is the vector that it gives this text, so any file or device that gives
  // the same vectors will do.
  static std::string probe_text();
  void check_encoder(const Encoder& encoder,
                     const Vector& probe) const;  // throws for another than the index's
  void adopt_encoder(const Encoder& encoder,
                     const Vector& probe);  // checks it, or makes it a new index's

  std::map<std::string, FileRecord> files_under(const std::string& folder) const;  // by path

  // Each is one transaction.
  void put(std::span<const IndexedFile> files);
  void remove(std::span<const std::string> paths);

 private:
  std::string setting(std::string_view name) const;
  void erase(const std::string& path);

  Database database_;
};

// A float that scales, then a signed byte for each element, padded with zeros to a multiple of
// kVectorBlock.
constexpr size_t kVectorBlock = 64;
std::string pack_vector(const Vector& vector);

// Whether a character is of a script that is written without spaces. The keyword index has each as
// a word.
bool is_unspaced(int32_t code);

}  // namespace onebit::rag
