#pragma once

// The machine and the user.

#include <ctime>
#include <string>

namespace onebit::os {

// The physical cores that this process may use, or its quota of processor time in cores if that is
// less. At least 1.
int usable_cores();

// Whether this is an Arm processor with the instructions SDOT and UDOT.
bool has_arm_dot_product();

// Asks that this process may use the tiles of AMX, which its processor has, and says whether it
// may. Only Linux is asked.
bool request_amx();

// An environment variable. Empty if it is not set.
std::string variable(const std::string& name);

// As Python finds it, so that huggingface_hub's cache is shared. Empty if there is none.
std::string home_folder();

// One conversion of the GNU C library's strftime, such as "%e" or "%-d", in the local time zone.
std::string format_local_time(std::time_t time, const std::string& conversion);

}  // namespace onebit::os
