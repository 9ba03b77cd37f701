#pragma once

// An LRU cache of routed experts, for models that do not fit in memory. Reader threads load the
// missing experts from disk while the cached ones are being multiplied.

#include <condition_variable>
#include <deque>
#include <functional>
#include <list>
#include <map>
#include <mutex>
#include <thread>

#include "backends/streaming/direct_file.h"
#include "base/memory.h"
#include "graph/backend.h"

namespace onebit {

class ExpertCache {
 public:
  // Repacks one expert's rows of a gate, up or down matrix into its cache entry. It runs on the
  // reader threads.
  using Fill =
      std::function<void(const Experts& op, WeightId weight, const Matrix& rows, uint8_t* entry)>;

  struct Entry {
    uint8_t* bytes = nullptr;
    std::atomic<bool> ready = false;

    // Blocks until the expert is loaded, and returns its bytes. After a failed read they are
    // garbage, and check() throws.
    const uint8_t* wait() const {
      ready.wait(false);
      return bytes;
    }

   private:
    friend class ExpertCache;
    const Experts* op = nullptr;
    int expert = 0;
  };

  // Uses `bytes` of memory in all, which must be at least min_bytes(). The program must outlive the
  // cache.
  ExpertCache(const Program& program, size_t entry_bytes, size_t bytes, Fill fill);

  // Returns the smallest usable size: the readers' buffers plus all the experts of one layer, since
  // prefill may need them at once.
  static size_t min_bytes(const Program& program, size_t entry_bytes);

  // Sets `entries` to these experts' entries, and queues reads of the missing ones in order. The
  // entries stay valid until the next call. Only one thread may call this at a time.
  void fetch(const Experts& op, std::span<const int> experts, std::vector<const Entry*>& entries);

  void check();  // throws if a read has failed
  StreamCounts counts() const { return counts_; }

 private:
  using Key = std::pair<WeightId, int>;

  void read(Entry& entry, uint8_t* buffer) const;
  void serve(uint8_t* buffer, const std::stop_token& ending);

  const Program& program_;
  const Fill fill_;
  std::map<WeightId, const Experts*> ops_;  // keyed by the op's gate weight
  std::map<const MappedFile*, DirectFile> files_;
  HostBuffer memory_;
  std::list<Entry> entries_;  // least recently used first
  std::map<Key, std::list<Entry>::iterator> index_;
  StreamCounts counts_;

  std::mutex mutex_;  // guards wanted_ and fault_
  std::deque<Entry*> wanted_;
  std::string fault_;
  std::condition_variable_any changed_;
  std::vector<std::jthread> readers_;
};

}  // namespace onebit
