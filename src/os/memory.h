#pragma once

#include <cstddef>

namespace onebit::os {

// Zeroed and page-aligned, and resident only as it is touched. Null for a failure.
void* allocate_pages(size_t bytes);
void free_pages(void* data, size_t bytes);

// What this process can still take without swapping, within the limits that it runs under.
size_t available_memory();

// Gives the system back the freed memory that the allocator is keeping.
void trim_heap();

// Call it before any thread starts. glibc never trims the top of a thread's own heap, so
// trim_heap() could not give that back.
void use_one_heap();

}  // namespace onebit::os
