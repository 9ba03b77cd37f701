#pragma once

// What the kernel's files say of this process's limits. Each takes the root of /proc and /sys,
// which is empty but in tests.

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace onebit::os {

// The number after the word `key` in such a file, or the file's first number if `key` is empty.
std::optional<uint64_t> read_number(const std::string& path, std::string_view key = {});

// The least among this process's control groups, of either version, and the groups above them.
// UINT64_MAX: no limit.
uint64_t control_group_headroom(const std::string& root);  // bytes
uint64_t control_group_cores(const std::string& root);  // the quota of processor time, rounded up

}  // namespace onebit::os
