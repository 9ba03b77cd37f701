#pragma once

// This process's cgroup limits on memory and CPU. `root` is a prefix for /proc and /sys, which is
// empty except in tests.

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace onebit::os {

// Returns the number after the word `key` in a text file, or its first number if `key` is empty.
std::optional<uint64_t> read_number(const std::string& path, std::string_view key = {});

// Each returns the tightest limit among this process's cgroups (v1 or v2) and their ancestors, or
// UINT64_MAX if there is none.
uint64_t control_group_headroom(const std::string& root);  // bytes that may still be allocated
uint64_t control_group_cores(const std::string& root);     // the CPU quota in cores, rounded up

}  // namespace onebit::os
