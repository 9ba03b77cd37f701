#include "hub/model_name.h"

#include <numeric>
#include <utility>

#include <cerrno>
#include <cstring>
#include "base/fail.h"
#include "base/log.h"
#include "hub/catalogue.h"
#include "hub/disk.h"
#include "hub/strings.h"
#include "os/file.h"

namespace onebit::hub {
namespace {

size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char c : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 0; j < b.size(); ++j) {
      diagonal = std::exchange(
          row[j + 1], std::min({row[j] + 1, row[j + 1] + 1, diagonal + (c != b[j] ? 1 : 0)}));
    }
  }
  return row.back();
}

// " Did you mean ...?" with the nearest candidates, or those that begin with `text`; empty if there
// are none.
std::string suggestion(const std::string& text, const std::vector<std::string>& candidates) {
  constexpr size_t kMaxShown = 4;
  std::vector<std::string> nearest;
  size_t least = std::min<size_t>(3, text.size() / 3);
  for (const std::string& candidate : candidates) {
    const bool begins = text.size() >= 3 && upper(candidate).starts_with(upper(text));
    const size_t distance = begins ? 0 : edit_distance(upper(text), upper(candidate));
    if (distance < least) nearest.clear();
    if (distance <= least && nearest.size() < kMaxShown)
      nearest.push_back(printable(candidate, 400));
    least = std::min(least, distance);
  }
  return nearest.empty() ? "" : fmt::format(" Did you mean {}?", join(nearest));
}

bool looks_like_path(std::string_view text) {
  const std::string name = upper(text);
  return name.starts_with('.') || fs::path(text).has_root_path() || name.starts_with('~') ||
         fs::path(text).has_parent_path() || name.ends_with(".GGUF") ||
         name.ends_with(".SAFETENSORS");
}

std::vector<std::string> models_beside(const fs::path& path) {
  const fs::path folder = path.parent_path();
  std::vector<std::string> models;
  for (const fs::path& sibling : children(folder.empty() ? "." : folder)) {
    if (sibling.extension() == ".gguf" || is_file(sibling / "config.json")) {
      models.push_back((folder / sibling.filename()).string());
    }
  }
  return models;
}

[[noreturn]] void fail_unknown(const std::string& text) {
  if (looks_like_path(text)) {
    fail(ErrorCode::kNotFound, "{}", describe_missing_path(text));
  }
  std::vector<std::string> candidates = models_beside(text);
  for (const CatalogueEntry& entry : catalogue()) candidates.push_back(entry.name);
  fail(ErrorCode::kNotFound,
       "'{}' is not a file, a folder, an owner/repo on Hugging Face, or a name in `onebit list "
       "--catalogue`.{}",
       printable(text), suggestion(text, candidates));
}

bool is_name_part(std::string_view part) {
  const auto allowed = [](char c) {
    return (c >= '0' && c <= '9') || (c >= 'A' && c <= 'Z') || (c >= 'a' && c <= 'z') || c == '_' ||
           c == '-' || c == '.';
  };
  const auto is_edge = [](char c) { return c == '-' || c == '.'; };
  return !part.empty() && part.size() <= 96 && std::ranges::all_of(part, allowed) &&
         !is_edge(part.front()) && !is_edge(part.back()) &&
         part.find("--") == std::string_view::npos && part.find("..") == std::string_view::npos;
}

}  // namespace

std::string describe_missing_path(const std::string& path) {
  return fmt::format("there is no file or folder '{}'.{}", printable(path, 400),
                     suggestion(path, models_beside(path)));
}

bool is_repo_name(std::string_view text) {
  const size_t slash = text.find('/');
  return slash != std::string_view::npos && is_name_part(text.substr(0, slash)) &&
         is_name_part(text.substr(slash + 1));
}

ModelName parse_model_name(const std::string& text) {
  using Kind = ModelName::Kind;
  if (text.empty()) fail(ErrorCode::kUsage, "the model's name is empty");
  if (is_folder(text)) return {Kind::kFolder, text};
  if (os::status(text)) return {Kind::kFile, text};
  if (const int cause = errno; cause != ENOENT && cause != ENOTDIR)
    fail(ErrorCode::kIo, "cannot open {}: {}", printable(text, 400), std::strerror(cause));

  std::string name = text;
  for (const std::string_view prefix :
       {"https://huggingface.co/", "https://hf.co/", "huggingface.co/", "hf.co/"}) {
    if (name.starts_with(prefix)) name.erase(0, prefix.size());
  }
  if (name.find("://") != std::string::npos ||
      (name != text && !is_repo_name(name.substr(0, name.find(':'))))) {
    fail(ErrorCode::kUsage,
         "cannot fetch the address '{}'; name the model as owner/repo[:QUANT] or "
         "owner/repo:FILE.gguf",
         printable(text));
  }
  std::string quant;
  if (const size_t colon = name.rfind(':');
      colon != std::string::npos && colon >= fs::path(name).root_name().string().size()) {
    quant = name.substr(colon + 1);
    name.erase(colon);
  }
  if (is_folder(name)) return {Kind::kFolder, name, quant};
  if (is_file(name)) {
    fail(ErrorCode::kUsage,
         "a file has one type, so '{}' takes no ':{}'; `onebit convert` changes it",
         printable(name, 400), printable(quant));
  }

  const CatalogueEntry* entry = find_by_name(name);
  if (entry == nullptr) entry = find_by_repo(name);
  if (entry != nullptr) return {Kind::kRepo, entry->repo, quant.empty() ? entry->file : quant};
  // A mistyped "models/x.gguf" has the form of owner/repo, and should not reach the network.
  if (is_repo_name(name) && !name.ends_with(".gguf") && !name.ends_with(".safetensors"))
    return {Kind::kRepo, name, quant};
  fail_unknown(name);
}

}  // namespace onebit::hub
