#pragma once

// Runs a reader in a child process with limits on time and memory. On some files the parsing
// libraries take quadratic time or memory (HTML reopens every unclosed <font> in each later
// paragraph), and on others they fail an assertion. Such a file then fails alone.

#include <cstddef>
#include <functional>

#include "rag/document.h"

namespace onebit::rag {

// Returns what `parse` returns, or throws what it throws. The limits grow with `bytes`, the size of
// its input. Where processes cannot fork, as on Windows, it runs in this one.
Document parse_in_child(const std::function<Document()>& parse, size_t bytes);

// malloc() for a C library that cannot handle a failure: it ends the child process instead.
void* allocate_or_exit(size_t bytes);

}  // namespace onebit::rag
