#pragma once

// Memory allocation and limits, with one implementation for each operating system.

#include <cstddef>
#include <cstdint>

namespace onebit::os {

// Returns zeroed, page-aligned memory that becomes resident only when touched, or null on failure.
void* allocate_pages(size_t bytes);
void free_pages(void* data, size_t bytes);

// Asks that untouched memory from allocate_pages(), which `threads` threads will all read, be
// spread over this process's NUMA nodes. Does nothing if the threads fit in one node, if the user
// has set a policy as with numactl, or outside Linux.
void interleave_pages(void* data, size_t bytes, int threads);

// The bytes that this process can still allocate without swapping or exceeding its limits.
size_t available_memory();

// All the memory that the operating system has, used or not.
uint64_t physical_memory();

// Returns the memory that malloc has freed, but still holds, to the operating system.
void trim_heap();

// Makes all threads share one malloc arena, because trim_heap() cannot shrink glibc's per-thread
// arenas. Call it before any thread starts.
void use_one_heap();

}  // namespace onebit::os
