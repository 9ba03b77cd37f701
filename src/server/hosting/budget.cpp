#include "server/hosting/budget.h"

#include <algorithm>

#include "base/fail.h"
#include "base/memory.h"

namespace onebit::server {
namespace {

// How often acquire() calls its `wanted` callback. It polls, since nothing wakes it when a client
// disconnects.
constexpr auto kPoll = std::chrono::milliseconds(50);

}  // namespace

void TicketLock::lock() {
  const unsigned ticket = next_ticket_++;
  for (unsigned now = serving_; now != ticket; now = serving_) serving_.wait(now);
}

void TicketLock::unlock() {
  ++serving_;
  serving_.notify_all();
}

void MemoryBudget::require_fit_alone(const MemoryClaim& claim) const {
  if (const size_t most = std::min(bytes_, claim.device_bytes); claim.bytes > most) {
    fail(ErrorCode::kOutOfMemory,
         "it needs {}, but the memory for all models is {}; try a smaller -c",
         format_bytes(claim.bytes), format_bytes(most));
  }
}

void MemoryBudget::update(Entry& entry, const MemoryClaim& claim) {
  require_fit_alone(claim);
  const std::lock_guard lock(mutex_);
  entry.claim.bytes = claim.bytes;
  entry.claim.device_bytes = claim.device_bytes;
}

MemoryBudget::Entry& MemoryBudget::add(MemoryClaim claim, std::function<void()> wake) {
  require_fit_alone(claim);
  const std::lock_guard lock(mutex_);
  Entry& entry = entries_.emplace_back();
  entry.device_lock = &device_locks_[claim.device];
  entry.claim = std::move(claim);
  entry.wake = std::move(wake);
  return entry;
}

void MemoryBudget::remove(Entry& entry) {
  const std::lock_guard lock(mutex_);
  entries_.remove_if([&](const Entry& each) { return &each == &entry; });
  changed_.notify_all();
}

int MemoryBudget::count_resident(const std::string& device) {
  const std::lock_guard lock(mutex_);
  return static_cast<int>(std::ranges::count_if(entries_, [&](const Entry& entry) {
    return entry.resident && entry.claim.device == device;
  }));
}

bool MemoryBudget::acquire(Entry& entry, const std::function<bool()>& wanted, bool whole_device) {
  std::unique_lock lock(mutex_);
  entry.wants_whole_device = whole_device;
  waiters_.push_back(&entry);
  for (;;) {
    const bool is_first = waiters_.front() == &entry;
    entry.resident = is_first && fits(entry, {});
    if (entry.resident || !wanted()) {
      if (is_first) request_unload({});
      break;
    }
    if (is_first) request_unload(choose_victims(entry));
    changed_.wait_for(lock, kPoll);
  }
  entry.busy = true;
  entry.last_use = ++clock_;
  std::erase(waiters_, &entry);
  changed_.notify_all();
  return entry.resident;
}

void MemoryBudget::release(Entry& entry) {
  const std::lock_guard lock(mutex_);
  entry.resident = false;
  entry.must_unload = false;
  changed_.notify_all();
}

void MemoryBudget::note_use(Entry& entry, bool busy) {
  const std::lock_guard lock(mutex_);
  entry.busy = busy;
  // A model that has been asked to unload keeps its `last_use`. Otherwise each task that it
  // finished would make another model the least recently used, and so the one to evict.
  if (!entry.must_unload) entry.last_use = ++clock_;
}

// Whether `entry` would fit, in all and on its device, once `victims` were unloaded.
bool MemoryBudget::fits(const Entry& entry, const std::vector<Entry*>& victims) const {
  size_t total = entry.claim.bytes;
  size_t on_device = entry.claim.bytes;
  int count = 1;
  for (const Entry& other : entries_) {
    if (!other.resident || std::ranges::count(victims, &other) > 0) continue;
    total += other.claim.bytes;
    ++count;
    if (other.claim.device != entry.claim.device) continue;
    if (entry.wants_whole_device) return false;
    on_device += other.claim.bytes;
  }
  if (max_resident_ > 0 && count > max_resident_) return false;
  return total <= bytes_ && on_device <= entry.claim.device_bytes;
}

// Returns the models to unload so that `entry` fits. It starts with all resident models, and spares
// each one that can stay, busy and recently used ones first. So no model is unloaded needlessly.
std::vector<MemoryBudget::Entry*> MemoryBudget::choose_victims(const Entry& entry) {
  std::vector<Entry*> resident;
  for (Entry& other : entries_) {
    if (other.resident) resident.push_back(&other);
  }
  std::ranges::sort(resident, std::greater(),
                    [](const Entry* each) { return std::pair(each->busy, each->last_use); });
  std::vector<Entry*> victims = resident;
  for (Entry* other : resident) {
    std::erase(victims, other);
    if (!fits(entry, victims)) victims.push_back(other);
  }
  return victims;
}

// Sets `must_unload` for the victims and wakes them, and clears it for all other models.
void MemoryBudget::request_unload(const std::vector<Entry*>& victims) {
  for (Entry& other : entries_) {
    const bool is_victim = std::ranges::count(victims, &other) > 0;
    if (!other.must_unload.exchange(is_victim) && is_victim) other.wake();
  }
}

}  // namespace onebit::server
