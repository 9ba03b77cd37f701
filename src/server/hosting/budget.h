#pragma once

// Decides which of a server's models are loaded when they do not all fit in memory, and lets the
// models on one device take turns at it.

#include <atomic>
#include <condition_variable>
#include <deque>
#include <functional>
#include <list>
#include <map>
#include <mutex>
#include <string>
#include <vector>

namespace onebit::server {

// The memory that a model needs while it is loaded.
struct MemoryClaim {
  std::string name;
  size_t bytes = 0;
  std::string device;              // equal for all models that share a device's memory
  size_t device_bytes = SIZE_MAX;  // the budget that all models on `device` share
};

// A first-in, first-out lock. Models on one device hold it for each engine step, since each step
// uses the whole device.
class TicketLock {
 public:
  void lock();
  void unlock();

 private:
  std::atomic<unsigned> next_ticket_ = 0;
  std::atomic<unsigned> serving_ = 0;
};

// Admits models into a fixed amount of memory, and evicts others to make room. It is thread-safe.
class MemoryBudget {
 public:
  // The budget's record of one model.
  struct Entry {
    MemoryClaim claim;
    std::function<void()> wake;  // called when `must_unload` is set
    TicketLock* device_lock = nullptr;
    // Set when another model is waiting for this one's memory. This one should finish its running
    // tasks, start no more, unload, and call release().
    std::atomic<bool> must_unload = false;

    // The remaining members are for MemoryBudget alone, under its mutex.
    bool resident = false;
    bool busy = false;
    bool wants_whole_device = false;
    uint64_t last_use = 0;
  };

  // `max_resident` is the most models that may be loaded at once, or 0 for any number.
  explicit MemoryBudget(size_t bytes, int max_resident = 0)
      : bytes_(bytes), max_resident_(max_resident) {}

  // Registers a model, which is not yet resident. Throws kOutOfMemory if it would not fit even
  // alone.
  Entry& add(MemoryClaim claim, std::function<void()> wake);
  void require_fit_alone(const MemoryClaim& claim) const;  // throws as add() does
  // Forgets a model, which must not be in acquire().
  void remove(Entry& entry);
  // Changes how much memory a model that is not loaded will take. Throws as add() does.
  void update(Entry& entry, const MemoryClaim& claim);

  // Blocks until the model's memory is reserved, and returns true. Callers are served in order.
  // While it does not fit, `wanted` is polled, and a false from it makes this return false. Idle
  // models are evicted before busy ones, and the least recently used first. With `whole_device`,
  // every other model on its device is evicted.
  bool acquire(Entry& entry, const std::function<bool()>& wanted, bool whole_device = false);
  // Gives an unloaded model's memory back to the budget.
  void release(Entry& entry);
  // Marks the model as just used, and records whether it still has tasks.
  void note_use(Entry& entry, bool busy);
  // How many models have memory reserved on this MemoryClaim::device.
  int count_resident(const std::string& device);

 private:
  bool fits(const Entry& entry, const std::vector<Entry*>& victims) const;
  std::vector<Entry*> choose_victims(const Entry& entry);
  void request_unload(const std::vector<Entry*>& victims);

  const size_t bytes_;
  const int max_resident_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::list<Entry> entries_;
  std::map<std::string, TicketLock> device_locks_;
  std::deque<const Entry*> waiters_;
  // A counter that orders Entry::last_use.
  uint64_t clock_ = 0;
};

}  // namespace onebit::server
