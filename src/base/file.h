#pragma once

// Reading, mapping and writing whole files. Failures throw an Error that names the file.

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "os/file.h"

namespace onebit {

// Reads a whole file or pipe; "-" is standard input. Throws if it is longer than `limit` bytes.
std::string read_file(const std::string& path, size_t limit = size_t{1} << 30);

// As read_file(), for a file that a person may have saved: a UTF-8 byte-order mark is dropped, and
// UTF-16 with a mark is converted to UTF-8.
std::string read_text_file(const std::string& path, size_t limit = size_t{1} << 30);

// Creates a folder and its missing parents with mode 0700. Folders that exist are left as they are.
void create_private_folder(const std::string& path);

// Returns $XDG_CACHE_HOME, or else ~/.cache, or "" if the user has no home folder.
std::string user_cache_folder();

// A read-only mapping of a whole file.
//
// Another program can overwrite or truncate the file in place. The mapping then shows the new
// bytes, or zeros, and never crashes the reader. So call require_intact() after reading and before
// trusting the result. Deleting the file, or renaming another over it, leaves the mapping intact.
class MappedFile {
 public:
  explicit MappedFile(const std::string& path);
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  ~MappedFile();

  const std::string& path() const { return path_; }
  std::span<const uint8_t> bytes() const { return bytes_; }

  // Drops the pages under `part` from this process's resident memory. They can still be read.
  void release(std::span<const uint8_t> part) const;

  // The current status of the file that was mapped, even if its path now names another file.
  os::FileStatus status() const;
  // Whether a read has hit a page that the file no longer has, and was given zeros.
  bool has_faulted() const;
  // Throws kIo if a read has faulted, or if the size or mtime has changed since it was mapped.
  void require_intact() const;
  // Whether opening the path again might give other bytes than it did at first.
  bool changed() const;

 private:
  std::string path_;
  std::span<const uint8_t> bytes_;
  os::FileStatus first_status_;
  os::Descriptor descriptor_ = -1;  // kept open only if another program could change the file
};

// A file that appears under its name only once commit() has written it whole to the disk. Until
// then it has no name, or, where the file system cannot do that, one that ends in ".tmp".
class AtomicFile {
 public:
  enum class Access { kUsual, kPrivate /* mode 0600 */ };

  explicit AtomicFile(std::string path, Access who = Access::kUsual);
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;
  ~AtomicFile();

  void write(const void* data, size_t size);
  void write(std::string_view text) { write(text.data(), text.size()); }
  void commit();

 private:
  std::string path_;
  std::string temporary_;
  os::Descriptor descriptor_ = -1;
  bool named_ = false;  // the file exists under the name `temporary_`
};

}  // namespace onebit
