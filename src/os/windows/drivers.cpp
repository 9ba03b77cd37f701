#include "os/drivers.h"

#include "os/windows/win32.h"

namespace onebit::os {
namespace {

bool has_system_file(const std::string& name) {
  return may(Use::kSee, narrow(text_from(GetSystemDirectoryW)) + "\\" + name);
}

}  // namespace

bool has_nvidia_driver() { return has_system_file("nvcuda.dll"); }
bool has_amd_driver() {
  return has_system_file("amdhip64.dll") || has_system_file("amdhip64_6.dll");
}

// The working folder and the PATH are not searched.
void* open_library(const std::string& name, std::string& problem) {
  HMODULE library = LoadLibraryExW(widen(name).c_str(), nullptr, LOAD_LIBRARY_SEARCH_DEFAULT_DIRS);
  if (const DWORD error = GetLastError(); library == nullptr && error != ERROR_MOD_NOT_FOUND)
    problem = name + " failed to load, with error " + std::to_string(error);
  return library;
}

void* find_symbol(void* library, const char* name) {
  return reinterpret_cast<void*>(GetProcAddress(static_cast<HMODULE>(library), name));
}

const char* vulkan_loader_name() { return "vulkan-1.dll"; }

}  // namespace onebit::os
