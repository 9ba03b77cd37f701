#pragma once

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

// What a model takes while it is loaded.
struct Claim {
  std::string name;
  size_t bytes = 0;
  std::string device;              // the same text for all models that share its memory
  size_t device_bytes = SIZE_MAX;  // what the device has for all of them
};

// A lock that is served in order. Models on one device take it for each step, since each would use
// all its cores.
class Turns {
 public:
  void lock();
  void unlock();

 private:
  std::atomic<unsigned> next_ = 0;
  std::atomic<unsigned> serving_ = 0;
};

// Decides which models are in memory. Any thread may use it.
class Budget {
 public:
  struct Seat {
    Claim claim;
    std::function<void()> wake;  // called when `must_leave` is set
    Turns* turns = nullptr;
    // Another model is waiting for this one's room: it should finish what it has begun, begin
    // nothing, and release.
    std::atomic<bool> must_leave = false;

    bool held = false;  // these three are the budget's own
    bool busy = false;
    uint64_t last_use = 0;
  };

  explicit Budget(size_t bytes) : bytes_(bytes) {}

  // Throws kOutOfMemory for a claim that would not fit even alone.
  Seat& add(Claim claim, std::function<void()> wake);
  // Changes how much memory a model that is not loaded will take. Throws as add() does.
  void update(Seat& seat, const Claim& claim);

  // Waits in line for room, or gives false as soon as it is not `wanted`. Idle models are asked to
  // leave before busy ones, and the least recently used first.
  bool take(Seat& seat, const std::function<bool()>& wanted);
  void release(Seat& seat);
  void note_use(Seat& seat, bool busy);

 private:
  void require_fit_alone(const Claim& claim) const;
  bool fits(const Seat& seat, const std::vector<Seat*>& leavers) const;
  std::vector<Seat*> choose_leavers(const Seat& seat);
  void ask_to_leave(const std::vector<Seat*>& leavers);

  const size_t bytes_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::list<Seat> seats_;
  std::map<std::string, Turns> turns_;
  std::deque<const Seat*> line_;
  uint64_t uses_ = 0;
};

}  // namespace onebit::server
