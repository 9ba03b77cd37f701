#pragma once

// Checks the C API's arguments and converts its structs to the runtime's. Each function throws
// kBadInput or kUnsupported for an argument that is wrong.

#include <algorithm>
#include <cstddef>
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

// The size of a struct in the first release that had it.
template <class Struct>
inline constexpr size_t kFirstSize = sizeof(Struct);
template <>
inline constexpr size_t kFirstSize<onebit_load_options> = offsetof(onebit_load_options, adapters);
template <>
inline constexpr size_t kFirstSize<onebit_options> = offsetof(onebit_options, parameters);

// Checks the `size` field of a caller's struct: it must be `first`, or at least this release's
// `own`.
void check_size(size_t given, size_t first, size_t own, const char* name);

template <class Struct>
void check_size(size_t given, const char* name) {
  check_size(given, kFirstSize<Struct>, sizeof(Struct), name);
}

// Copies `from` into a caller's struct of `size` bytes. Fields of a later release become zero.
template <class Struct>
void write_struct(Struct* to, size_t size, Struct from) {
  from.size = size;
  std::memset(to, 0, size);
  std::memcpy(to, &from, std::min(size, sizeof from));
}

onebit_options default_options();
onebit_options read_options(const onebit_options* given);
LoadOptions load_options(const char* path, const onebit_load_options* given);

Request make_request(const onebit_options& options, const SamplingOptions& defaults);
OutputFormat output_format(const onebit_options& options);
Conversation make_conversation(std::span<const onebit_message> messages,
                               const onebit_options& options);

}  // namespace onebit::capi
