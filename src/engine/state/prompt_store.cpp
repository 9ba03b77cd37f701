#include "engine/state/prompt_store.h"

#include <algorithm>
#include <utility>

#include "base/fail.h"
#include "base/log.h"
#include "base/memory.h"

namespace onebit {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kExtension = ".onebit-state";
constexpr int kMinGain = 4 * kPageTokens;  // fewer tokens are not worth a file
constexpr size_t kMaxWaiting = 64;
constexpr auto kLongestWait = std::chrono::minutes(2);

int common_start(std::span<const Token> a, std::span<const Token> b) {
  return static_cast<int>(std::ranges::mismatch(a, b).in1 - a.begin());
}

}  // namespace

PromptStore::PromptStore(StatePort& port, fs::path folder, size_t max_bytes)
    : port_(port),
      folder_(std::move(folder)),
      max_bytes_(max_bytes),
      name_start_(fmt::format("{:016x}-", port.identity()[0])) {
  std::error_code error;
  if (fs::create_directories(folder_, error)) fs::permissions(folder_, fs::perms::owner_all, error);
  if (error)
    fail(ErrorCode::kIo, "cannot use {} for the prompt cache: {}", folder_.string(),
         error.message());
  const AtomicFile probe((folder_ / "probe").string(), AtomicFile::Access::kPrivate);
}

void PromptStore::discard(const fs::path& path) {
  std::error_code ignored;
  fs::remove(path, ignored);
  files_.erase(path);
}

void PromptStore::list_files() {
  std::map<fs::path, std::vector<Token>> known = std::exchange(files_, {});
  std::error_code error;
  for (const fs::path& path : fs::directory_iterator(folder_, error)) {
    if (path.extension() != kExtension || !path.filename().string().starts_with(name_start_))
      continue;
    if (known.contains(path)) {
      files_.insert(known.extract(path));
      continue;
    }
    try {
      files_[path] = read_state_header(MappedFile(path.string()).bytes()).tokens;
    } catch (const Error& fault) {
      log_warning(fmt::format("{} is not used: {}", path.string(), fault.what()));
      files_[path] = {};
      if (fault.code() == ErrorCode::kBadInput) discard(path);
    }
  }
}

PromptStore::Match PromptStore::best_match(std::span<const Token> tokens) {
  Match best;
  for (const auto& [path, held] : files_) {
    const int same = common_start(held, tokens) / kPageTokens * kPageTokens;
    if (same > best.tokens && (port_.restores_parts() || same == std::ssize(held)))
      best = {path, same};
  }
  return best;
}

void PromptStore::fetch(std::span<const Token> tokens) {
  const int cached = port_.cached(tokens);
  if (cached + kMinGain > std::ssize(tokens)) return;
  list_files();
  for (Match match = best_match(tokens); match.tokens >= cached + kMinGain;
       match = best_match(tokens)) {
    try {
      port_.restore(MappedFile(match.path.string()).bytes(), match.tokens);
      std::error_code ignored;
      fs::last_write_time(match.path, fs::file_time_type::clock::now(), ignored);
      return;
    } catch (const Error& fault) {
      if (fault.code() == ErrorCode::kDevice) throw;
      log_warning(fmt::format("{} is not used, and the prompt is read again: {}",
                              match.path.string(), fault.what()));
      if (fault.code() != ErrorCode::kBadInput) return;
      discard(match.path);
    }
  }
}

void PromptStore::save_later(std::vector<Token> tokens) {
  if (std::ssize(tokens) < kMinGain) return;
  Clock::time_point since = Clock::now();
  std::erase_if(waiting_, [&](const Waiting& earlier) {
    const bool outgrown =
        common_start(earlier.tokens, tokens) + kPageTokens > std::ssize(earlier.tokens);
    if (outgrown) since = std::min(since, earlier.since);
    return outgrown;
  });
  if (waiting_.size() == kMaxWaiting) waiting_.pop_front();
  waiting_.push_back({std::move(tokens), since});
}

bool PromptStore::is_overdue() const {
  return std::ranges::any_of(
      waiting_, [](const Waiting& each) { return Clock::now() - each.since > kLongestWait; });
}

void PromptStore::work(const std::function<bool()>& interrupted) {
  for (; !waiting_.empty(); waiting_.pop_front()) {
    try {
      if (!save(waiting_.front().tokens, interrupted)) return;
    } catch (const Error& fault) {
      if (fault.code() == ErrorCode::kDevice) throw;
      log_warning(fmt::format("a prompt was not saved: {}", fault.what()));
    }
  }
}

// False if it was interrupted.
bool PromptStore::save(std::span<const Token> tokens, const std::function<bool()>& interrupted) {
  tokens = tokens.first(port_.cached(tokens));
  const auto count = static_cast<int>(tokens.size());
  list_files();
  if (count < best_match(tokens).tokens + kMinGain) return true;
  if (port_.file_bytes(count) > max_bytes_) {
    fail(ErrorCode::kIo, "its {} tokens take {}, and --cache-dir-size allows {}", count,
         format_bytes(port_.file_bytes(count)), format_bytes(max_bytes_));
  }
  const size_t name = std::hash<std::string_view>()(
      {reinterpret_cast<const char*>(tokens.data()), tokens.size_bytes()});
  AtomicFile file((folder_ / fmt::format("{}{:016x}{}", name_start_, name, kExtension)).string(),
                  AtomicFile::Access::kPrivate);
  const auto write = [&](std::span<const uint8_t> bytes) {
    file.write(bytes.data(), bytes.size());
    return !(interrupted && interrupted());
  };
  if (port_.save(tokens, write) == 0) return false;
  file.commit();

  std::vector<fs::path> outgrown;
  for (const auto& [path, held] : files_) {
    if (port_.restores_parts() && !held.empty() && common_start(held, tokens) == std::ssize(held))
      outgrown.push_back(path);
  }
  for (const fs::path& path : outgrown) discard(path);
  trim();
  return true;
}

// The least recently used go first, whichever model they are of.
void PromptStore::trim() {
  std::vector<std::tuple<fs::file_time_type, size_t, fs::path>> all;
  std::error_code error;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder_, error)) {
    if (entry.path().extension() != kExtension) continue;
    const size_t bytes = entry.file_size(error);
    if (!error) all.emplace_back(entry.last_write_time(error), bytes, entry.path());
  }
  std::ranges::sort(all, std::greater());
  size_t total = 0;
  for (const auto& [used, bytes, path] : all) {
    total += bytes;
    if (total > max_bytes_) discard(path);
  }
}

}  // namespace onebit
