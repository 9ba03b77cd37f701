#pragma once

// The seam between the engine and a device. A back end sees programs, never models.

#include <memory>
#include <string>

#include "graph/batch.h"
#include "graph/program.h"

namespace onebit {

// How keys and values are stored: as halves, or as bytes with one scale for every 32.
enum class CacheType { kF16, kQ8 };

// The most that any step will ask for.
struct Limits {
  int rows = 0;
  int outputs = 0;
  int sequences = 0;
  int context = 0;  // tokens in one sequence
  int pages = 0;    // in the pool that all sequences share
  CacheType cache_type = CacheType::kF16;
  int window_pages = 0;     // in the pool of the caches that have a window
  int slots = 0;            // each holds every recurrent op's state for one sequence
  size_t expert_bytes = 0;  // if not 0, routed experts stay on the disk, behind a cache of this size
};

// Bytes of the device's memory. A plan that does not fit may ask for more than a size_t holds.
struct MemoryNeeds {
  uint64_t weights = 0;
  uint64_t cache = 0;
  uint64_t scratch = 0;
  uint64_t total() const { return weights + cache + scratch; }
};

// Of streamed experts, since the load.
struct StreamCounts {
  int64_t hits = 0;
  int64_t misses = 0;
  uint64_t bytes_read = 0;
};

struct Support {
  bool supported = false;
  std::string text;  // the kernel's name, or the reason that there is none
};

inline size_t page_halves(const PagedCache& cache) {
  return static_cast<size_t>(cache.kv_heads) * (cache.latent != 0 ? 1 : 2) * kPageTokens * cache.head_size;
}

// A program loaded on a device. One thread at a time may use it.
class Executor {
 public:
  virtual ~Executor() = default;

  // The batch has at least one row, is within the limits, and holds only valid ids.
  virtual StepResult step(const Batch& batch) = 0;

  virtual StreamCounts stream_counts() const { return {}; }

  // State in a form that belongs to no device. A page of one cache is page_halves() halves:
  // [kv_heads][keys, then values unless it is latent][kPageTokens][head_size]. A state is as its op says.
  // Unless a back end has them, these throw.
  virtual void read_page(CacheId cache, int32_t page, uint16_t* halves);
  virtual void write_page(CacheId cache, int32_t page, const uint16_t* halves);
  virtual void read_state(StateId state, int32_t slot, float* floats);
  virtual void write_state(StateId state, int32_t slot, const float* floats);
};

class Backend {
 public:
  virtual ~Backend() = default;

  virtual std::string device() const = 0;       // "cpu" or "gpu"
  virtual std::string description() const = 0;  // "AVX2, 8 threads"
  virtual int preferred_rows() const = 0;       // the batch size at which a prompt is read fastest

  // Whether these kernels have passed the hardware gate on this kind of device before their release.
  virtual bool is_proven() const { return true; }

  // Whether a row's result has the same bits in any batch.
  virtual bool is_batch_invariant() const { return device() == "cpu"; }

  virtual Support supports(const Program& program, const Op& op) const = 0;
  virtual bool supports_cache(CacheType type) const { return type == CacheType::kF16; }

  // The least Limits::expert_bytes, or 0 if it cannot stream this program's experts.
  virtual size_t least_expert_bytes(const Program& /*program*/) const { return 0; }

  // These two take a program whose every op is supported. `needs` reads no weights, and `load` allocates no more
  // than it says. The program and the back end outlive the executor.
  virtual MemoryNeeds needs(const Program& program, const Limits& limits) const = 0;
  virtual std::unique_ptr<Executor> load(const Program& program, const Limits& limits) = 0;

  virtual size_t available_bytes() const = 0;

  // Bytes a second of a plain read of a buffer of this size: the ceiling for decoding.
  virtual double measure_read_bandwidth(size_t bytes) = 0;
};

}  // namespace onebit
