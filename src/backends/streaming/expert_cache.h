#pragma once

// The routed experts of a model that does not fit in memory. Those used least recently make way,
// and a few threads read the ones that are missing while the others are being multiplied.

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
  // Turns one expert's rows of one of an op's matrices into their place in its entry. It runs on
  // the reading threads.
  using Fill =
      std::function<void(const Experts& op, WeightId weight, const Matrix& rows, uint8_t* entry)>;

  struct Entry {
    uint8_t* bytes = nullptr;
    std::atomic<bool> ready = false;

    // Its bytes, once they have been read. After a failure they are anything, and check() throws.
    const uint8_t* wait() const {
      ready.wait(false);
      return bytes;
    }

   private:
    friend class ExpertCache;
    const Experts* op = nullptr;
    int expert = 0;
  };

  // Within `bytes` in all, which must be least_bytes() or more. The program outlives it.
  ExpertCache(const Program& program, size_t entry_bytes, size_t bytes, Fill fill);

  // Room for all experts of one layer, since a prompt may need them at once, and for the readers.
  static size_t min_bytes(const Program& program, size_t entry_bytes);

  // One thread at a time. The entries of these experts stay until the next call; the missing are
  // read in this order.
  void fetch(const Experts& op, std::span<const int> experts, std::vector<const Entry*>& entries);

  void check();  // throws if a read has failed
  StreamCounts counts() const { return counts_; }

 private:
  using Key = std::pair<WeightId, int>;

  void read(Entry& entry, uint8_t* buffer) const;
  void serve(uint8_t* buffer, const std::stop_token& ending);

  const Program& program_;
  const Fill fill_;
  std::map<WeightId, const Experts*> ops_;  // by gate
  std::map<const MappedFile*, DirectFile> files_;
  HostBuffer memory_;
  std::list<Entry> entries_;  // the next to go first
  std::map<Key, std::list<Entry>::iterator> index_;
  StreamCounts counts_;

  std::mutex mutex_;  // guards the next two
  std::deque<Entry*> wanted_;
  std::string fault_;
  std::condition_variable_any changed_;
  std::vector<std::jthread> readers_;
};

}  // namespace onebit
