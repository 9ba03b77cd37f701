#include "rag/index/folders.h"

#include <algorithm>
#include <filesystem>
#include <optional>

#include "base/fail.h"
#include "base/log.h"
#include "os/system.h"

namespace onebit::rag {
namespace {

namespace fs = std::filesystem;

// Whether anything is at this path, counting a dangling symbolic link.
bool has_entry(const fs::path& path) {
  std::error_code error;
  return fs::exists(fs::symlink_status(path, error));
}

// Follows the links in as much of the path as exists. The result has no slash at its end.
std::string resolved(const fs::path& path) {
  std::error_code error;
  fs::path real = fs::weakly_canonical(path, error);
  if (error) real = path.lexically_normal();
  return (real.has_filename() ? real : real.parent_path()).generic_string();
}

// An --exclude argument read as a path: `start` is its literal beginning, and `globs` is the rest,
// such as "/*.log".
struct PathWithGlobs {
  fs::path start;
  std::string globs;
};

// Splits `base / argument` at its first wildcard component. A component with wildcard characters is
// literal if a file has that exact name. Returns nothing if the argument begins with a glob.
std::optional<PathWithGlobs> split_at_globs(const fs::path& base, const fs::path& argument) {
  PathWithGlobs result{base};
  for (const fs::path& part : argument) {
    if (part.empty()) continue;  // a slash at the end
    const std::string text = part.generic_string();
    const bool is_glob =
        text.find_first_of("*?[\\") != std::string::npos && !has_entry(result.start / part);
    if (is_glob && result.start == base) return std::nullopt;
    if (is_glob || !result.globs.empty()) {
      result.globs += "/" + text;
    } else {
      result.start /= part;
    }
  }
  return result;
}

// The result of reading an --exclude argument as a path, relative to some base folder.
struct PathMeaning {
  std::vector<std::string> patterns;  // gitignore lines for the path; none if outside the folder
  bool exists_inside = false;         // the path exists, within the indexed folder
  bool is_whole_folder = false;       // the path is the indexed folder, or one above it
};

PathMeaning path_meaning(const std::string& folder, const fs::path& base,
                         const fs::path& argument) {
  PathMeaning meaning;
  const std::optional<PathWithGlobs> path = split_at_globs(base, argument);
  if (!path) return meaning;
  // If the path ends at a symbolic link, it names both the link and its target.
  const fs::path entry = fs::path(resolved(path->start.parent_path())) / path->start.filename();
  std::error_code error;
  const bool is_link = fs::is_symlink(entry, error);
  for (const std::string& each : {resolved(entry), is_link ? entry.generic_string() : ""}) {
    if (each.empty()) continue;
    if (path->globs.empty() && is_within(folder, each)) {
      meaning.is_whole_folder = true;
    } else if (is_within(each, folder)) {
      const std::string name = each == folder ? "" : "/" + each.substr(path_prefix(folder).size());
      meaning.patterns.push_back(escape_glob(name) + path->globs);
      meaning.exists_inside = meaning.exists_inside || has_entry(each);
    }
  }
  return meaning;
}

Exclusion parse_exclusion(const std::string& folder, const std::string& argument) {
  const std::string negation = argument.starts_with('!') ? "!" : "";
  std::string body = argument.substr(negation.size());
  if (body.empty()) fail(ErrorCode::kUsage, "--exclude '{}' names nothing", argument);
  // The shell leaves "~" alone in quotes, and in --exclude=~/notes.
  if (body.starts_with("~/")) body.replace(0, 1, os::home_folder());
  const fs::path path(body);

  const PathMeaning from_here = path_meaning(folder, fs::current_path(), path);
  // A path is also read from the top of the indexed folder. One that begins with "./" or "../" is
  // read that way only if, from the current folder, it leads outside the indexed one.
  const bool starts_with_dots = *path.begin() == "." || *path.begin() == "..";
  const PathMeaning from_folder =
      starts_with_dots && (!from_here.patterns.empty() || from_here.is_whole_folder)
          ? PathMeaning{}
          : path_meaning(folder, folder, path.relative_path());
  if (from_here.is_whole_folder && !from_folder.exists_inside && negation.empty()) {
    fail(ErrorCode::kUsage,
         "--exclude '{}' names all of {}; for a name at any depth within it, write '**/NAME'",
         printable(argument, 300), printable(folder, 300));
  }

  Exclusion exclusion{argument, {argument}};
  for (const PathMeaning* meaning : {&from_here, &from_folder}) {
    for (const std::string& pattern : meaning->patterns) {
      const std::string line =
          fmt::format("{}{}{}", negation, pattern, path.has_filename() ? "" : "/");
      if (std::ranges::count(exclusion.patterns, line) == 0) exclusion.patterns.push_back(line);
    }
  }
  return exclusion;
}

}  // namespace

void Folder::exclude(const std::string& argument) {
  const Exclusion exclusion = parse_exclusion(path, argument);
  std::erase(exclusions, exclusion);
  exclusions.push_back(exclusion);
}

ExclusionFilter::ExclusionFilter(const std::vector<Folder>& folders) {
  for (const Folder& folder : folders) {
    for (const Exclusion& exclusion : folder.exclusions) {
      for (const std::string& pattern : exclusion.patterns)
        rules_.push_back({path_prefix(folder.path), exclusion.argument, IgnorePattern(pattern)});
    }
  }
}

const ExclusionFilter::Rule* ExclusionFilter::match_entry(std::string_view path, bool is_folder) {
  const Rule* excluding = nullptr;
  for (Rule& rule : rules_) {
    if (path.size() <= rule.folder.size() || !path.starts_with(rule.folder)) continue;
    if (!rule.pattern.matches(path.substr(rule.folder.size()), is_folder)) continue;
    rule.matched = true;
    // A rule overrides only the earlier rules of the same indexed folder.
    if (excluding == nullptr || excluding->folder == rule.folder)
      excluding = rule.pattern.negated() ? nullptr : &rule;
  }
  return excluding;
}

const ExclusionFilter::Rule* ExclusionFilter::match_path(std::string_view path, bool is_folder) {
  for (size_t slash = path.find('/'); slash != std::string_view::npos;
       slash = path.find('/', slash + 1)) {
    if (const Rule* rule = match_entry(path.substr(0, slash), true)) return rule;
  }
  return match_entry(path, is_folder);
}

bool ExclusionFilter::includes(std::string_view path, bool is_folder) const {
  return std::ranges::any_of(rules_, [&](const Rule& rule) {
    return rule.pattern.negated() && path.starts_with(rule.folder) &&
           rule.pattern.matches(path.substr(rule.folder.size()), is_folder);
  });
}

bool ExclusionFilter::has_matched(std::string_view folder, std::string_view argument) const {
  const std::string prefix = path_prefix(folder);
  return std::ranges::any_of(rules_, [&](const Rule& rule) {
    return rule.matched && rule.folder == prefix && rule.argument == argument;
  });
}

std::string indexable_path(const std::string& path) {
  std::error_code error;
  const fs::path real = fs::canonical(path, error);
  if (error) fail(ErrorCode::kNotFound, "cannot index '{}': {}", path, error.message());
  if (!fs::is_directory(real, error) && !fs::is_regular_file(real, error))
    fail(ErrorCode::kBadInput, "cannot index {}: it is neither a folder nor a regular file", path);
  return real.generic_string();
}

std::string real_path(const std::string& path) { return resolved(fs::absolute(path)); }

std::string path_prefix(std::string_view folder) {
  return std::string(folder) + (folder.ends_with('/') ? "" : "/");
}

std::string path_limit(std::string_view folder) {
  std::string limit = path_prefix(folder);
  ++limit.back();
  return limit;
}

bool is_within(std::string_view path, std::string_view folder) {
  return path == folder || path.starts_with(path_prefix(folder));
}

const Folder* innermost(const std::vector<Folder>& folders, std::string_view path) {
  const Folder* deepest = nullptr;
  for (const Folder& folder : folders) {
    const bool deeper = deepest == nullptr || folder.path.size() > deepest->path.size();
    if (deeper && is_within(path, folder.path)) deepest = &folder;
  }
  return deepest;
}

void require_included(const std::vector<Folder>& folders, const std::string& path) {
  ExclusionFilter filter(folders);
  std::error_code error;
  const ExclusionFilter::Rule* rule = filter.match_path(path, fs::is_directory(path, error));
  if (rule == nullptr) return;
  fail(ErrorCode::kBadInput,
       "cannot index {0}: the indexed folder {1} excludes it with '{2}'; to undo that, index {1} "
       "with --exclude '!{2}'",
       printable(path, 300), printable(rule->folder, 300), printable(rule->argument, 300));
}

std::string missing_folder_warning(const std::string& folder) {
  return fmt::format(
      "{} is missing, so it is not searched; `onebit rag rm` takes it out of the index",
      printable(folder, 300));
}

bool is_missing(const std::string& folder) {
  std::error_code error;
  const fs::file_status status = fs::status(folder, error);
  return fs::status_known(status) && !fs::exists(status);
}

}  // namespace onebit::rag
