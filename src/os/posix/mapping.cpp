// File mappings that survive the truncation of their file.
//
// A SIGBUS handler looks the faulting address up in a list of our mappings. It replaces the rest of
// that mapping with zero pages, marks it, and lets the read go on. Any other SIGBUS goes to the
// handler that was installed before, so a program that embeds the library keeps its own.

#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <mutex>

#include "os/file.h"

namespace onebit::os {
namespace {

// Nodes are reused and never freed, so that the signal handler can walk the list without a lock.
struct Mapping {
  std::atomic<const uint8_t*> begin = nullptr;  // null while the node is free
  std::atomic<size_t> bytes = 0;
  std::atomic<bool> faulted = false;
  Mapping* next = nullptr;
};

std::atomic<Mapping*> mappings = nullptr;
std::mutex registration_mutex;

size_t offset_in_page(const uint8_t* address) {
  static const auto page_bytes = static_cast<size_t>(sysconf(_SC_PAGESIZE));
  return reinterpret_cast<uintptr_t>(address) % page_bytes;
}

Mapping* find_mapping(const uint8_t* begin) {
  Mapping* mapping = mappings;
  while (mapping != nullptr && mapping->begin != begin) mapping = mapping->next;
  return mapping;
}

// Returns false if `address` lies in none of our mappings.
bool replace_with_zeros(const uint8_t* address) {
  for (Mapping* mapping = mappings; mapping != nullptr; mapping = mapping->next) {
    const uint8_t* begin = mapping->begin;
    const size_t bytes = mapping->bytes;
    const size_t offset = reinterpret_cast<uintptr_t>(address) - reinterpret_cast<uintptr_t>(begin);
    if (begin == nullptr || offset >= bytes || begin != mapping->begin) continue;
    mapping->faulted = true;
    const size_t first = offset - offset_in_page(address);
    return mmap(const_cast<uint8_t*>(begin) + first, bytes - first, PROT_READ,
                MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) != MAP_FAILED;
  }
  return false;
}

struct sigaction previous_action;

void on_bus_error(int number, siginfo_t* info, void* context) {
  const bool is_fault =
      info->si_code == BUS_ADRERR || info->si_code == BUS_OBJERR || info->si_code == BUS_ADRALN;
  if (is_fault && replace_with_zeros(static_cast<const uint8_t*>(info->si_addr))) return;
  if (previous_action.sa_handler == SIG_DFL || previous_action.sa_handler == SIG_IGN) {
    sigaction(number, &previous_action, nullptr);
    raise(number);
  } else if ((previous_action.sa_flags & SA_SIGINFO) != 0) {
    previous_action.sa_sigaction(number, info, context);
  } else {
    previous_action.sa_handler(number);
  }
}

// Installs the handler while it lives. The destructor matters when the library is unloaded.
struct BusErrorHandler {
  BusErrorHandler() {
    offset_in_page(nullptr);  // initialises its static, which a signal handler must not do
    struct sigaction action{};
    action.sa_sigaction = on_bus_error;
    action.sa_flags = SA_SIGINFO | SA_ONSTACK;
    sigaction(SIGBUS, &action, &previous_action);
  }
  BusErrorHandler(const BusErrorHandler&) = delete;
  BusErrorHandler& operator=(const BusErrorHandler&) = delete;
  ~BusErrorHandler() {
    struct sigaction current{};
    sigaction(SIGBUS, nullptr, &current);
    if (current.sa_sigaction == on_bus_error) sigaction(SIGBUS, &previous_action, nullptr);
  }
};

void register_mapping(const uint8_t* begin, size_t bytes) {
  static const BusErrorHandler handler;
  const std::scoped_lock lock(registration_mutex);
  Mapping* mapping = find_mapping(nullptr);
  if (mapping == nullptr) mappings = mapping = new Mapping{.next = mappings};
  mapping->bytes = bytes;
  mapping->faulted = false;
  mapping->begin = begin;
}

}  // namespace

const uint8_t* map_file(Descriptor file, size_t bytes) {
  void* data = mmap(nullptr, bytes, PROT_READ, MAP_SHARED, file, 0);
  if (data == MAP_FAILED) return nullptr;
  register_mapping(static_cast<const uint8_t*>(data), bytes);
  return static_cast<const uint8_t*>(data);
}

bool mapping_has_faulted(const uint8_t* data) { return find_mapping(data)->faulted; }

void unmap_file(const uint8_t* data, size_t bytes) {
  find_mapping(data)->begin = nullptr;
  munmap(const_cast<uint8_t*>(data), bytes);
}

void release_mapped(const uint8_t* data, size_t bytes) {
  const size_t lead = offset_in_page(data);
  madvise(const_cast<uint8_t*>(data) - lead, bytes + lead, MADV_DONTNEED);
}

}  // namespace onebit::os
