// Compiles the Vulkan pipelines of every tensor type and kind of layer for the first device, and
// runs nothing. So it works with RADV's stand-in for an absent card, which prints each pipeline's
// statistics. Each variant's name goes to standard error before it is compiled.
//
//   compile_shaders [WORD]    compiles only the variants whose name has the word

#include <fmt/ranges.h>

#include <iostream>
#include <set>

#include "backends/gpu/vulkan/dispatches.h"
#include "backends/gpu/vulkan/pipelines.h"
#include "base/error.h"
#include "gpu/random_program.h"

namespace {

using namespace onebit;
using namespace onebit::gpu;

void add_variants(const Program& program, const vulkan::Traits& traits,
                  std::set<vulkan::Variant>& all) {
  const auto plan =
      vulkan::plan_memory(program, {512, 16, 16, 8192, 256, {}, 256, 16}, traits, true);
  const vulkan::Addresses addresses{
      .weights = std::vector<uint64_t>(plan.weights.buffer_bytes.size()),
      .caches = std::vector<uint64_t>(plan.caches.buffer_bytes.size()),
      .tensor_scales = std::vector<float>(program.weights.size())};
  for (const int rows : {1, 16, 512}) {
    const bool decoding = rows <= 16;
    const Bucket bucket{
        rows, 1, decoding ? rows : 0, decoding ? 0 : 4, decoding, decoding ? rows : 1, true};
    for (const vulkan::Dispatch& each : vulkan::plan_dispatches(plan, addresses, bucket, 8192))
      all.insert(each.variant);
  }
}

}  // namespace

int main(int argc, char** argv) try {
  const auto devices = vulkan::physical_devices();
  if (devices.empty()) throw Error(ErrorCode::kDevice, "there is no Vulkan device");
  const vulkan::Device device(devices[0]);
  std::cout << devices[0].description() << '\n';
  std::set<vulkan::Variant> variants;
  for (const TypeInfo& info : all_types()) {
    const Tensor matrix{"no weights", {4096, 12288}, {info.type, 12288, 4096}};
    Builder graph;
    const ValueId out = graph.linear(graph.embed(matrix), matrix);
    add_variants(graph.finish(graph.select_rows(out)), device.traits(), variants);
  }
  using enum Mixer;
  for (const Shape& shape :
       {Shape{.heads = 8, .head_size = 128, .layers = 1},
        {.head_size = 256, .rotation = 256, .mixers = {kDelta, kGatedAttention}},
        {.heads = 16, .experts = 3, .mixers = {kLatent, kScan}}}) {
    add_variants(RandomProgram(shape).program(), device.traits(), variants);
  }
  vulkan::Pipelines pipelines(device);
  for (const vulkan::Variant& variant : variants) {
    const std::string name =
        fmt::format("{}/{}", variant.shader, fmt::join(variant.constants, "/"));
    if (argc > 1 && name.find(argv[1]) == std::string::npos) continue;
    std::cerr << "variant " << name << '\n';
    pipelines.find(std::vector{vulkan::Dispatch{variant}});
  }
  return 0;
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
