#pragma once

// Facts about the CPU, the user's environment and the local time.

#include <ctime>
#include <string>

namespace onebit::os {

// The number of physical cores that this process may use, or its CPU quota in cores if that is
// less. On Linux and macOS, cores far slower than the fastest do not count. At least 1.
int usable_cores();

// Whether this is an Arm processor with the instructions SDOT and UDOT.
bool has_arm_dot_product();

// Asks the kernel for permission to use Intel's AMX tile registers, and returns whether it was
// granted. Always false outside Linux.
bool request_amx();

// Returns an environment variable, or "" if it is not set.
std::string variable(const std::string& name);

// Returns the user's home folder, or "". It follows Python's rules, so that we and huggingface_hub
// find the same cache.
std::string home_folder();

// Formats a time by one conversion of glibc's strftime, such as "%e" or "%-d", in the local zone.
std::string format_local_time(std::time_t time, const std::string& conversion);

}  // namespace onebit::os
