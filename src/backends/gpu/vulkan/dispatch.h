#pragma once

// One dispatch of a compute shader, as the planner makes it and a command buffer records it.

#include <array>
#include <compare>
#include <string_view>
#include <vector>

#include "backends/gpu/vulkan/shaders/args.h"

namespace onebit::gpu::vulkan {

// Every device has 128 bytes of push constants, of which the arena's address takes eight.
constexpr size_t kMaxArgBytes = 120;

// A shader with its specialisation constants, which makes one pipeline.
struct Variant {
  std::string_view shader;  // the name of its file in shaders/, without ".comp"
  int threads = 0;
  std::vector<int> constants;  // the shader's own, from constant_id 3 on

  auto operator<=>(const Variant&) const = default;
};

struct Dispatch {
  Variant variant;
  std::array<int, 3> grid{1, 1, 1};
  std::array<uint8_t, kMaxArgBytes> args{};
  bool overlaps = false;  // it needs nothing from the dispatch before it, so no barrier parts them
};

}  // namespace onebit::gpu::vulkan
