// Stands in for libamdhip64. It keeps memory, modules, streams and graphs, and refuses what the
// real one would. Kernels do nothing unless an emulator is linked in.
//
//   STAND_IN_GPUS     architectures, separated by commas; gfx1151 is integrated
//   STAND_IN_MIB      each GPU's memory
//   STAND_IN_VERSION  what hipRuntimeGetVersion gives
//   STAND_IN_FAULT    if set, waiting for a kernel fails

#include <elf.h>

#include <cstdlib>
#include <cstring>
#include <map>
#include <sstream>
#include <string>
#include <vector>

struct KernelCall {
  const char* code_object;
  const char* descriptor;
  const char* name;
  unsigned grid[3];
  unsigned threads;
  unsigned shared_bytes;
  std::vector<char> args;
};

[[gnu::weak]] size_t argument_bytes(const KernelCall& call);
[[gnu::weak]] void emulate(const KernelCall& call);

namespace {

enum Status {
  kOk = 0,
  kInvalid = 1,
  kNoMemory = 2,
  kNoDevice = 100,
  kNoCode = 209,
  kNotFound = 500,
  kFault = 719
};

constexpr unsigned kSharedBytes = 64 << 10;

using Calls = std::vector<KernelCall>;

struct Stream {
  Calls* recording = nullptr;
  bool has_run = false;
};

std::string setting(const char* name, const char* otherwise) {
  const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe)
  return value != nullptr ? value : otherwise;
}

std::vector<std::string> gpus() {
  std::vector<std::string> names;
  std::istringstream list(setting("STAND_IN_GPUS", "gfx1151"));
  for (std::string name; std::getline(list, name, ',');) names.push_back(name);
  return names;
}

thread_local int selected = 0;
std::map<const char*, size_t> allocations;  // on the device

size_t free_bytes() {
  size_t bytes = std::stoull(setting("STAND_IN_MIB", "4096")) << 20;
  for (const auto& [start, size] : allocations) bytes -= size;
  return bytes;
}

bool on_device(const void* pointer, size_t bytes) {
  const char* start = static_cast<const char*>(pointer);
  auto found = allocations.upper_bound(start);
  if (found == allocations.begin()) return false;
  --found;
  return start + bytes <= found->first + found->second;
}

template <class T>
T read(const char* at) {
  T value;
  std::memcpy(&value, at, sizeof value);
  return value;
}

void* poisoned(size_t bytes) {
  return std::memset(std::aligned_alloc(4096, (bytes + 4095) / 4096 * 4096), 0xFF, bytes);
}

