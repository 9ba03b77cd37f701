#pragma once

// From the C API's structs to the engine's. Each throws for what is wrong with them.

#include <cstring>

#include "base/fail.h"
#include "capi/session.h"
#include "onebit.h"

namespace onebit::capi {

template <class T>
T& required(T* pointer, const char* name) {
  if (pointer == nullptr) fail(ErrorCode::kBadInput, "`{}` is NULL", name);
  return *pointer;
}

// A pointer to nothing may be NULL.
template <class T>
std::span<T> array(T* items, size_t count, const char* name) {
  return count == 0 ? std::span<T>() : std::span<T>(&required(items, name), count);
}

// No struct has grown yet. Once one does, its earlier sizes must pass too, with defaults for the
// fields they lack.
void check_size(size_t given, size_t own, const char* name);

// Fields that only a later release knows become zero.
template <class Struct>
void write_struct(Struct* to, size_t size, Struct from) {
  from.size = size;
  std::memset(to, 0, size);
  std::memcpy(to, &from, sizeof from);
}

onebit_options default_options();
onebit_options read_options(const onebit_options* given);
SessionOptions session_options(const onebit_load_options* given);

Request make_request(const onebit_options& options, const SamplingOptions& defaults);
OutputFormat output_format(const onebit_options& options);
Conversation make_conversation(std::span<const onebit_message> messages,
                               const onebit_options& options);

}  // namespace onebit::capi
