#pragma once

// A wake-up signal between threads that is safe to send from a signal handler.

#include <array>
#include <cstdint>

namespace onebit::os {

// One thread blocks in wait() until another thread, or a signal handler, calls notify().
class Event {
 public:
  Event();  // throws std::system_error
  Event(const Event&) = delete;
  Event& operator=(const Event&) = delete;
  ~Event();

  void notify() const;
  void wait() const;  // returns at once if notify() was called since the last wait()

 private:
  std::array<intptr_t, 2> handles_{};
};

}  // namespace onebit::os
