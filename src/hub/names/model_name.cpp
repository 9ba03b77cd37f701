#include "hub/names/model_name.h"

#include <cerrno>
#include <cstring>
#include <utility>

#include "base/fail.h"
#include "base/log.h"
#include "hub/disk.h"
#include "hub/names/catalogue.h"
#include "hub/names/suggestion.h"
#include "hub/strings.h"
#include "os/file.h"

namespace onebit::hub {
namespace {

using Kind = ModelName::Kind;

std::string_view without_hub_address(std::string_view name) {
  for (const std::string_view prefix :
       {"huggingface:", "https://huggingface.co/", "https://hf.co/", "huggingface.co/", "hf.co/"}) {
    if (name.starts_with(prefix)) name.remove_prefix(prefix.size());
  }
  return name;
}

// Splits PATH:TYPE. The colon of a Windows drive is no separator.
std::pair<std::string, std::string> split_type(const std::string& text) {
  const size_t colon = text.rfind(':');
  if (colon == std::string::npos || colon < fs::path(text).root_name().string().size())
    return {text, ""};
  return {text.substr(0, colon), text.substr(colon + 1)};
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

ModelName split_repo_name(std::string_view text) {
  text = without_hub_address(text);
  const size_t colon = std::min(text.rfind(':'), text.size());
  const std::string name(text.substr(0, colon));
  const std::string quant(text.substr(std::min(colon + 1, text.size())));
  const CatalogueEntry* entry = find_by_name(name);
  if (entry == nullptr) entry = find_by_repo(name);
  if (entry == nullptr) return {Kind::kRepo, name, quant};
  return {Kind::kRepo, entry->repo, quant.empty() ? entry->file : quant};
}

std::optional<ModelName> parse_repo_name(std::string_view text) {
  if (const CatalogueEntry* entry = find_by_ollama_name(without_hub_address(text)))
    return ModelName{Kind::kRepo, entry->repo, entry->file};
  ModelName name = split_repo_name(without_latest(text));
  // A mistyped "models/x.gguf" has the form of owner/repo, and should not reach the network.
  const bool is_file_name =
      name.location.ends_with(".gguf") || name.location.ends_with(".safetensors");
  if (!is_repo_name(name.location) || is_file_name) return std::nullopt;
  return name;
}

bool names_a_path(const std::string& text) {
  return os::status(text) || is_folder(split_type(text).first);
}

std::string describe_unknown_name(std::string_view text, std::vector<std::string> candidates) {
  for (const CatalogueEntry& entry : catalogue()) candidates.push_back(entry.name);
  std::string advice = model_suggestion(text, candidates);
  if (advice.empty()) {
    candidates.clear();
    for (const CatalogueEntry& entry : catalogue())
      candidates.insert(candidates.end(), entry.ollama_names.begin(), entry.ollama_names.end());
    advice = suggestion(text, candidates);
  }
  const bool has_tag = text.find(':') != std::string_view::npos;
  return fmt::format(
      "'{}' is not a stored model, an owner/repo on Hugging Face, or a name in `onebit list "
      "--catalogue`.{}{}",
      printable(text), advice,
      has_tag ? " onebit runs what Ollama has pulled, but does not download from its registry."
              : "");
}

ModelName parse_model_name(const std::string& text,
                           const std::function<std::vector<std::string>()>& stored_names) {
  if (text.empty()) fail(ErrorCode::kUsage, "the model's name is empty");
  if (is_folder(text)) return {Kind::kFolder, text};
  if (os::status(text)) return {Kind::kFile, text};
  if (const int cause = errno; cause != ENOENT && cause != ENOTDIR)
    fail(ErrorCode::kIo, "cannot open {}: {}", printable(text, 400), std::strerror(cause));

  const auto [path, type] = split_type(text);
  if (is_folder(path)) return {Kind::kFolder, path, type};
  if (is_file(path)) {
    fail(ErrorCode::kUsage,
         "a file has one type, so '{}' takes no ':{}'; `onebit convert` changes it",
         printable(path, 400), printable(type));
  }
  if (std::optional<ModelName> name = parse_repo_name(text)) {
    name->may_be_path = true;
    return *name;
  }
  if (text.find("://") != std::string::npos || without_hub_address(text) != text) {
    fail(ErrorCode::kUsage,
         "cannot fetch the address '{}'; name the model as owner/repo[:QUANT] or "
         "owner/repo:FILE.gguf",
         printable(text));
  }
  if (looks_like_path(path)) fail(ErrorCode::kNotFound, "{}", describe_missing_path(path));
  std::vector<std::string> candidates = stored_names ? stored_names() : std::vector<std::string>();
  for (std::string& beside : models_beside(path)) candidates.push_back(std::move(beside));
  fail(ErrorCode::kNotFound, "{}", describe_unknown_name(text, std::move(candidates)));
}

}  // namespace onebit::hub
