#include "os/drivers.h"

#include <dlfcn.h>

#include "os/file.h"

namespace onebit::os {

bool has_nvidia_driver() { return may(Use::kSee, "/dev/nvidiactl"); }
bool has_amd_driver() { return may(Use::kSee, "/sys/class/kfd/kfd"); }

void* open_library(const std::string& name, std::string& problem) {
  if (void* library = dlopen(name.c_str(), RTLD_NOW | RTLD_LOCAL)) return library;
  const std::string_view reason =
      dlerror();  // NOLINT(concurrency-mt-unsafe): glibc's is per thread
  if (!reason.starts_with(name + ": cannot open")) problem = reason;
  return nullptr;
}

const char* vulkan_loader_name() {
#ifdef __APPLE__
  return "libvulkan.1.dylib";
#else
  return "libvulkan.so.1";
#endif
}

void* find_symbol(void* library, const char* name) { return dlsym(library, name); }

}  // namespace onebit::os
