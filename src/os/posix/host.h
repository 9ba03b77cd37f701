#pragma once

// What the other files of this folder need from each POSIX system's own host.cpp.

#include <spawn.h>

#include <cstddef>
#include <cstdint>

namespace onebit::os {

void prefer_huge_pages(void* data, size_t bytes);

// Keeps all but the standard streams from a new program. Gives the flags that it needs among its
// attributes.
int withhold_other_files(posix_spawn_file_actions_t& actions);

void close_files_except(int kept);

// Bounds the memory that a running program may allocate, where the system can.
void limit_memory(pid_t program, uint64_t bytes);

char** environment();

}  // namespace onebit::os
