#include "os/event.h"

#include <cerrno>
#include <system_error>

#include "os/windows/win32.h"

namespace onebit::os {

Event::Event() : handles_{HandleToLong(CreateEventW(nullptr, FALSE, FALSE, nullptr))} {
  if (!succeeded(handles_[0] != 0))
    throw std::system_error(errno, std::generic_category(), "cannot make an event");
}

Event::~Event() { CloseHandle(handle_of(static_cast<Descriptor>(handles_[0]))); }

void Event::notify() const { SetEvent(handle_of(static_cast<Descriptor>(handles_[0]))); }

void Event::wait() const {
  WaitForSingleObject(handle_of(static_cast<Descriptor>(handles_[0])), INFINITE);
}

}  // namespace onebit::os
