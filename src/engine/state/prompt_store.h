#pragma once

// A prompt cache on disk, of bounded size, that outlives the process. Several processes and models
// may share a folder. Its failures are logged and cost only time.

#include <chrono>
#include <deque>
#include <filesystem>
#include <map>

#include "engine/state/state_file.h"

namespace onebit {

class PromptStore {
 public:
  // Makes the folder, private to the user. Throws if it cannot.
  PromptStore(StatePort& port, std::filesystem::path folder, size_t max_bytes);

  // Brings into the cache what the disk has of these tokens, if that is more than the cache has.
  void fetch(std::span<const Token> tokens);

  // Saving takes a while, so it waits until the engine is idle or the text has waited long.
  void save_later(std::vector<Token> tokens);
  bool has_work() const { return !waiting_.empty(); }
  bool is_overdue() const;
  void work(const std::function<bool()>& interrupted);

 private:
  using Clock = std::chrono::steady_clock;
  struct Waiting {
    std::vector<Token> tokens;
    Clock::time_point since;
  };
  struct Match {
    std::filesystem::path path;
    int tokens = 0;
  };

  void list_files();
  Match best_match(std::span<const Token> tokens);
  void discard(const std::filesystem::path& path);
  bool save(std::span<const Token> tokens, const std::function<bool()>& interrupted);
  void trim();

  StatePort& port_;
  const std::filesystem::path folder_;
  const size_t max_bytes_;
  const std::string name_start_;  // of this model's files
  std::map<std::filesystem::path, std::vector<Token>> files_;
  std::deque<Waiting> waiting_;
};

}  // namespace onebit
