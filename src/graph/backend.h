#pragma once

// The interface between the engine and a device. A back end sees only a Program (a list of ops),
// and never a model's file or architecture.

#include <memory>
#include <string>
#include <vector>

#include "graph/batch.h"
#include "graph/program.h"

namespace onebit {

// How the KV cache stores keys or values. The quantized types have a scale d for every 32 elements
// of one token's head, the last group being shorter if need be.
enum class KvCacheType {
  kF16,
  kQ8,  // d * q, with q from -127 to 127
  // d * q, with q from -8 to 7, where d is the element of greatest magnitude over -8. The head is
  // first rotated, which spreads its outliers: see kv_rotation_block().
  kQ4,
};

// llama.cpp's names for the types, in their order.
constexpr const char* kKvCacheTypeNames[] = {"f16", "q8_0", "q4_0"};

// An MLA cache stores only keys, so `values` does not apply to it.
struct KvCacheTypes {
  KvCacheType keys = KvCacheType::kF16;
  KvCacheType values = KvCacheType::kF16;
  bool operator==(const KvCacheTypes&) const = default;
};

// Returns text such as "q8_0 keys and q4_0 values".
std::string describe(KvCacheTypes types);

// A 4-bit cache applies the orthonormal Hadamard transform, which is its own inverse, to each run
// of this many elements of a head. Queries are rotated like the keys, and attention's output like
// the values, so the result is unchanged but for rounding. The block is the largest power of two,
// up to 128, that divides both the head's size and its latent part.
int kv_rotation_block(const KvCache& cache);

// The sizes that an executor allocates for. No step exceeds them.
struct Limits {
  int rows = 0;     // tokens in a batch
  int outputs = 0;  // rows whose logits are wanted
  int sequences = 0;
  int context = 0;  // tokens in one sequence
  int pages = 0;    // KV pages in the pool that all sequences share
  KvCacheTypes cache_types = {};
  int window_pages = 0;  // KV pages in the pool of the sliding-window caches
  int slots = 0;         // recurrent state slots; each holds all layers' state for one sequence
  // If not 0, routed experts stay on the disk, behind a cache of this many bytes.
  size_t expert_bytes = 0;
};

// Bytes of the device's memory. They are 64-bit because a model that does not fit may need more
// than a 32-bit size_t holds.
struct MemoryNeeds {
  uint64_t weights = 0;
  uint64_t cache = 0;
  uint64_t scratch = 0;
  uint64_t total() const { return weights + cache + scratch; }
};

// How the cache of streamed experts has fared since the load.
struct StreamCounts {
  int64_t hits = 0;
  int64_t misses = 0;
  uint64_t bytes_read = 0;
};

// Whether a back end can run an op.
struct Support {
  bool supported = false;
  std::string text;  // the kernel's name, or the reason that there is none
};

// The number of FP16 values in one KV page of a layer, as Executor::read_page() gives it.
inline size_t page_fp16_count(const KvCache& cache) {
  return static_cast<size_t>(cache.kv_heads) * (cache.latent != 0 ? 1 : 2) * kPageTokens *
         cache.head_size;
}

// A program loaded on a device. One thread at a time may use it.
class Executor {
 public:
  virtual ~Executor() = default;

  // Starts a step. The batch has at least one row, is within the limits, holds only valid ids, and
  // stays unchanged until collect(). A GPU returns once the step is queued; the CPU runs it here.
  // One step is in flight at a time, and nothing else may be called until it is collected.
  virtual void submit(const Batch& batch) = 0;
  // Waits for the submitted step. Throws if the device has failed.
  virtual StepResult collect() = 0;

  StepResult run(const Batch& batch) {
    submit(batch);
    return collect();
  }

  virtual StreamCounts stream_counts() const { return {}; }

  // The weights that steps read from the model's mapped file, because the load made no copy of
  // them. Streamed experts are not listed.
  virtual std::vector<WeightId> mapped_weights() const { return {}; }

  // These copy a KV page or a recurrent state to or from the host, in a device-independent layout.
  // A KV page is FP16 and unrotated, whatever the cache's types: [kv_heads][keys, then
  // values][kPageTokens][head_size], with no values for MLA. A recurrent state is laid out as its
  // op in program.h says. They throw unless overridden.
  virtual void read_page(CacheId cache, int32_t page, uint16_t* fp16);
  virtual void write_page(CacheId cache, int32_t page, const uint16_t* fp16);
  virtual void read_state(StateId state, int32_t slot, float* floats);
  virtual void write_state(StateId state, int32_t slot, const float* floats);
};

enum class DeviceKind { kCpu, kGpu, kNpu };

// What callers may know about a device. Code branches on `kind` and the flags, never on the name.
struct DeviceInfo {
  DeviceKind kind = DeviceKind::kCpu;
  std::string name;         // for reports: "cpu", "gpu" or "npu"
  std::string description;  // for reports: "avx2 kernels, 8 threads"
  int preferred_rows = 1;   // the batch size at which prefill is fastest
  bool proven = true;  // its kernels passed `onebit doctor --gate` on such a device before release
  bool batch_invariant = false;  // a row's result has the same bits in any batch
};

// A device, and the kernels that run programs on it.
class Backend {
 public:
  virtual ~Backend() = default;

  virtual DeviceInfo info() const = 0;

  virtual Support supports(const Program& program, const Op& op) const = 0;
  virtual bool supports_cache(KvCacheTypes types) const { return types == KvCacheTypes{}; }

  // The minimum Limits::expert_bytes, or 0 if it cannot stream this program's experts.
  virtual size_t min_expert_bytes(const Program& /*program*/) const { return 0; }

  // needs() and load() take a program whose every op is supported. needs() reads no weights, and
  // load() allocates no more than needs() says. The program and back end must outlive the executor.
  virtual MemoryNeeds needs(const Program& program, const Limits& limits) const = 0;
  virtual std::unique_ptr<Executor> load(const Program& program, const Limits& limits) = 0;

  virtual size_t available_bytes() const = 0;

  // The memory bandwidth in bytes a second, by a plain read of a buffer of this size. It bounds the
  // speed of decode.
  virtual double measure_read_bandwidth(size_t bytes) = 0;
};

}  // namespace onebit
