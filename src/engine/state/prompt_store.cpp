#include "engine/state/prompt_store.h"

#include <algorithm>
#include <utility>

#include "base/fail.h"
#include "base/log.h"
#include "base/memory.h"
#include "engine/state/hash.h"

namespace onebit {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kExtension = ".onebit-state";
constexpr int kMinGain = 4 * kPageTokens;  // fewer new tokens are not worth a read or a write
constexpr size_t kMaxUnsaved = 64;
constexpr auto kMaxSaveDelay = std::chrono::minutes(2);

int common_prefix(std::span<const Token> a, std::span<const Token> b) {
  return static_cast<int>(std::ranges::mismatch(a, b).in1 - a.begin());
}

// The settings hash in a file's name. It includes the KV cache's types: files always hold FP16, but
// state from a quantized cache is less exact, and must not be reused by another kind. Stored files
// are found by this number, so it must not change.
uint64_t settings_hash(const StatePort& port) {
  const auto keys = static_cast<uint64_t>(port.cache_types().keys);
  const auto values = static_cast<uint64_t>(port.cache_types().values);
  return port.identity()[1] + keys + 4 * (keys ^ values);
}

}  // namespace

PromptStore::PromptStore(StatePort& port, fs::path folder, size_t max_bytes)
    : port_(port),
      folder_(std::move(folder)),
      max_bytes_(max_bytes),
      weights_prefix_(fmt::format("{:016x}-", port.identity()[0])),
      settings_prefix_(fmt::format("{}{:016x}-", weights_prefix_, settings_hash(port))) {
  try {
    create_private_folder(folder_.string());
    const AtomicFile probe((folder_ / "probe").string(), AtomicFile::Access::kPrivate);
  } catch (const Error& error) {
    fail(ErrorCode::kIo, "cannot use {} for the prompt cache: {}", folder_.string(), error.what());
  }
  delete_version_1_files();
}

std::vector<fs::path> PromptStore::list_folder(std::string_view name_prefix) const {
  std::vector<fs::path> paths;
  std::error_code ignored;
  for (const fs::path& path : fs::directory_iterator(folder_, ignored)) {
    if (path.extension() == kExtension && path.filename().string().starts_with(name_prefix))
      paths.push_back(path);
  }
  return paths;
}

// Version 1 state files record no CacheScope and only a weak model identity, so the prompt cache
// never uses them. Left in the folder, they would keep prompts that erase() cannot attribute.
void PromptStore::delete_version_1_files() {
  constexpr size_t kNameLength = 33;  // two 64-bit hashes in hex, and a hyphen
  for (const fs::path& path : list_folder("")) {
    if (path.stem().string().size() != kNameLength) continue;
    if (const auto header = try_read_state_header(path.string()); header && header->version == 1)
      discard(path);
  }
}

void PromptStore::discard(const fs::path& path) {
  std::error_code ignored;
  fs::remove(path, ignored);
  index_.erase(path);
}

// Updates `index_` for files that any process has added or deleted. Only the headers of new files
// are read.
void PromptStore::refresh_index() {
  std::map<fs::path, SavedSequence> known = std::exchange(index_, {});
  for (const fs::path& path : list_folder(settings_prefix_)) {
    if (known.contains(path)) {
      index_.insert(known.extract(path));
      continue;
    }
    try {
      index_[path] = read_state_header(MappedFile(path.string()).bytes());
    } catch (const Error& error) {
      log_warning(fmt::format("{} is not used: {}", path.string(), error.what()));
      index_[path] = {};  // so that it is reported once
      if (error.code() == ErrorCode::kBadInput) discard(path);
    }
  }
}

PromptStore::Match PromptStore::best_match(std::span<const Token> tokens,
                                           const CacheScope& scope) const {
  Match best;
  for (const auto& [path, saved] : index_) {
    if (saved.scope != scope) continue;
    const int same = round_down(common_prefix(saved.tokens, tokens), kPageTokens);
    const bool usable = port_.restores_prefixes() || same == saved.computed;
    if (usable && same > best.tokens) best = {path, same};
  }
  return best;
}

void PromptStore::fetch(std::span<const Token> tokens, const CacheScope& scope) {
  const int min_tokens = port_.cached(tokens, scope) + kMinGain;
  if (min_tokens > std::ssize(tokens)) return;
  refresh_index();
  for (Match match; (match = best_match(tokens, scope)).tokens >= min_tokens;) {
    try {
      port_.restore(MappedFile(match.path.string()).bytes(), scope, match.tokens);
      std::error_code ignored;
      fs::last_write_time(match.path, fs::file_time_type::clock::now(), ignored);
      return;
    } catch (const Error& error) {
      if (error.code() == ErrorCode::kDevice) throw;
      log_warning(fmt::format("{} is not used, and the prompt is computed again: {}",
                              match.path.string(), error.what()));
      if (error.code() != ErrorCode::kBadInput) return;
      discard(match.path);
    }
  }
}

