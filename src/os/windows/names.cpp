// The Windows file functions that act on a path: status, renaming, removal, links and name checks.

#include <algorithm>
#include <atomic>
#include <cctype>
#include <cerrno>
#include <filesystem>

#include "os/file.h"
#include "os/windows/win32.h"

namespace onebit::os {
namespace {

namespace fs = std::filesystem;

constexpr DWORD kItself = FILE_FLAG_OPEN_REPARSE_POINT;

Handle inspect(const std::string& path, DWORD flags = 0) {
  return open_shared(path, FILE_READ_ATTRIBUTES, OPEN_EXISTING, FILE_FLAG_BACKUP_SEMANTICS | flags);
}

FileTime time_of(LARGE_INTEGER ticks) {
  constexpr int64_t kTicksPerSecond = 10'000'000;
  constexpr int64_t kSecondsFrom1601 = 11'644'473'600;
  return {ticks.QuadPart / kTicksPerSecond - kSecondsFrom1601,
          ticks.QuadPart % kTicksPerSecond * 100};
}

// Whether the file is a symbolic link or a junction. Cloud placeholders are reparse points too, but
// do not count.
bool is_link(HANDLE file) {
  FILE_ATTRIBUTE_TAG_INFO tag{};
  return GetFileInformationByHandleEx(file, FileAttributeTagInfo, &tag, sizeof tag) != FALSE &&
         (tag.FileAttributes & FILE_ATTRIBUTE_REPARSE_POINT) != 0 &&
         IsReparseTagNameSurrogate(tag.ReparseTag) != 0;
}

std::optional<FileStatus> describe(HANDLE file) {
  using enum FileStatus::Kind;
  if (file == nullptr) return std::nullopt;
  if (GetFileType(file) != FILE_TYPE_DISK) return FileStatus{};
  FILE_BASIC_INFO basic{};
  FILE_STANDARD_INFO standard{};
  BY_HANDLE_FILE_INFORMATION identity{};
  if (!succeeded(GetFileInformationByHandleEx(file, FileBasicInfo, &basic, sizeof basic)) ||
      !succeeded(
          GetFileInformationByHandleEx(file, FileStandardInfo, &standard, sizeof standard)) ||
      !succeeded(GetFileInformationByHandle(file, &identity))) {
    return std::nullopt;
  }
  return FileStatus{.kind = standard.Directory != FALSE ? kFolder : kRegular,
                    .bytes = static_cast<uint64_t>(standard.EndOfFile.QuadPart),
                    .modified = time_of(basic.LastWriteTime),
                    .changed = time_of(basic.ChangeTime),
                    .device = identity.dwVolumeSerialNumber,
                    .inode = uint64_t{identity.nFileIndexHigh} << 32 | identity.nFileIndexLow,
                    .is_alias = standard.NumberOfLinks > 1,
                    .is_temporary = (basic.FileAttributes & FILE_ATTRIBUTE_TEMPORARY) != 0};
}

bool is_same_file(const Handle& first, const Handle& second) {
  const std::optional<FileStatus> a = describe(first.get());
  const std::optional<FileStatus> b = describe(second.get());
  return a && b && a->device == b->device && a->inode == b->inode;
}

bool move(const std::string& from, const std::string& to) {
  return succeeded(
      MoveFileExW(wide_path(from).c_str(), wide_path(to).c_str(), MOVEFILE_REPLACE_EXISTING));
}

// Windows can neither replace nor remove a file that is open or mapped, but it can rename one. Call
// this after a failure to replace or remove `path`: it renames the file to a temporary name and
// returns that, or returns nothing with errno unchanged.
std::optional<std::string> move_aside(const std::string& path) {
  static std::atomic<int> moved = 0;
  const int cause = errno;
  const std::optional<FileStatus> found = link_status(path);
  std::string aside =
      path + "." + std::to_string(GetCurrentProcessId()) + "-" + std::to_string(moved++) + ".tmp";
  if ((cause == EACCES || cause == EBUSY) && found && found->kind == FileStatus::Kind::kRegular &&
      move(path, aside))
    return aside;
  errno = cause;
  return std::nullopt;
}

// Marks the file for deletion when its last handle closes.
bool remove_later(const std::string& path) {
  return open_shared(path, DELETE, OPEN_EXISTING, FILE_FLAG_DELETE_ON_CLOSE | kItself) != nullptr;
}

// Whether the glob element at `at` (a character, ? or a [set], but not *) matches `letter`.
// Advances `at` past that element.
bool matches_one(std::wstring_view pattern, size_t& at, wchar_t letter) {
  const wchar_t first = pattern[at++];
  if (first == L'?') return true;
  const bool negated = pattern.substr(at).starts_with(L'!') || pattern.substr(at).starts_with(L'^');
  const size_t begin = at + (negated ? 1 : 0);
  const size_t end = first == L'[' ? pattern.find(L']', begin + 1) : std::wstring_view::npos;
  if (end == std::wstring_view::npos) return first == letter || (first == L'\\' && letter == L'/');
  bool found = false;
  for (size_t i = begin; i < end; ++i) {
    const wchar_t low = pattern[i];
    if (i + 2 < end && pattern[i + 1] == L'-') i += 2;
    found |= low <= letter && letter <= pattern[i];
  }
  at = end + 1;
  return found != negated;
}

}  // namespace

std::optional<FileStatus> status(Descriptor file) { return describe(handle_of(file)); }
std::optional<FileStatus> status(std::FILE* file) { return describe(handle_of(file)); }
std::optional<FileStatus> status(const std::string& path) { return describe(inspect(path).get()); }

std::optional<FileStatus> link_status(const std::string& path) {
  const Handle file = inspect(path, kItself);
  std::optional<FileStatus> found = describe(file.get());
  if (found && is_link(file.get())) found->kind = FileStatus::Kind::kLink;
  return found;
}

bool may(Use use, const std::string& path) {
  const DWORD access = use == Use::kSee    ? FILE_READ_ATTRIBUTES
                       : use == Use::kRead ? GENERIC_READ
                       : use == Use::kRun  ? GENERIC_EXECUTE
                                           : GENERIC_READ | GENERIC_WRITE;
  return open_shared(path, access, OPEN_EXISTING, FILE_FLAG_BACKUP_SEMANTICS) != nullptr;
}

bool replace_file(const std::string& from, const std::string& to) {
  if (move(from, to)) return true;
  const std::optional<std::string> aside = move_aside(to);
  if (!aside) return false;
  const bool moved = move(from, to);
  const int cause = errno;
  moved ? remove_later(*aside) : move(*aside, to);
  errno = cause;
  return moved;
}

bool remove_file(const std::string& path) {
  if (succeeded(DeleteFileW(wide_path(path).c_str()))) return true;
  const std::optional<std::string> aside = move_aside(path);
  if (!aside) return false;
  if (remove_later(*aside)) return true;
  const int cause = errno;
  move(*aside, path);
  errno = cause;
  return false;
}

bool remove_empty_folder(const std::string& path) {
  return succeeded(RemoveDirectoryW(wide_path(path).c_str()));
}

bool make_link(const std::string& target, const std::string& /*relative*/,
               const std::string& link) {
  return succeeded(CreateHardLinkW(wide_path(link).c_str(), wide_path(target).c_str(), nullptr));
}

// Handles symbolic links as well as our hard links, since huggingface_hub makes them where it can.
std::string link_target_name(const std::string& link, const std::string& targets) {
  const std::optional<FileStatus> found = link_status(link);
  const Handle file = inspect(link);
  if (!found || !file) return {};
  if (found->kind == FileStatus::Kind::kLink) {
    const std::string path = final_path(file.get());
    return path.substr(path.rfind('\\') + 1);
  }
  if (!found->is_alias) return {};
  // Search `targets` for the same file. The shortest name wins, since a new hard link briefly has a
  // longer temporary name beside its target.
  std::string name;
  std::error_code error;
  for (fs::directory_iterator each(targets, error), end; !error && each != end;
       each.increment(error)) {
    const std::string other = each->path().filename().string();
    if ((name.empty() || other.size() < name.size()) &&
        is_same_file(file, inspect(each->path().string())))
      name = other;
  }
  return name;
}

bool is_plain_name(std::string_view name) {
  const auto is_odd = [](unsigned char c) {
    return c < ' ' ||
           std::string_view(R"(/\:*?"<>|)").find(static_cast<char>(c)) != std::string_view::npos;
  };
  if (name.empty() || name.back() == '.' || name.back() == ' ' || std::ranges::any_of(name, is_odd))
    return false;
  std::string stem(name.substr(0, name.find('.')));
  stem.erase(stem.find_last_not_of(' ') + 1);
  for (char& c : stem) c = static_cast<char>(std::toupper(static_cast<unsigned char>(c)));
  const bool is_port = (stem.starts_with("COM") || stem.starts_with("LPT")) &&
                       widen(stem).size() == 4 &&
                       std::wstring_view(L"0123456789\u00B9\u00B2\u00B3").find(widen(stem)[3]) !=
                           std::wstring_view::npos;
  return !is_port && stem != "CON" && stem != "PRN" && stem != "AUX" && stem != "NUL" &&
         stem != "CONIN$" && stem != "CONOUT$";
}

// On Windows a backslash in the pattern is a path separator, not an escape.
bool matches_pattern(const std::string& pattern, const std::string& name) {
  const std::wstring parts = widen(pattern);
  const std::wstring letters = widen(name);
  size_t at = 0;
  size_t after_star = 0;  // the pattern's position after the last *, or 0
  for (size_t letter = 0, star_end = 0; letter < letters.size();) {
    if (at < parts.size() && parts[at] == L'*') {
      after_star = ++at;
      star_end = letter;
    } else if (at < parts.size() && matches_one(parts, at, letters[letter])) {
      ++letter;
    } else if (after_star != 0) {
      at = after_star;
      letter = ++star_end;
    } else {
      return false;
    }
  }
  return parts.find_first_not_of(L'*', at) == std::wstring::npos;
}

}  // namespace onebit::os
