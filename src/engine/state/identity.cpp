#include "engine/state/identity.h"

#include <charconv>
#include <ctime>

#include "base/fail.h"
#include "base/half.h"
#include "base/log.h"
#include "base/memory.h"
#include "engine/state/hash.h"

namespace onebit {
namespace {

constexpr size_t kMinRememberedBytes = size_t{16} << 20;  // smaller files hash in milliseconds
constexpr size_t kMinAnnouncedBytes = size_t{1} << 30;
// Timestamps are coarse: a file changed this recently could change again with no new timestamp.
constexpr int64_t kTimestampSeconds = 2;

// A small text file that remembers one file's hash. It only saves time, so failures are ignored.
class HashRecord {
 public:
  HashRecord(const std::string& cache_folder, const os::FileStatus& status)
      : folder_(cache_folder + "/onebit/hashes-v1"),
        path_(fmt::format("{}/{:x}-{:x}", folder_, status.device, status.inode)),
        stamp_(fmt::format("{} {}.{:09} {}.{:09} ", status.bytes, status.modified.seconds,
                           status.modified.nanoseconds, status.changed.seconds,
                           status.changed.nanoseconds)) {}

  std::optional<uint64_t> read() const {
    try {
      const std::string text = read_file(path_, 256);
      if (!text.starts_with(stamp_)) return std::nullopt;
      uint64_t hash = 0;
      std::from_chars(text.data() + stamp_.size(), text.data() + text.size(), hash, 16);
      return text == line(hash) ? std::optional(hash) : std::nullopt;
    } catch (const Error&) {
      return std::nullopt;
    }
  }

  void write(uint64_t hash) const {
    try {
      create_private_folder(folder_);
      AtomicFile file(path_);
      file.write(line(hash));
      file.commit();
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the next run hashes the file again
    }
  }

 private:
  std::string line(uint64_t hash) const { return fmt::format("{}{:016x}\n", stamp_, hash); }

  const std::string folder_;
  const std::string path_;
  const std::string stamp_;
};

// add_metadata() and add_state_layout() also compute the model identity in version 1 state files,
// so what they hash must never change.

void add_metadata(const Model& model, Hasher& hasher) {
  for (const auto& [key, value] : model.file.metadata.entries()) {
    if (!key.starts_with(model.graph.architecture + ".") && !key.starts_with("prism.")) continue;
    hasher.add(key);
    std::visit([&](const auto& items) { hasher.add(items); }, value.items);
  }
}

void add_state_layout(const Program& program, Hasher& hasher) {
  for (const KvCache& cache : program.caches)
    hasher.add({cache.kv_heads, cache.head_size, cache.window, cache.latent});
  for (const SlotState& state : program.states) hasher.add({state.floats});
  // The context length can choose between RoPE tables. Frequencies are rounded to BF16 because
  // their last bits differ between math libraries.
  for (const RopeTable& table : program.ropes) {
    for (const float frequency : table.frequencies) hasher.add({float_to_bfloat(frequency)});
  }
}

}  // namespace

uint64_t hash_file(const MappedFile& file) {
  const os::FileStatus status = file.status();
  const std::string cache_folder = user_cache_folder();
  if (status.bytes < kMinRememberedBytes || status.is_temporary || cache_folder.empty())
    return checksum_mapped(file, file.bytes());

  const HashRecord record(cache_folder, status);
  if (const std::optional<uint64_t> hash = record.read()) return *hash;
  if (status.bytes >= kMinAnnouncedBytes) {
    log_info(fmt::format("hashing {} ({}) once, to tell its saved prompts from other models'",
                         file.path(), format_bytes(status.bytes)));
  }
  const bool settled = std::time(nullptr) - status.changed.seconds > kTimestampSeconds;
  const uint64_t hash = checksum_mapped(file, file.bytes());
  file.require_intact();
  if (settled && file.status() == status) record.write(hash);
  return hash;
}

ModelIdentity identify(const Model& model) {
  Hasher weights;
  for (const auto& file : model.file.files) weights.add({static_cast<int64_t>(hash_file(*file))});
  for (const Tensor& tensor : model.file.tensors) {
    if (tensor.file == nullptr) weights.add_bytes(tensor.matrix.data, tensor.matrix.bytes());
  }
  model.file.require_intact();

  Hasher settings;
  add_metadata(model, settings);
  add_state_layout(model.graph.program, settings);
  for (const RopeTable& table : model.graph.program.ropes)
    settings.add({float_to_bfloat(table.magnitude), static_cast<int64_t>(table.pairing)});
  return {weights.value()[0], settings.value()[0]};
}

ModelIdentity identify_version_1(const Model& model) {
  constexpr size_t kSampleBytes = 4096;
  constexpr size_t kSamples = 4;
  Hasher hasher;
  add_metadata(model, hasher);
  for (const Tensor& tensor : model.file.tensors) {
    const Matrix& matrix = tensor.matrix;
    hasher.add(tensor.name);
    hasher.add({type_info(matrix.type).gguf_id, matrix.rows, matrix.columns});
    if (matrix.bytes() <= 2 * kSamples * kSampleBytes) {
      hasher.add_bytes(matrix.data, matrix.bytes());
      continue;
    }
    const size_t stride = (matrix.bytes() - kSampleBytes) / (kSamples - 1);
    for (size_t i = 0; i < kSamples; ++i) hasher.add_bytes(matrix.data + stride * i, kSampleBytes);
    tensor.release_rows(0, matrix.rows);
  }
  add_state_layout(model.graph.program, hasher);
  model.file.require_intact();
  return hasher.value();
}

}  // namespace onebit
