#pragma once

// Checks the C API's arguments and converts its structs to the runtime's. Each function throws
// kBadInput or kUnsupported for an argument that is wrong.

#include <cstring>

#include "base/fail.h"
#include "capi/model.h"
#include "onebit.h"

namespace onebit::capi {

template <class T>
T& required(T* pointer, const char* name) {
  if (pointer == nullptr) fail(ErrorCode::kBadInput, "`{}` is NULL", name);
  return *pointer;
}

// A C array as a span. `items` may be NULL only if `count` is 0.
template <class T>
std::span<T> array(T* items, size_t count, const char* name) {
  return count == 0 ? std::span<T>() : std::span<T>(&required(items, name), count);
}

// Checks the `size` field of a caller's struct against this release's `own` size. No struct has
// grown yet. Once one does, its earlier sizes must pass too, with defaults for the fields they
// lack.
void check_size(size_t given, size_t own, const char* name);

// Copies `from` into a caller's struct of `size` bytes. Fields of a later release become zero.
template <class Struct>
void write_struct(Struct* to, size_t size, Struct from) {
  from.size = size;
  std::memset(to, 0, size);
  std::memcpy(to, &from, sizeof from);
}

onebit_options default_options();
onebit_options read_options(const onebit_options* given);
LoadOptions load_options(const char* path, const onebit_load_options* given);

Request make_request(const onebit_options& options, const SamplingOptions& defaults);
OutputFormat output_format(const onebit_options& options);
Conversation make_conversation(std::span<const onebit_message> messages,
                               const onebit_options& options);

}  // namespace onebit::capi
