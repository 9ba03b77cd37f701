#pragma once

// One line of a .gitignore file. The system's glob matcher compares each part of a path; this adds
// git's rules for "!", slashes and "**".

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

// A glob that matches exactly this text.
std::string escape_glob(std::string_view text);

}  // namespace onebit::rag