void run(const KernelCall& call, Stream* stream) {
  stream->has_run = true;
  if (emulate != nullptr) emulate(call);
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {

const char* hipGetErrorName(Status status) {
  return status == kFault ? "hipErrorLaunchFailure" : "hipErrorUnknown";
}
Status hipGetLastError() { return kOk; }
Status hipRuntimeGetVersion(int* version) {
  return *version = std::stoi(setting("STAND_IN_VERSION", "60443482")), kOk;
}
Status hipGetDeviceCount(int* count) {
  return (*count = static_cast<int>(gpus().size())) > 0 ? kOk : kNoDevice;
}
Status hipSetDevice(int index) { return selected = index, kOk; }
Status hipMemGetInfo(size_t* free, size_t* total) { return *free = *total = free_bytes(), kOk; }

Status hipDeviceGetName(char* name, int size, int index) {
  ("Stand-in " + std::to_string(index)).copy(name, size);
  return kOk;
}

Status hipGetDevicePropertiesR0600(char* properties, int index) {
  std::memset(properties, 0, 1472);
  (gpus().at(index) + ":xnack-").copy(properties + 1160, 255);
  return kOk;
}

Status hipDeviceGetAttribute(int* value, int attribute, int index) {
  const std::string gpu = gpus().at(index);
  const std::map<int, int> values{
      {16, gpu == "gfx1151"}, {63, 20}, {74, kSharedBytes}, {87, gpu == "gfx942" ? 64 : 32}};
  return values.contains(attribute) ? (*value = values.at(attribute), kOk) : kInvalid;
}

Status hipMalloc(char** data, size_t bytes) {
  if (bytes > free_bytes()) return kNoMemory;
  allocations[*data = static_cast<char*>(poisoned(bytes))] = bytes;
  return kOk;
}

Status hipFree(char* data) {
  return allocations.erase(data) == 1 ? (std::free(data), kOk) : kInvalid;
}
Status hipHostMalloc(void** data, size_t bytes, unsigned /*flags*/) {
  return *data = poisoned(bytes), kOk;
}
Status hipHostFree(void* data) { return std::free(data), kOk; }

// A bundle is its magic, a count, and for each code object an offset, a size, and a name after its
// length.
Status hipModuleLoadData(const char** module, const char* bundle) {
  if (!std::string_view(bundle, 24).starts_with("__CLANG_OFFLOAD_BUNDLE__")) return kInvalid;
  const char* entry = bundle + 32;
  for (auto left = read<uint64_t>(bundle + 24); left > 0; --left) {
    const std::string_view target(entry + 24, read<uint64_t>(entry + 16));
    if (target.ends_with("--" + gpus().at(selected)))
      return *module = bundle + read<uint64_t>(entry), kOk;
    entry += 24 + target.size();
  }
  return kNoCode;
}

Status hipModuleUnload(const char* /*module*/) { return kOk; }

Status hipModuleGetFunction(KernelCall** function, const char* module, const char* name) {
  static std::map<const char*, KernelCall> functions;
  const auto header = read<Elf64_Ehdr>(module);
  const auto section = [&](size_t i) {
    return read<Elf64_Shdr>(module + header.e_shoff + i * sizeof(Elf64_Shdr));
  };
  for (size_t i = 0; i < header.e_shnum; ++i) {
    const Elf64_Shdr table = section(i);
    for (size_t at = 0; table.sh_type == SHT_DYNSYM && at < table.sh_size;
         at += sizeof(Elf64_Sym)) {
      const auto symbol = read<Elf64_Sym>(module + table.sh_offset + at);
      if (std::string(name) + ".kd" != module + section(table.sh_link).sh_offset + symbol.st_name)
        continue;
      const Elf64_Shdr home = section(symbol.st_shndx);
      const char* descriptor = module + home.sh_offset + (symbol.st_value - home.sh_addr);
      return *function = &(functions[descriptor] = {module, descriptor, name}), kOk;
    }
  }
  return kNotFound;
}

// A kernel's descriptor begins with the size of its static shared memory.
Status hipModuleLaunchKernel(const KernelCall* function, unsigned x, unsigned y, unsigned z,
                             unsigned threads, unsigned threads_y, unsigned threads_z,
                             unsigned shared_bytes, Stream* stream, char** args, void** /*extra*/) {
  if (x == 0 || y == 0 || z == 0 || threads == 0 || threads > 1024 || threads_y * threads_z != 1)
    return kInvalid;
  if (read<uint32_t>(function->descriptor) + shared_bytes > kSharedBytes) return kInvalid;
  KernelCall call{function->code_object, function->descriptor, function->name, {x, y, z}, threads,
                  shared_bytes};
  if (emulate != nullptr) call.args.assign(args[0], args[0] + argument_bytes(call));
  stream->recording != nullptr ? stream->recording->push_back(call) : run(call, stream);
  return kOk;
}

Status hipStreamCreateWithFlags(Stream** stream, unsigned /*flags*/) {
  return *stream = new Stream, kOk;
}
Status hipStreamDestroy(Stream* stream) { return delete stream, kOk; }

Status hipStreamSynchronize(Stream* stream) {
  if (stream->recording != nullptr) return kInvalid;
  return stream->has_run && !setting("STAND_IN_FAULT", "").empty() ? kFault : kOk;
}

Status hipMemsetAsync(void* to, int value, size_t bytes, Stream* /*stream*/) {
  return on_device(to, bytes) ? (std::memset(to, value, bytes), kOk) : kInvalid;
}

Status hipMemcpyAsync(void* to, const void* from, size_t bytes, int direction, Stream* /*stream*/) {
  if (bytes == 0) return kOk;
  if (direction != (on_device(to, bytes) ? 1 : 0) + (on_device(from, bytes) ? 2 : 0))
    return kInvalid;
  return std::memmove(to, from, bytes), kOk;
}

Status hipMemcpy2DAsync(char* to, size_t to_stride, const char* from, size_t from_stride,
                        size_t bytes, size_t rows, int direction, Stream* stream) {
  for (size_t i = 0; i < rows; ++i) {
    if (hipMemcpyAsync(to + i * to_stride, from + i * from_stride, bytes, direction, stream) != kOk)
      return kInvalid;
  }
  return kOk;
}

Status hipStreamBeginCapture(Stream* stream, int /*mode*/) {
  return stream->recording = new Calls, kOk;
}
Status hipStreamEndCapture(Stream* stream, Calls** graph) {
  return *graph = stream->recording, stream->recording = nullptr, kOk;
}
Status hipGraphDestroy(Calls* graph) { return delete graph, kOk; }
Status hipGraphInstantiateWithFlags(Calls** instance, const Calls* graph, uint64_t /*flags*/) {
  return *instance = new Calls(*graph), kOk;
}
Status hipGraphExecDestroy(Calls* instance) { return delete instance, kOk; }

Status hipGraphLaunch(const Calls* instance, Stream* stream) {
  for (const KernelCall& call : *instance) run(call, stream);
  return kOk;
}
}
// NOLINTEND(readability-identifier-naming)
