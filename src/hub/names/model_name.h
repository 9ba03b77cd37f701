#pragma once

// Parsing of the MODEL argument.

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace onebit::hub {

// What a MODEL argument names.
struct ModelName {
  enum class Kind { kFile, kFolder, kRepo };

  Kind kind = Kind::kFile;
  std::string location;      // a path, or owner/repo
  std::string quant;         // a type, a tag in a file's name, or a whole file name; may be empty
  bool may_be_path = false;  // a repository's name that was first looked for as a path
};

// Reads `text` as owner/repo[:QUANT], with or without the Hub's address, or as a name from the
// catalogue. The result's location may not be a valid repository's name.
ModelName split_repo_name(std::string_view text);

// The repository that `text` means, as for split_repo_name() or as one of Ollama's names that the
// catalogue knows. It does not look at the disk.
std::optional<ModelName> parse_repo_name(std::string_view text);

// Whether `text` is a path that exists, or a folder and a type to convert it to.
bool names_a_path(const std::string& text);

// Reads `text` as a path if that exists, else as parse_repo_name() does. Anything else throws, with
// a suggestion from the catalogue, the files beside it and `stored_names`, which is called only
// then.
ModelName parse_model_name(const std::string& text,
                           const std::function<std::vector<std::string>()>& stored_names = {});

// Explains that `text` is not a model's name, and suggests one of `candidates` or the catalogue's.
std::string describe_unknown_name(std::string_view text, std::vector<std::string> candidates);

// Says that there is no such path, and suggests a model that lies beside it.
std::string describe_missing_path(const std::string& path);

// Whether `text` is an owner/repo within the Hub's rules for names. Such a name is safe in a URL
// and in a folder's name.
bool is_repo_name(std::string_view text);

}  // namespace onebit::hub
