#pragma once

// Files. Throughout this folder, text and paths are UTF-8, and a function that fails leaves the
// cause in errno, whatever the system. No other program inherits a file unless it is handed over.

#include <cstdint>
#include <cstdio>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

namespace onebit::os {

// An open file, or negative for a failure. It has meaning only to these functions.
using Descriptor = int;

enum class Readers { kUsual, kOwner };

Descriptor open_to_read(const std::string& path);
Descriptor open_to_map(const std::string& path);  // never waits for a pipe's writer
Descriptor open_standard_input();
Descriptor open_to_write(
    const std::string& path);                      // creates it, or keeps its bytes; refuses a link
Descriptor open_to_lock(const std::string& path);  // creates it if need be
Descriptor create_new(const std::string& path, Readers readers);
void close_file(Descriptor file);

// For read_at() in aligned blocks, past the system's cache. Fails where the file system cannot do
// that.
Descriptor open_uncached(const std::string& path);
void drop_cached(Descriptor file, uint64_t offset, uint64_t bytes);

// A file on the disk of `neighbour` that vanishes unless it is given a name. Fails where there are
// no such files.
Descriptor create_unnamed(const std::string& neighbour, Readers readers);
bool give_name(Descriptor file, const std::string& path);

// Each gives the number of bytes moved, which may be fewer than asked; 0 at the end; negative for a
// failure.
int64_t read_some(Descriptor file, void* data, size_t size);
int64_t read_at(Descriptor file, void* data, size_t size, uint64_t offset);  // from any thread
int64_t write_some(Descriptor file, const void* data, size_t size);
int64_t write_at(Descriptor file, const void* data, size_t size, uint64_t offset);

bool make_empty(Descriptor file);
bool flush_to_disk(Descriptor file);

// It is held until the file is closed, and is the kind that huggingface_hub takes. EAGAIN: another
// holds it.
enum class Lock { kShared, kExclusive };
bool try_lock(Descriptor file, Lock kind);
bool wait_for_lock(Descriptor file, Lock kind);

struct FileTime {
  int64_t seconds = 0;  // since 1970
  int64_t nanoseconds = 0;
};

struct FileStatus {
  enum class Kind { kRegular, kFolder, kLink, kOther };

  Kind kind = Kind::kOther;
  uint64_t bytes = 0;
  FileTime modified;
  FileTime changed;       // anything about it; this cannot be set back
  bool is_alias = false;  // one of several names, on a system where make_link() makes those
};

std::optional<FileStatus> status(Descriptor file);
std::optional<FileStatus> status(std::FILE* file);
std::optional<FileStatus> status(const std::string& path);
std::optional<FileStatus> link_status(const std::string& path);  // of a link itself

enum class Use { kSee, kRead, kReadAndWrite, kRun };
bool may(Use use, const std::string& path);

// Both work on a file that is open or mapped, whose readers keep the old bytes.
bool replace_file(const std::string& from, const std::string& to);
bool remove_file(const std::string& path);

bool remove_empty_folder(const std::string& path);

// Makes `link` stand for the file `target`. `relative` is the way there from where the link will
// lie. Windows keeps symbolic links for the privileged, so there it is a hard link.
bool make_link(const std::string& target, const std::string& relative, const std::string& link);

// The last part of the name of what `link` stands for, which is expected in the folder `targets`.
// Empty for no link.
std::string link_target_name(const std::string& link, const std::string& targets);

// Whether it names a file within a folder, rather than another folder, a drive or a device.
bool is_plain_name(std::string_view name);

// As a shell's pattern, except that * and ? match slashes too.
bool matches_pattern(const std::string& pattern, const std::string& name);

// Files with no name, for reading and writing, which vanish when nothing has them open or mapped.
// Null for a failure.
struct CloseStream {
  void operator()(std::FILE* file) const { std::fclose(file); }
};
using Stream = std::unique_ptr<std::FILE, CloseStream>;
Stream temporary_file();
Stream memory_file();  // kept off the disk where the system can

// A path that opens such a file again, while it is open. On some systems the two share their
// position.
std::string path_of(std::FILE* file);

// Read-only. Null for a failure. The mapping outlives the descriptor.
const uint8_t* map_file(Descriptor file, size_t bytes);
void unmap_file(const uint8_t* data, size_t bytes);
void release_mapped(const uint8_t* data,
                    size_t bytes);  // any part; it is read again when it is touched

// Whether a mapped file is a private, writable copy in memory.
#ifdef __EMSCRIPTEN__
inline constexpr bool kMapsAreCopies = true;
#else
inline constexpr bool kMapsAreCopies = false;
#endif

}  // namespace onebit::os
