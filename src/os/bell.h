#pragma once

#include <array>
#include <cstdint>

namespace onebit::os {

// Wakes a thread, even from a signal handler.
class Bell {
 public:
  Bell();  // throws std::system_error
  Bell(const Bell&) = delete;
  Bell& operator=(const Bell&) = delete;
  ~Bell();

  void ring() const;
  void wait() const;  // at once, if it has rung since the last wait

 private:
  std::array<intptr_t, 2> handles_{};
};

}  // namespace onebit::os
