#include "engine/core/weight_guard.h"

#include "base/fail.h"
#include "engine/state/hash.h"

namespace onebit {
namespace {

constexpr uint64_t kMaxHashedBytes = uint64_t{256} << 20;  // bounds what hashing adds to a load
constexpr auto kSuspectTime = std::chrono::seconds(1);

uint64_t hash_tensors(const MappedFile& file, const std::vector<const Tensor*>& tensors) {
  uint64_t hash = 0;
  for (const Tensor* tensor : tensors)
    hash = checksum_mapped(file, {tensor->matrix.data, tensor->matrix.bytes()}, hash);
  return hash;
}

}  // namespace

WeightGuard::WeightGuard(const Model& model, const Executor& executor, const Limits& limits) {
  const bool streams_experts = limits.expert_bytes > 0;
  uint64_t mapped_bytes = 0;
  for (const WeightId id : executor.mapped_weights()) {
    const Tensor* tensor = model.graph.program.weights[id];
    if (tensor->file == nullptr || tensor->file->status().is_temporary || os::kMapsAreCopies)
      continue;
    files_[tensor->file].tensors.push_back(tensor);
    mapped_bytes += tensor->matrix.bytes();
  }
  if (streams_experts) {
    for (const auto& file : model.file.files) {
      // The expert streamer has just reopened this path, and must have found the same file there.
      if (file->changed()) fail(ErrorCode::kIo, "{} changed while it was loading", file->path());
      files_.try_emplace(file.get());
    }
  }
  for (auto& [file, watched] : files_) {
    watched.status = file->status();
    if (!streams_experts && mapped_bytes <= kMaxHashedBytes)
      watched.hash = hash_tensors(*file, watched.tensors);
  }
  model.file.require_intact();
}

bool WeightGuard::is_intact(const MappedFile& file, WatchedFile& watched) {
  const os::FileStatus status = file.status();
  if (file.has_faulted()) return false;
  if (!watched.hash)
    return status.bytes == watched.status.bytes && status.modified == watched.status.modified;

  if (status != watched.status) watched.suspect_until = Clock::now() + kSuspectTime;
  watched.status = status;
  if (!watched.suspect_until) return true;
  if (Clock::now() > *watched.suspect_until) watched.suspect_until.reset();
  return hash_tensors(file, watched.tensors) == watched.hash && !file.has_faulted();
}

void WeightGuard::check() {
  for (auto& [file, watched] : files_) {
    if (has_failed() || is_intact(*file, watched)) continue;
    failure_ = fmt::format(
        "{} was overwritten, truncated or unreadable while its model was loaded; restart to load "
        "it "
        "again, and next time replace it with mv rather than cp",
        file->path());
  }
  if (has_failed()) throw Error(ErrorCode::kIo, failure_);
}

}  // namespace onebit
