#include "gpu/runtime.h"

#include <cuda_runtime_api.h>

#include <algorithm>

#include "base/fail.h"
#include "base/log.h"
#include "base/memory.h"

namespace onebit::gpu {
namespace {

constexpr int kOldestArchitecture = 75;
constexpr int kOldestSharedBytes = 64 << 10;

void check(cudaError_t status, std::string_view doing) {
  if (status == cudaSuccess) return;
  cudaGetLastError();
  fail(status == cudaErrorMemoryAllocation ? ErrorCode::kOutOfMemory : ErrorCode::kDevice,
       "the GPU failed to {}: {} ({})", doing, cudaGetErrorString(status), cudaGetErrorName(status));
}

std::string why_no_device(cudaError_t status) {
  int driver = 0;
  if (cudaDriverGetVersion(&driver) != cudaSuccess || driver == 0) return "no NVIDIA driver is installed";
  if (status == cudaErrorInsufficientDriver) {
    return fmt::format("the NVIDIA driver is too old: it supports CUDA {}.{}, and this build needs {}", driver / 1000,
                       driver % 1000 / 10, CUDART_VERSION / 1000);
  }
  if (status == cudaSuccess || status == cudaErrorNoDevice) return "the NVIDIA driver finds no device";
  return fmt::format("the NVIDIA driver failed to start: {}", cudaGetErrorString(status));
}

cudaDeviceProp properties_of(int index) {
  cudaDeviceProp properties{};
  check(cudaGetDeviceProperties(&properties, index), "give its properties");
  return properties;
}

bool has_code_for_card(const KernelTable& kernels) {
  cudaFuncAttributes attributes{};
  const cudaError_t status = cudaFuncGetAttributes(&attributes, kernels[Kernel::kRead]);
  if (status == cudaErrorNoKernelImageForDevice || status == cudaErrorInvalidDeviceFunction) {
    cudaGetLastError();
    return false;
  }
  check(status, "load the kernels");
  return true;
}

// Lets each kernel have all of the shared memory. Returns the architecture that the kernels were written for.
int prepare(const KernelTable& kernels, int shared_bytes) {
  cudaFuncAttributes attributes{};
  for (const void* kernel : kernels.entries) {
    check(cudaFuncGetAttributes(&attributes, kernel), "load the kernels");
    const int dynamic = shared_bytes - static_cast<int>(attributes.sharedSizeBytes);
    check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, dynamic), "set up the kernels");
    // Kernels that divide the on-chip memory differently cannot overlap.
    check(cudaFuncSetAttribute(kernel, cudaFuncAttributePreferredSharedMemoryCarveout, 100), "set up the kernels");
  }
  return attributes.ptxVersion;
}

cudaStream_t raw(const Handle& stream) { return static_cast<cudaStream_t>(stream.get()); }

Handle new_stream() {
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "create a stream");
  return {stream, [](void* p) { cudaStreamDestroy(static_cast<cudaStream_t>(p)); }};
}

}  // namespace

Survey survey() {
  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  if (status != cudaSuccess || count == 0) return {.why_none = why_no_device(status)};
  Survey found;
  for (int i = 0; i < count; ++i) found.names.emplace_back(properties_of(i).name);
  return found;
}

Device::Device(const Options& options) : index_(options.index) {
  const Survey found = survey();
  if (found.names.empty()) fail(ErrorCode::kDevice, "there is no usable GPU: {}", found.why_none);
  if (index_ < 0 || index_ >= std::ssize(found.names)) {
    fail(ErrorCode::kDevice, "there is no GPU {}: the last is {}", index_, found.names.size() - 1);
  }
  const cudaDeviceProp properties = properties_of(index_);
  const std::string& name = found.names[index_];
  const int architecture = properties.major * 10 + properties.minor;
  if (architecture < kOldestArchitecture) {
    fail(ErrorCode::kDevice, "{} is too old: it is sm_{}, and the kernels need sm_{}", name, architecture,
         kOldestArchitecture);
  }
  select();
  card_ = {properties.multiProcessorCount, static_cast<int>(properties.sharedMemPerBlockOptin),
           static_cast<int>(properties.sharedMemPerMultiprocessor)};
  kernels_ = native::kernel_table();
  const bool use_portable = options.portable || !has_code_for_card(kernels_);
  if (use_portable) kernels_ = portable::kernel_table();
  if (use_portable && !options.portable) {
    log_warning(
        fmt::format("this build has no kernels tuned for {}, so slower ones run: build with "
                    "-DCMAKE_CUDA_ARCHITECTURES={}{}",
                    name, architecture, architecture == 90 ? "a" : ""));
  }
  card_.overlaps = prepare(kernels_, card_.block_shared_bytes) >= 90;
  if (options.portable) card_.block_shared_bytes = card_.shared_bytes = kOldestSharedBytes;
  description_ = fmt::format("{}, sm_{}{}", name, architecture, use_portable ? ", portable kernels" : "");
}

