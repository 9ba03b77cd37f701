#pragma once

// Files, file mappings and file locks, with one implementation for each operating system.
//
// Throughout src/os, text and paths are UTF-8, and a function that fails leaves the cause in errno,
// on Windows too. Child processes inherit no file unless it is passed to them explicitly.

#include <cstdint>
#include <cstdio>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

namespace onebit::os {

// An open file; negative if opening failed. Only the functions in this header can use it.
using Descriptor = int;

// Who may read a new file: whoever the umask allows, or only its owner.
enum class Readers { kUsual, kOwner };

Descriptor open_to_read(const std::string& path);
// As open_to_read(), but does not block on a named pipe that has no writer.
Descriptor open_to_map(const std::string& path);
Descriptor open_standard_input();
// Creates the file if it is absent, and does not truncate it. Refuses a symbolic link.
Descriptor open_to_write(const std::string& path);
// Opens a lock file, and creates it if it is absent.
Descriptor open_to_lock(const std::string& path);
// Fails if the path exists.
Descriptor create_new(const std::string& path, Readers readers);
void close_file(Descriptor file);

// Opens for direct I/O, which bypasses the page cache and needs block-aligned read_at() calls.
// Fails on file systems that have no direct I/O.
Descriptor open_uncached(const std::string& path);
// Evicts a range of the file from the page cache.
void drop_cached(Descriptor file, uint64_t offset, uint64_t bytes);

// Creates a file in the folder of `neighbour` that vanishes unless give_name() links it (Linux's
// O_TMPFILE). Fails on systems and file systems that have no such files.
Descriptor create_unnamed(const std::string& neighbour, Readers readers);
bool give_name(Descriptor file, const std::string& path);

// Each returns the number of bytes moved, which may be less than `size`; 0 at the end of the file;
// or a negative number on failure. Several threads may call read_at() on one descriptor.
int64_t read_some(Descriptor file, void* data, size_t size);
int64_t read_at(Descriptor file, void* data, size_t size, uint64_t offset);
int64_t write_some(Descriptor file, const void* data, size_t size);
int64_t write_at(Descriptor file, const void* data, size_t size, uint64_t offset);

bool make_empty(Descriptor file);
bool flush_to_disk(Descriptor file);

// An advisory lock, held until the file is closed. It is the kind that huggingface_hub takes.
// try_lock() fails with EAGAIN if another process holds the lock.
enum class Lock { kShared, kExclusive };
bool try_lock(Descriptor file, Lock kind);
bool wait_for_lock(Descriptor file, Lock kind);

struct FileTime {
  int64_t seconds = 0;  // since 1970
  int64_t nanoseconds = 0;

  bool operator==(const FileTime&) const = default;
};

// Two equal statuses describe the same version of the same file.
struct FileStatus {
  enum class Kind { kRegular, kFolder, kLink, kOther };

  Kind kind = Kind::kOther;
  uint64_t bytes = 0;
  FileTime modified;  // mtime
  FileTime changed;   // ctime: the last change to data or attributes, which no program can set back
  uint64_t device = 0;
  uint64_t inode = 0;
  bool is_alias = false;      // Windows only: the file has several hard links, see make_link()
  bool is_temporary = false;  // the file vanishes when it is last closed

  bool operator==(const FileStatus&) const = default;
};

std::optional<FileStatus> status(Descriptor file);
std::optional<FileStatus> status(std::FILE* file);
std::optional<FileStatus> status(const std::string& path);
// As status(), but does not follow a symbolic link.
std::optional<FileStatus> link_status(const std::string& path);

// Whether this process has the permission, as access(2) tells it.
enum class Use { kSee, kRead, kReadAndWrite, kRun };
bool may(Use use, const std::string& path);

// replace_file() and remove_file() also work on a file that is open or mapped, whose readers keep
// the old bytes.
bool replace_file(const std::string& from, const std::string& to);
bool remove_file(const std::string& path);

bool remove_empty_folder(const std::string& path);

// Makes `link` a symbolic link to `target`, whose path from the link's folder is `relative`. On
// Windows, where symbolic links need a privilege, it makes a hard link.
bool make_link(const std::string& target, const std::string& relative, const std::string& link);

// Returns the file name of the target of a link made by make_link(), or "" if `link` is no link.
// Windows finds a hard link's target by searching the folder `targets`.
std::string link_target_name(const std::string& link, const std::string& targets);

// Whether `name` names a file within a folder, rather than another folder, a drive or a device.
bool is_plain_name(std::string_view name);

// Matches a shell glob, except that * and ? match slashes too.
bool matches_pattern(const std::string& pattern, const std::string& name);

struct CloseStream {
  void operator()(std::FILE* file) const { std::fclose(file); }
};
using Stream = std::unique_ptr<std::FILE, CloseStream>;

// Each opens a new file for reading and writing, which vanishes once nothing has it open or mapped.
// memory_file() stays off the disk where the system allows that. Both return null on failure.
Stream temporary_file();
Stream memory_file();

// Returns a path that opens a temporary file again, valid while `file` is open. On some systems the
// two share their file position.
std::string path_of(std::FILE* file);

// Maps a file read-only, or returns null. The mapping outlives the descriptor.
//
// On Linux and macOS, reading a page that the file has lost, by truncation or an I/O error, does
// not crash with SIGBUS: the page reads as zeros, and mapping_has_faulted() is true from then on.
const uint8_t* map_file(Descriptor file, size_t bytes);
bool mapping_has_faulted(const uint8_t* data);
void unmap_file(const uint8_t* data, size_t bytes);
// Drops any part of a mapping from resident memory. It is read again when it is next touched.
void release_mapped(const uint8_t* data, size_t bytes);

// Whether map_file() gives a private, writable copy in memory, as it does in a browser.
#ifdef __EMSCRIPTEN__
inline constexpr bool kMapsAreCopies = true;
#else
inline constexpr bool kMapsAreCopies = false;
#endif

}  // namespace onebit::os
