#pragma once

// The process's environment variables as a whole. os::variable() in system.h reads a single one.

#include <map>
#include <string>

namespace onebit::os {

// Includes the variables that are set to an empty value.
std::map<std::string, std::string> environment();

// Not thread-safe: call it before starting any thread.
void set_variable(const std::string& name, const std::string& value);

}  // namespace onebit::os
