#pragma once

// The prompt cache on disk (--cache-dir): a folder of state files, of bounded size, that outlives
// the process. Several processes and models may share a folder. A failure to save or load is logged
// and costs only time.

#include <chrono>
#include <deque>
#include <filesystem>
#include <map>

#include "engine/state/state_file.h"

namespace onebit {

class PromptStore {
 public:
  // Creates the folder, private to the user. Throws if it cannot write there.
  PromptStore(StatePort& port, std::filesystem::path folder, size_t max_bytes);

  // Loads the longest saved prefix of `tokens`, if that is well beyond what the KV cache has.
  void fetch(std::span<const Token> tokens, const CacheScope& scope);

  // Queues a prompt for flush(). Saving takes a while, so the engine waits until it is idle, or
  // until is_overdue().
  void save_later(std::vector<Token> tokens, const CacheScope& scope);
  bool has_unsaved() const { return !unsaved_.empty(); }
  bool is_overdue() const;
  // Saves the queued prompts. `interrupted` is asked often, and leaves the rest for the next call.
  void flush(const std::function<bool()>& interrupted);

  // Deletes this model's prompts, saved or queued, of this owner (the digest of an API key). Throws
  // if a file cannot be deleted.
  void erase(const CacheScope::Digest& owner);

 private:
  using Clock = std::chrono::steady_clock;
  struct Unsaved {
    std::vector<Token> tokens;
    CacheScope scope;
    Clock::time_point since;
  };
  struct Match {
    std::filesystem::path path;
    int tokens = 0;
  };

  std::vector<std::filesystem::path> list_folder(std::string_view name_prefix) const;
  void delete_version_1_files();
  void refresh_index();
  Match best_match(std::span<const Token> tokens, const CacheScope& scope) const;
  void discard(const std::filesystem::path& path);
  bool save(const Unsaved& prompt, const std::function<bool()>& interrupted);
  void evict_to_fit();

  StatePort& port_;
  const std::filesystem::path folder_;
  const size_t max_bytes_;
  // A file is named WEIGHTS-SETTINGS-PROMPT, after three hashes. These two hold "WEIGHTS-" and
  // "WEIGHTS-SETTINGS-" for this engine.
  const std::string weights_prefix_;
  const std::string settings_prefix_;
  std::map<std::filesystem::path, SavedSequence> index_;  // of the files with `settings_prefix_`
  std::deque<Unsaved> unsaved_;
};

}  // namespace onebit
