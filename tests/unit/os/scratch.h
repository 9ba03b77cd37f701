#pragma once

#include <gtest/gtest.h>

#include <filesystem>
#include <string>

#include "base/file.h"
#include "os/process.h"

namespace onebit::os {

// A temporary folder for one test. Its name mixes scripts, so that no Windows code page can spell
// it.
class Scratch : public testing::Test {
 protected:
  void SetUp() override { std::filesystem::create_directories(folder); }
  void TearDown() override { std::filesystem::remove_all(folder); }

  std::string write(const std::string& name, std::string_view text) const {
    std::string path = folder + "/" + name;
    std::filesystem::create_directories(std::filesystem::path(path).parent_path());
    AtomicFile file(path, AtomicFile::Access::kPrivate);
    file.write(text);
    file.commit();
    return path;
  }

  const std::string folder =
      (std::filesystem::temp_directory_path() / ("modèles 模型 😀 " + std::to_string(process_id())))
          .string();
};

}  // namespace onebit::os
