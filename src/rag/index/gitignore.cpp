#include "rag/index/gitignore.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "base/file.h"
#include "os/file.h"
#include "rag/document.h"
#include "rag/index/folders.h"

namespace onebit::rag {
namespace {

constexpr std::string_view kAnyParts = "**";

std::vector<std::string> split_path(std::string_view path) {
  std::vector<std::string> parts;
  for (size_t at = 0, end = 0; at <= path.size(); at = end + 1) {
    end = std::min(path.find('/', at), path.size());
    parts.emplace_back(path.substr(at, end - at));
  }
  return parts;
}

}  // namespace

IgnorePattern::IgnorePattern(std::string_view line) {
  while (line.ends_with(' ') && !line.ends_with("\\ ")) line.remove_suffix(1);
  negated_ = line.starts_with('!');
  if (negated_) line.remove_prefix(1);
  folders_only_ = line.ends_with('/');
  if (folders_only_) line.remove_suffix(1);
  const bool anchored = line.find('/') != std::string_view::npos;
  if (line.starts_with('/')) line.remove_prefix(1);

  parts_ = split_path(line);
  for (std::string& part : parts_) {
    if (part.size() > 2 && part.find_first_not_of('*') == std::string::npos) part = kAnyParts;
  }
  if (!anchored) parts_.emplace(parts_.begin(), kAnyParts);
  if (parts_.back() == kAnyParts) parts_.emplace_back("*");  // "a/**" does not match "a" itself
}

// Wildcard matching with backtracking, over path components: after a mismatch, the latest "**"
// takes one more component of the name, and matching resumes from there.
bool IgnorePattern::matches(std::string_view name, bool is_folder) const {
  if (folders_only_ && !is_folder) return false;
  const std::vector<std::string> names = split_path(name);
  size_t part = 0;
  std::optional<size_t> resume_part;
  size_t resume_name = 0;
  for (size_t at = 0; at < names.size();) {
    if (part < parts_.size() && parts_[part] == kAnyParts) {
      resume_part = ++part;
      resume_name = at;
    } else if (part < parts_.size() && os::matches_pattern(parts_[part], names[at])) {
      ++part;
      ++at;
    } else if (resume_part) {
      part = *resume_part;
      at = ++resume_name;
    } else {
      return false;
    }
  }
  return part == parts_.size();
}

bool is_repository(const std::string& folder) {
  return os::link_status(path_prefix(folder) + ".git").has_value();
}

IgnoreFiles IgnoreFiles::enter(const std::string& folder) const {
  constexpr size_t kMaxBytes = size_t{1} << 20;
  IgnoreFiles inner = is_repository(folder) ? IgnoreFiles() : *this;
  const std::string prefix = path_prefix(folder);
  const std::optional<os::FileStatus> status = os::link_status(prefix + ".gitignore");
  if (!status || status->kind != os::FileStatus::Kind::kRegular) return inner;
  File file{prefix.size()};
  const std::string text = read_text_file(prefix + ".gitignore", kMaxBytes);
  for (std::string_view rest = text; !rest.empty();) {
    std::string_view line = take_line(rest);
    if (line.ends_with('\r')) line.remove_suffix(1);
    if (!line.empty() && !line.starts_with('#')) file.patterns.emplace_back(line);
  }
  inner.files_.push_back(std::make_shared<const File>(std::move(file)));
  return inner;
}

bool IgnoreFiles::ignores(std::string_view path, bool is_folder) const {
  bool ignored = false;
  for (const std::shared_ptr<const File>& file : files_) {
    for (const IgnorePattern& pattern : file->patterns) {
      if (pattern.negated() == ignored &&
          pattern.matches(path.substr(file->prefix_size), is_folder))
        ignored = !ignored;
    }
  }
  return ignored;
}

// Wildcards are escaped with brackets, as in "[*]", since Windows's matcher has no backslash
// escape.
std::string escape_glob(std::string_view text) {
  std::string glob;
  for (size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (c == '\\') {
      glob += "\\\\";
    } else if (c == '*' || c == '?' || c == '[' || (c == ' ' && i + 1 == text.size())) {
      glob += {'[', c, ']'};
    } else {
      glob += c;
    }
  }
  return glob;
}

}  // namespace onebit::rag
