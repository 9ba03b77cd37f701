#pragma once

// A wake-up signal between threads that is safe to send from a signal handler.

#include <array>
#include <cstdint>

namespace onebit::os {

// One thread blocks in wait() until another thread, or a signal handler, calls ring().
class Bell {
 public:
  Bell();  // throws std::system_error
  Bell(const Bell&) = delete;
  Bell& operator=(const Bell&) = delete;
  ~Bell();

  void ring() const;
  void wait() const;  // returns at once if ring() was called since the last wait()

 private:
  std::array<intptr_t, 2> handles_{};
};

}  // namespace onebit::os
