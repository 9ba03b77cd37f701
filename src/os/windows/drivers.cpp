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

}  // namespace onebit::os
