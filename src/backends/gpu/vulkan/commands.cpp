#include "backends/gpu/vulkan/commands.h"

#include <algorithm>
#include <bit>
#include <chrono>

#include "base/fail.h"
#include "base/memory.h"

namespace onebit::gpu::vulkan {
namespace {

constexpr VkPipelineStageFlags kCompute = VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT;
constexpr VkPipelineStageFlags kAnyWork = kCompute | VK_PIPELINE_STAGE_TRANSFER_BIT;
constexpr VkAccessFlags kAnyWrite = VK_ACCESS_SHADER_WRITE_BIT | VK_ACCESS_TRANSFER_WRITE_BIT;

void add_barrier(VkCommandBuffer buffer, VkPipelineStageFlags before, VkAccessFlags written,
                 VkPipelineStageFlags after, VkAccessFlags used) {
  const VkMemoryBarrier memory{VK_STRUCTURE_TYPE_MEMORY_BARRIER, nullptr, written, used};
  vk().CmdPipelineBarrier(buffer, before, after, 0, 1, &memory, 0, nullptr, 0, nullptr);
}

}  // namespace

Commands::Commands(const Device& device)
    : device_(device),
      pool_(device.create(vk().CreateCommandPool, vk().DestroyCommandPool,
                          {.sType = VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO,
                           .queueFamilyIndex = device.physical().queue_family})),
      fence_(device.create(vk().CreateFence, vk().DestroyFence,
                           {.sType = VK_STRUCTURE_TYPE_FENCE_CREATE_INFO})) {
  begin_buffer();
  barrier();
}

Commands::~Commands() {
  VkFence fence = fence_.get();
  if (running_) vk().WaitForFences(device_.handle(), 1, &fence, VK_TRUE, UINT64_MAX);
}

void Commands::begin_buffer() {
  if (!buffers_.empty()) check(vk().EndCommandBuffer(buffers_.back()), "record its work");
  const VkCommandBufferAllocateInfo info{VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO, nullptr,
                                         pool_.get(), VK_COMMAND_BUFFER_LEVEL_PRIMARY, 1};
  check(vk().AllocateCommandBuffers(device_.handle(), &info, &buffers_.emplace_back()),
        "record its work");
  const VkCommandBufferBeginInfo begin{VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO};
  check(vk().BeginCommandBuffer(buffers_.back(), &begin), "record its work");
}

void Commands::barrier() {
  add_barrier(buffers_.back(), kAnyWork, kAnyWrite, kAnyWork,
              kAnyWrite | VK_ACCESS_SHADER_READ_BIT | VK_ACCESS_TRANSFER_READ_BIT);
}

void Commands::zero(const Buffer& buffer) {
  vk().CmdFillBuffer(buffers_.back(), buffer.handle.get(), 0, VK_WHOLE_SIZE, 0);
}

void Commands::copy(Place to, Place from, uint64_t bytes) {
  copy_rows(to, bytes, from, bytes, bytes, 1);
}

void Commands::copy_rows(Place to, uint64_t to_stride, Place from, uint64_t from_stride,
                         uint64_t bytes, int rows) {
  if (rows == 0 || bytes == 0) return;
  const bool dense = to_stride == bytes && from_stride == bytes;
  std::vector<VkBufferCopy> regions(dense ? 1 : rows);
  for (size_t i = 0; i < regions.size(); ++i)
    regions[i] = {from.offset + i * from_stride, to.offset + i * to_stride,
                  dense ? bytes * rows : bytes};
  vk().CmdCopyBuffer(buffers_.back(), from.buffer->handle.get(), to.buffer->handle.get(),
                     static_cast<uint32_t>(regions.size()), regions.data());
}

void Commands::dispatch(Pipelines& pipelines, uint64_t arena, std::span<const Dispatch> dispatches,
                        size_t most_together) {
  const std::vector<VkPipeline> found = pipelines.find(dispatches);
  const auto& limits = device_.physical().properties.limits.maxComputeWorkGroupCount;
  for (size_t i = 0; i < dispatches.size(); ++i) {
    const Dispatch& each = dispatches[i];
    for (int axis = 0; axis < 3; ++axis) {
      if (static_cast<uint32_t>(each.grid[axis]) <= limits[axis]) continue;
      fail(ErrorCode::kUnsupported,
           "the batch is too large for this GPU: the shader {} needs {} workgroups, of {} allowed",
           each.variant.shader, each.grid[axis], limits[axis]);
    }
    if (i > 0 && i % most_together == 0) begin_buffer();
    VkCommandBuffer buffer = buffers_.back();
    if (i > 0 && !each.overlaps) {
      add_barrier(buffer, kCompute, VK_ACCESS_SHADER_WRITE_BIT, kCompute,
                  VK_ACCESS_SHADER_READ_BIT | VK_ACCESS_SHADER_WRITE_BIT);
    }
    const struct {
      uint64_t arena;
      std::array<uint8_t, kMaxArgBytes> args;
    } constants{arena, each.args};
    vk().CmdBindPipeline(buffer, VK_PIPELINE_BIND_POINT_COMPUTE, found[i]);
    vk().CmdPushConstants(buffer, pipelines.layout(), VK_SHADER_STAGE_COMPUTE_BIT, 0,
                          sizeof constants, &constants);
    vk().CmdDispatch(buffer, each.grid[0], each.grid[1], each.grid[2]);
  }
}

void Commands::start() {
  if (std::exchange(recording_, false)) {
    add_barrier(buffers_.back(), kAnyWork, kAnyWrite, VK_PIPELINE_STAGE_HOST_BIT,
                VK_ACCESS_HOST_READ_BIT);
    check(vk().EndCommandBuffer(buffers_.back()), "record its work");
  }
  for (VkCommandBuffer buffer : buffers_)
    device_.submit(buffer, buffer == buffers_.back() ? fence_.get() : VK_NULL_HANDLE);
  running_ = true;
}

void Commands::wait() {
  VkFence fence = fence_.get();
  running_ = false;
  // Waking a thread adds a twentieth to a card's decode step, so it polls for about a step. An
  // integrated GPU's steps are longer, and it shares its power with the CPU.
  const auto poll_end = std::chrono::steady_clock::now() +
                        std::chrono::milliseconds(device_.physical().is_integrated() ? 0 : 20);
  VkResult result = VK_TIMEOUT;
  while (result == VK_TIMEOUT) {
    const uint64_t timeout = std::chrono::steady_clock::now() < poll_end ? 0 : UINT64_MAX;
    result = vk().WaitForFences(device_.handle(), 1, &fence, VK_TRUE, timeout);
  }
  check(result, "finish its work");
  check(vk().ResetFences(device_.handle(), 1, &fence), "finish its work");
}

Commands& Transfer::make_room(size_t bytes) {
  constexpr size_t kLeastBytes = 1 << 20;
  if (used_ + bytes > staging_.bytes) flush();
  if (bytes > staging_.bytes) {
    staging_ = Buffer();
    staging_ = device_.allocate_on_host(std::bit_ceil(std::max(bytes, kLeastBytes)), "a transfer");
  }
  if (!pending_) pending_ = std::make_unique<Commands>(device_);
  return *pending_;
}

uint8_t* Transfer::stage(Place to, size_t bytes) {
  Commands& commands = make_room(bytes);
  commands.copy(to, {&staging_, used_}, bytes);
  return staging_.mapped + std::exchange(used_, used_ + round_up<size_t>(bytes, 256));
}

void Transfer::flush() {
  used_ = 0;
  if (const std::unique_ptr<Commands> commands = std::move(pending_)) {
    commands->start();
    commands->wait();
  }
}

const uint8_t* Transfer::fetch(Place from, size_t bytes) {
  flush();
  Commands& commands = make_room(bytes);
  commands.copy({&staging_, 0}, from, bytes);
  flush();
  return staging_.mapped;
}

}  // namespace onebit::gpu::vulkan
