// Event is a pipe, because macOS has no unnamed semaphores.

#include "os/event.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

namespace onebit::os {

Event::Event() {
  std::array<int, 2> ends{};
  if (pipe(ends.data()) != 0)
    throw std::system_error(errno, std::generic_category(), "cannot make a pipe");
  for (const int end : ends) fcntl(end, F_SETFD, FD_CLOEXEC);
  fcntl(ends[1], F_SETFL, O_NONBLOCK);
  handles_ = {ends[0], ends[1]};
}

Event::~Event() {
  for (const intptr_t end : handles_) close(static_cast<int>(end));
}

void Event::notify() const {
  const int saved = errno;
  // The write fails if the pipe is full, but the waiter wakes then too.
  [[maybe_unused]] const ssize_t written = write(static_cast<int>(handles_[1]), "", 1);
  errno = saved;
}

void Event::wait() const {
  for (char byte = 0; read(static_cast<int>(handles_[0]), &byte, 1) < 0 && errno == EINTR;)
    continue;
}

}  // namespace onebit::os
