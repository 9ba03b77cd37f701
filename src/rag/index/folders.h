#pragma once

// The folders of an index, and what each of them excludes. A file that was indexed by name counts
// as a folder. Paths here are absolute, have no links and use "/".

#include <string>
#include <string_view>
#include <vector>

#include "rag/index/gitignore.h"

namespace onebit::rag {

// One argument of --exclude.
struct Exclusion {
  std::string argument;  // as it was typed
  // What the argument means, as lines of a .gitignore at the top of the indexed folder: the
  // argument itself as a pattern, and any path within the folder that it names.
  std::vector<std::string> patterns;
  bool removed = false;  // `rag rm` made it, so indexing that path by name undoes it

  bool operator==(const Exclusion&) const = default;
};

struct Folder {
  std::string path;
  // Indexing updates a frozen folder's files but adds none. An index of version 1 recorded no
  // exclusions, so its folders are frozen until `rag index` names them again.
  bool frozen = false;
  std::vector<Exclusion> exclusions;  // the last that matches decides

  bool operator==(const Folder&) const = default;

  // Adds an argument of --exclude, or moves it to the end. A path in it is resolved now, from the
  // current folder and through links. Throws if it is empty or names the whole folder.
  void exclude(const std::string& argument);
};

// Applies the exclusions of all folders. Where folders nest, a path is excluded if any one of them
// excludes it.
class ExclusionFilter {
 public:
  struct Rule {
    std::string folder;  // with a slash at its end
    std::string argument;
    IgnorePattern pattern;
    bool matched = false;  // whether any path given to the filter has matched it
  };

  explicit ExclusionFilter(const std::vector<Folder>& folders);

  // The rule that excludes this file or folder, or null. The folders above it are not checked.
  const Rule* match_entry(std::string_view path, bool is_folder);
  // The rule that excludes `path` or a folder above it, or null.
  const Rule* match_path(std::string_view path, bool is_folder);

  // Whether an --exclude with "!" names this file or folder, which overrules a .gitignore.
  bool includes(std::string_view path, bool is_folder) const;

  // Whether the --exclude `argument` of the indexed `folder` has matched any path so far.
  bool has_matched(std::string_view folder, std::string_view argument) const;

 private:
  std::vector<Rule> rules_;  // those of one folder are adjacent, and in order
};

// The canonical path of a folder or a regular file, as the index stores it. Throws for anything
// else.
std::string indexable_path(const std::string& path);

// The canonical form of a path that need not exist.
std::string real_path(const std::string& path);

// `folder` with exactly one trailing slash: the prefix of every path in it.
std::string path_prefix(std::string_view folder);

// The first string that sorts after every path in `folder`, as the upper bound of a range query.
std::string path_limit(std::string_view folder);

// Whether `path` is `folder` or lies in it.
bool is_within(std::string_view path, std::string_view folder);

// The deepest of `folders` that `path` is within, or null.
const Folder* innermost(const std::vector<Folder>& folders, std::string_view path);

// Throws if one of `folders` excludes what is at `path`.
void require_included(const std::vector<Folder>& folders, const std::string& path);

// Whether the path is known not to exist. One that this user lacks permission to see counts as
// present.
bool is_missing(const std::string& folder);
std::string missing_folder_warning(const std::string& folder);

}  // namespace onebit::rag