void Device::select() const { check(cudaSetDevice(index_), "start"); }

size_t Device::free_bytes() const {
  select();
  size_t free = 0;
  size_t total = 0;
  check(cudaMemGetInfo(&free, &total), "report its memory");
  return free;
}

Memory Device::allocate(size_t bytes, std::string_view purpose) const {
  select();
  void* data = nullptr;
  const cudaError_t status = cudaMalloc(&data, std::max<size_t>(bytes, 1));
  if (status == cudaErrorMemoryAllocation) {
    cudaGetLastError();
    fail(ErrorCode::kOutOfMemory, "the GPU has no room for {}: {} needed, {} free", purpose, format_bytes(bytes),
         format_bytes(free_bytes()));
  }
  check(status, "allocate memory");
  return {{data, [](void* p) { cudaFree(p); }}};
}

Memory Device::allocate_on_host(size_t bytes, std::string_view purpose) const {
  select();
  void* data = nullptr;
  check(cudaHostAlloc(&data, std::max<size_t>(bytes, 1), cudaHostAllocMapped),
        fmt::format("lock {} of the host's memory for {}", format_bytes(bytes), purpose));
  return {{data, [](void* p) { cudaFreeHost(p); }}};
}

Stream::Stream(const Device& device) : device_(device), stream_((device.select(), new_stream())) {}

void Stream::zero(void* to, size_t bytes) { check(cudaMemsetAsync(to, 0, bytes, raw(stream_)), "clear memory"); }

void Stream::upload(void* to, const void* from, size_t bytes) {
  check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyHostToDevice, raw(stream_)), "receive data");
}

void Stream::download_rows(float* to, const Floats& from, int rows, int width) {
  const size_t bytes = width * sizeof(float);
  check(cudaMemcpy2DAsync(to, bytes, from.data, from.stride * sizeof(float), bytes, rows, cudaMemcpyDeviceToHost,
                          raw(stream_)),
        "send results");
}

void Stream::launch(const Launch& launch, bool overlap) {
  const Geometry& geometry = launch.geometry;
  cudaLaunchAttribute attribute{};
  attribute.id = cudaLaunchAttributeProgrammaticStreamSerialization;
  attribute.val.programmaticStreamSerializationAllowed = 1;
  const cudaLaunchConfig_t config{dim3(geometry.grid[0], geometry.grid[1], geometry.grid[2]),
                                  dim3(geometry.threads),
                                  static_cast<size_t>(geometry.shared_bytes),
                                  raw(stream_),
                                  &attribute,
                                  overlap ? 1U : 0U};
  void* args = const_cast<uint8_t*>(launch.args.data());
  check(cudaLaunchKernelExC(&config, device_.kernels()[geometry.kernel], &args), "launch a kernel");
}

void Stream::run(std::span<const Launch> launches) {
  for (const Launch& each : launches) launch(each, device_.card().overlaps && &each != launches.data());
}

Handle Stream::record(std::span<const Launch> launches) {
  check(cudaStreamBeginCapture(raw(stream_), cudaStreamCaptureModeThreadLocal), "record a step");
  cudaGraph_t graph = nullptr;
  try {
    run(launches);
  } catch (const Error&) {
    if (cudaStreamEndCapture(raw(stream_), &graph) == cudaSuccess) cudaGraphDestroy(graph);
    throw;
  }
  check(cudaStreamEndCapture(raw(stream_), &graph), "record a step");
  cudaGraphExec_t runnable = nullptr;
  const cudaError_t status = cudaGraphInstantiateWithFlags(&runnable, graph, 0);
  cudaGraphDestroy(graph);
  check(status, "prepare a recorded step");
  return {runnable, [](void* p) { cudaGraphExecDestroy(static_cast<cudaGraphExec_t>(p)); }};
}

void Stream::replay(const Handle& graph) {
  check(cudaGraphLaunch(static_cast<cudaGraphExec_t>(graph.get()), raw(stream_)), "start a step");
}

void Stream::wait() { check(cudaStreamSynchronize(raw(stream_)), "finish its work"); }

}  // namespace onebit::gpu