void PromptStore::save_later(std::vector<Token> tokens, const CacheScope& scope) {
  if (std::ssize(tokens) < kMinGain) return;
  // A queued prompt that this one continues is dropped. This one inherits its time in the queue, so
  // that a busy conversation still becomes overdue and is saved.
  Clock::time_point since = Clock::now();
  std::erase_if(unsaved_, [&](const Unsaved& earlier) {
    const auto unshared = std::ssize(earlier.tokens) - common_prefix(earlier.tokens, tokens);
    const bool superseded = earlier.scope == scope && unshared < kPageTokens;
    if (superseded) since = std::min(since, earlier.since);
    return superseded;
  });
  if (unsaved_.size() == kMaxUnsaved) unsaved_.pop_front();
  unsaved_.push_back({std::move(tokens), scope, since});
}

bool PromptStore::is_overdue() const {
  return std::ranges::any_of(
      unsaved_, [](const Unsaved& prompt) { return Clock::now() - prompt.since > kMaxSaveDelay; });
}

void PromptStore::flush(const std::function<bool()>& interrupted) {
  for (; !unsaved_.empty(); unsaved_.pop_front()) {
    try {
      if (!save(unsaved_.front(), interrupted)) return;
    } catch (const Error& error) {
      if (error.code() == ErrorCode::kDevice) throw;
      log_warning(fmt::format("a prompt was not saved: {}", error.what()));
    }
  }
}

// Writes one prompt's state file, unless the disk has nearly all of it. Returns false if it was
// interrupted.
bool PromptStore::save(const Unsaved& prompt, const std::function<bool()>& interrupted) {
  const CacheScope& scope = prompt.scope;
  const int count = port_.cached(prompt.tokens, scope);
  const std::span<const Token> tokens(prompt.tokens.data(), count);
  refresh_index();
  if (count < best_match(tokens, scope).tokens + kMinGain) return true;
  if (port_.file_bytes(count) > max_bytes_) {
    fail(ErrorCode::kIo, "its {} tokens take {}, and --cache-dir-size allows {}", count,
         format_bytes(port_.file_bytes(count)), format_bytes(max_bytes_));
  }

  Hasher contents;
  contents.add_bytes(&scope, sizeof scope);
  contents.add_bytes(tokens.data(), tokens.size_bytes());
  const std::string name =
      fmt::format("{}{:016x}{}", settings_prefix_, contents.value()[0], kExtension);
  AtomicFile file((folder_ / name).string(), AtomicFile::Access::kPrivate);
  const auto write = [&](std::span<const uint8_t> bytes) {
    file.write(bytes.data(), bytes.size());
    return !(interrupted && interrupted());
  };
  if (port_.save(tokens, write, scope) == 0) return false;
  file.commit();

  std::vector<fs::path> superseded;
  for (const auto& [path, saved] : index_) {
    const bool is_prefix =
        saved.computed > 0 && common_prefix(saved.tokens, tokens) == saved.computed;
    if (port_.restores_prefixes() && saved.scope == scope && is_prefix) superseded.push_back(path);
  }
  for (const fs::path& path : superseded) discard(path);
  evict_to_fit();
  return true;
}

// Deletes the least recently used files, of whichever model, until the folder is within its size.
void PromptStore::evict_to_fit() {
  std::vector<std::tuple<fs::file_time_type, size_t, fs::path>> files;
  for (const fs::path& path : list_folder("")) {
    std::error_code error;
    const size_t bytes = fs::file_size(path, error);
    if (!error) files.emplace_back(fs::last_write_time(path, error), bytes, path);
  }
  std::ranges::sort(files, std::greater());
  size_t total = 0;
  for (const auto& [last_used, bytes, path] : files) {
    total += bytes;
    if (total > max_bytes_) discard(path);
  }
}

void PromptStore::erase(const CacheScope::Digest& owner) {
  std::erase_if(unsaved_, [&](const Unsaved& prompt) { return prompt.scope.owner == owner; });
  // Delete the owner's files for these weights, whatever settings they were saved with. Damaged
  // files go too, since they may be this owner's.
  for (const fs::path& path : list_folder(weights_prefix_)) {
    const std::optional<StateHeader> header = try_read_state_header(path.string());
    if (header && header->scope.owner != owner) continue;
    std::error_code error;
    fs::remove(path, error);
    if (error) fail(ErrorCode::kIo, "cannot erase {}: {}", path.string(), error.message());
  }
}

}  // namespace onebit
