// The cache of models that have been repacked to Q4NX. Each folder has a stamp, written last, that
// describes its source and its files. A repack is used only while that description is still true.

#include "base/fail.h"
#include "base/log.h"
#include "formats/gguf/writer.h"
#include "formats/q4nx/config.h"
#include "formats/q4nx/layout.h"
#include "formats/q4nx/q4nx.h"
#include "hub/digest.h"
#include "hub/disk.h"
#include "hub/settings.h"
#include "npu/repack.h"
#include "os/file.h"

namespace onebit::npu {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kStamp = "stamp.txt";
constexpr std::string_view kSourceNote = "source";

fs::path cache_root() { return hub::settings_from_environment().onebit_cache / "q4nx-v1"; }
fs::path lock_of(const fs::path& folder) { return cache_root() / ".locks" / folder.filename(); }

fs::path spelled_once(const std::string& path) { return fs::absolute(path).lexically_normal(); }
fs::path folder_for(const fs::path& source) {
  return cache_root() / hub::sha256_of(source.string()).substr(0, 16);
}

// Returns one file's line for stamp.txt, by which a stale copy is detected. The ctime catches a
// replaced file that kept the old mtime.
std::string describe_file(std::string_view role, const fs::path& path) {
  const std::optional<os::FileStatus> status = os::status(path.string());
  if (!status) return {};
  return fmt::format("{} {}: {} bytes, modified {}.{:09}, changed {}.{:09}\n", role,
                     printable(path.filename().string(), 400), status->bytes,
                     status->modified.seconds, status->modified.nanoseconds,
                     status->changed.seconds, status->changed.nanoseconds);
}

std::string describe_source(const ModelFile& model) {
  const fs::path source = spelled_once(model.path);
  const std::string architecture = model.metadata.string("general.architecture").value_or("");
  std::string text =
      fmt::format("converter {}\narchitecture {}\ntiles {}\nkeys {}\n", q4nx::kConverterVersion,
                  printable(architecture), q4nx::is_hybrid(architecture) ? "Q4_1 and Q8" : "Q4_1",
                  hub::sha256_of(encode_gguf_metadata(model.metadata)));
  const size_t suffix = source.string().rfind("-00001-of-");
  if (model.files.size() == 1 || suffix == std::string::npos)
    return text + describe_file("source", source);
  const std::string stem = source.string().substr(0, suffix);
  for (size_t shard = 1; shard <= model.files.size(); ++shard) {
    text += describe_file("source",
                          fmt::format("{}-{:05}-of-{:05}.gguf", stem, shard, model.files.size()));
  }
  return text;
}

std::string describe_results(const fs::path& folder) {
  std::string text;
  for (const fs::path& path : hub::children(folder)) {
    if (path.filename() != kStamp) text += describe_file("result", path);
  }
  return text;
}

uint64_t empty_folder(const fs::path& folder) {
  uint64_t freed = hub::remove_file(folder / kStamp);
  for (const fs::path& path : hub::children(folder)) freed += hub::remove_file(path);
  return freed;
}

}  // namespace

fs::path q4nx_folder_of(const ModelFile& model, const ProgressFn& progress) {
  fs::path source = spelled_once(model.path);
  if (is_q4nx_folder(source.string())) return source;
  fs::path folder = folder_for(source);
  const hub::FileLock lock(lock_of(folder), hub::FileLock::Mode::kExclusive, source.string());
  const std::string origin = describe_source(model);
  if (hub::is_file(folder / kStamp) &&
      read_file((folder / kStamp).string()) == origin + describe_results(folder))
    return folder;

  log_info(fmt::format(
      "Repacking {} to Q4NX, {}", printable(source.string(), 400),
      hub::children(folder).empty() ? "once" : "since the stored repack is stale or partial"));
  empty_folder(folder);
  write_q4nx(model, folder, progress);
  hub::write_small_file(folder / kSourceNote, source.string());
  if (describe_source(model) != origin)
    fail(ErrorCode::kIo, "{} changed while it was being repacked; try again", model.path);
  hub::write_small_file(folder / kStamp, origin + describe_results(folder));
  return folder;
}

std::vector<hub::StoredModel> cached_repacks() {
  std::vector<hub::StoredModel> found;
  for (const fs::path& folder : hub::children(cache_root())) {
    if (!hub::is_file(folder / kSourceNote)) continue;
    found.push_back({read_file((folder / kSourceNote).string()), "repacked",
                     hub::size_or_zero(folder / kQ4nxWeights), folder.string()});
  }
  return found;
}

uint64_t remove_repack(const std::string& source) {
  const fs::path folder = source.empty() ? "" : folder_for(spelled_once(source));
  if (!hub::is_folder(folder)) return 0;
  const hub::FileLock lock(lock_of(folder), hub::FileLock::Mode::kExclusive, source);
  const uint64_t freed = empty_folder(folder);
  hub::remove_empty_folders(folder);
  return freed;
}

uint64_t remove_orphaned_repacks() {
  uint64_t freed = 0;
  for (const hub::StoredModel& repack : cached_repacks())
    freed += hub::is_file(repack.name) ? 0 : remove_repack(repack.name);
  return freed;
}

}  // namespace onebit::npu
