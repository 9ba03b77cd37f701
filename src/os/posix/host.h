#pragma once

// What the other files of this folder need from each POSIX system's own host.cpp.

#include <spawn.h>

#include <cstddef>

namespace onebit::os {

void prefer_huge_pages(void* data, size_t bytes);

// Keeps all but the standard streams from a new program. Gives the flags that it needs among its
// attributes.
int withhold_other_files(posix_spawn_file_actions_t& actions);

char** environment();

}  // namespace onebit::os
