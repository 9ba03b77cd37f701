#pragma once

// Helpers for this folder that linux/host.cpp, macos/host.cpp and browser.cpp each implement.

#include <spawn.h>

#include <cstddef>
#include <cstdint>

namespace onebit::os {

void prefer_huge_pages(void* data, size_t bytes);

// Keeps a spawned program from inheriting any file but the standard streams. Returns flags to add
// to its spawn attributes.
int withhold_other_files(posix_spawn_file_actions_t& actions);

void close_files_except(int kept);

// Limits the memory that a running process may allocate, on systems that support that.
void limit_memory(pid_t program, uint64_t bytes);
// The same for this process, beyond what it has allocated so far.
void limit_own_growth(uint64_t bytes);

// Returns the C library's `environ`.
char** raw_environment();

}  // namespace onebit::os
