#pragma once

// The patterns of .gitignore files. The system's glob matcher compares each part of a path; this
// adds git's rules for "!", slashes and "**". libgit2 is not used, since it drops some "!" lines
// that git obeys.

#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace onebit::rag {

class IgnorePattern {
 public:
  // A leading "#" is an ordinary character, as in `git ls-files --exclude`.
  explicit IgnorePattern(std::string_view line);

  bool negated() const { return negated_; }  // it began with "!", so a match is included again

  // Whether the pattern matches `name` itself, rather than a folder above it. `name` is relative to
  // the folder that holds the pattern, with "/" between its parts.
  bool matches(std::string_view name, bool is_folder) const;

 private:
  std::vector<std::string> parts_;  // a glob for each part of a path, or "**" for any number
  bool negated_ = false;
  bool folders_only_ = false;
};

// The .gitignore files that apply in one folder, from the outermost to its own.
class IgnoreFiles {
 public:
  // Returns these with the one in `folder`, if it has one. The top of a repository inherits none.
  // Throws if the file cannot be read.
  IgnoreFiles enter(const std::string& folder) const;

  // Whether they ignore this entry of the latest folder, which is given by its absolute path.
  bool ignores(std::string_view path, bool is_folder) const;

 private:
  struct File {
    size_t prefix_size;  // of its folder's path, with the slash
    std::vector<IgnorePattern> patterns;
  };

  std::vector<std::shared_ptr<const File>> files_;
};

bool is_repository(const std::string& folder);

// A glob that matches exactly this text.
std::string escape_glob(std::string_view text);

}  // namespace onebit::rag
