#pragma once

// Helpers for tests that read and write files.

#include <gtest/gtest.h>

#include <cstdlib>
#include <filesystem>
#include <string>

#include "base/error.h"
#include "base/file.h"

namespace onebit {

// A new folder that is removed with the object.
class ScratchFolder {
 public:
  ScratchFolder() : path_(testing::TempDir() + "onebit-XXXXXX") {
    EXPECT_NE(mkdtemp(path_.data()), nullptr);
  }
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;
  ~ScratchFolder() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }

  const std::string& path() const { return path_; }
  std::string path(const std::string& name) const { return path_ + "/" + name; }
  int64_t file_count() const {
    return std::distance(std::filesystem::directory_iterator(path_), {});
  }

  // Returns the file's path.
  std::string write(const std::string& name, std::string_view bytes) const {
    AtomicFile file(path(name));
    file.write(bytes);
    file.commit();
    return path(name);
  }

 private:
  std::string path_;
};

// Whether `action` throws an Error whose message holds `words`.
template <class Action>
testing::AssertionResult refuses(const Action& action, const std::string& words) {
  try {
    action();
  } catch (const Error& error) {
    if (std::string_view(error.what()).find(words) != std::string_view::npos)
      return testing::AssertionSuccess();
    return testing::AssertionFailure() << "no \"" << words << "\" in: " << error.what();
  }
  return testing::AssertionFailure() << "nothing was thrown; expected \"" << words << "\"";
}

}  // namespace onebit
