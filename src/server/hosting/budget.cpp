#include "server/hosting/budget.h"

#include <algorithm>

#include "base/fail.h"
#include "base/memory.h"

namespace onebit::server {
namespace {

constexpr auto kPoll = std::chrono::milliseconds(50);  // nothing announces that a client has gone

}  // namespace

void Turns::lock() {
  const unsigned ticket = next_++;
  for (unsigned now = serving_; now != ticket; now = serving_) serving_.wait(now);
}

void Turns::unlock() {
  ++serving_;
  serving_.notify_all();
}

void Budget::require_fit_alone(const Claim& claim) const {
  if (const size_t most = std::min(bytes_, claim.device_bytes); claim.bytes > most) {
    fail(ErrorCode::kOutOfMemory,
         "it needs {}, but the memory for all models is {}; try a smaller -c",
         format_bytes(claim.bytes), format_bytes(most));
  }
}

void Budget::update(Seat& seat, const Claim& claim) {
  require_fit_alone(claim);
  const std::lock_guard lock(mutex_);
  seat.claim.bytes = claim.bytes;
  seat.claim.device_bytes = claim.device_bytes;
}

Budget::Seat& Budget::add(Claim claim, std::function<void()> wake) {
  require_fit_alone(claim);
  const std::lock_guard lock(mutex_);
  Seat& seat = seats_.emplace_back();
  seat.turns = &turns_[claim.device];
  seat.claim = std::move(claim);
  seat.wake = std::move(wake);
  return seat;
}

bool Budget::take(Seat& seat, const std::function<bool()>& wanted) {
  std::unique_lock lock(mutex_);
  line_.push_back(&seat);
  for (;;) {
    const bool is_first = line_.front() == &seat;
    seat.held = is_first && fits(seat, {});
    if (seat.held || !wanted()) {
      if (is_first) ask_to_leave({});
      break;
    }
    if (is_first) ask_to_leave(choose_leavers(seat));
    changed_.wait_for(lock, kPoll);
  }
  seat.busy = true;
  seat.last_use = ++uses_;
  std::erase(line_, &seat);
  changed_.notify_all();
  return seat.held;
}

void Budget::release(Seat& seat) {
  const std::lock_guard lock(mutex_);
  seat.held = false;
  seat.must_leave = false;
  changed_.notify_all();
}

void Budget::note_use(Seat& seat, bool busy) {
  const std::lock_guard lock(mutex_);
  seat.busy = busy;
  if (!seat.must_leave)
    seat.last_use = ++uses_;  // or each task that it finished would pass the request on to another
}

bool Budget::fits(const Seat& seat, const std::vector<Seat*>& leavers) const {
  size_t in_all = seat.claim.bytes;
  size_t on_device = seat.claim.bytes;
  for (const Seat& other : seats_) {
    if (!other.held || std::ranges::count(leavers, &other) > 0) continue;
    in_all += other.claim.bytes;
    if (other.claim.device == seat.claim.device) on_device += other.claim.bytes;
  }
  return in_all <= bytes_ && on_device <= seat.claim.device_bytes;
}

// Starts from all, and spares each that can stay, the most wanted first. So none leaves whose room
// is not needed.
std::vector<Budget::Seat*> Budget::choose_leavers(const Seat& seat) {
  std::vector<Seat*> held;
  for (Seat& other : seats_) {
    if (other.held) held.push_back(&other);
  }
  std::ranges::sort(held, std::greater(),
                    [](const Seat* each) { return std::pair(each->busy, each->last_use); });
  std::vector<Seat*> leavers = held;
  for (Seat* other : held) {
    std::erase(leavers, other);
    if (!fits(seat, leavers)) leavers.push_back(other);
  }
  return leavers;
}

void Budget::ask_to_leave(const std::vector<Seat*>& leavers) {
  for (Seat& other : seats_) {
    const bool leaves = std::ranges::count(leavers, &other) > 0;
    if (!other.must_leave.exchange(leaves) && leaves) other.wake();
  }
}

}  // namespace onebit::server
