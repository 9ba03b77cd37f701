#pragma once

// Parsing of the MODEL argument.

#include <string>
#include <string_view>

namespace onebit::hub {

// What a MODEL argument names.
struct ModelName {
  enum class Kind { kFile, kFolder, kRepo };

  Kind kind = Kind::kFile;
  std::string location;  // a path, or owner/repo
  std::string quant;     // a type, a tag in a file's name, or a whole file name; may be empty
};

// Reads `text` as a path if that exists, else as a short name from the catalogue, else as
// owner/repo on Hugging Face. Anything else throws, with a suggestion.
ModelName parse_model_name(const std::string& text);

// Says that there is no such path, and suggests a model that lies beside it.
std::string describe_missing_path(const std::string& path);

// Whether `text` is an owner/repo within the Hub's rules for names. Such a name is safe in a URL
// and in a folder's name.
bool is_repo_name(std::string_view text);

}  // namespace onebit::hub
