#include "base/overwrite.h"

#include <cstdio>
#include <filesystem>

#include "base/fail.h"
#include "base/log.h"
#include "os/file.h"

namespace onebit {
namespace {

namespace fs = std::filesystem;

constexpr size_t kMaxPathShown = 400;

// Returns `path`, followed by its entries if it is a folder.
std::vector<fs::path> with_entries(const fs::path& path) {
  std::vector<fs::path> paths{path};
  std::error_code not_a_folder;
  for (const fs::directory_entry& entry : fs::directory_iterator(path, not_a_folder))
    paths.push_back(entry.path());
  return paths;
}

bool is_conversion(const fs::path& path) {
  return path.extension() == ".gguf" || path.extension() == ".1bp";
}

}  // namespace

void require_not_input(const std::string& output, const std::vector<std::string>& inputs) {
  const std::vector<fs::path> written = with_entries(output);
  for (const std::string& input : inputs) {
    const fs::path root = input == "-" ? os::path_of(stdin) : input;
    for (const fs::path& read : with_entries(root)) {
      if (read != root && is_conversion(read)) continue;
      for (const fs::path& each : written) {
        if (std::error_code absent; !fs::equivalent(each, read, absent)) continue;
        fail(ErrorCode::kUsage, "the output {} would overwrite the input {}; name another output",
             printable(output, kMaxPathShown),
             input == "-" ? "on standard input" : printable(read.string(), kMaxPathShown));
      }
    }
  }
}

}  // namespace onebit
