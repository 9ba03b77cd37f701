#include "engine/core/fastest_device.h"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <random>

#include "base/fail.h"
#include "base/file.h"
#include "base/log.h"
#include "graph/builder.h"
#include "quant/scales.h"

namespace onebit {
namespace {

// The matrices take 108 MiB, which is more than most caches hold.
constexpr int kColumns = 4096;
constexpr int kRows = 12288;
constexpr int kLayers = 8;
constexpr int kPrefillTokens = 64;
constexpr int kPromptTokensPerOutput = 4;

// Feed-forward layers with random Q1_0 weights. Each tensor is a view of the same bytes, of which
// every device makes its own repacked copy.
class Workload {
 public:
  Workload() : bytes_(tensor_bytes(Type::kQ1_0, kRows, kColumns)), ones_(kColumns, 1.0F) {
    std::minstd_rand random(1);
    for (uint8_t& byte : bytes_) byte = static_cast<uint8_t>(random());
    for (size_t at = 0; at < bytes_.size(); at += type_info(Type::kQ1_0).block_bytes)
      set_block_scale(Type::kQ1_0, 0.01F, &bytes_[at]);
    tensors_.reserve(2 * kLayers + 2);
    const auto matrix = [&](int rows, int columns) -> const Tensor& {
      return tensors_.emplace_back(
          Tensor{"matrix", {columns, rows}, {Type::kQ1_0, rows, columns, bytes_.data()}});
    };
    Builder graph;
    ValueId x = graph.embed(matrix(1, kColumns));
    for (int layer = 0; layer < kLayers; ++layer) {
      const ValueId inner =
          graph.linear(graph.norm(x, graph.constant(ones_), 1e-5F), matrix(kRows, kColumns));
      x = graph.add(x, graph.linear(inner, matrix(kColumns, kRows)));
    }
    program_ = graph.finish(graph.select_rows(x));
  }

  // The seconds for one output token and its share of the prompt.
  double seconds_on(Backend& device) const {
    const auto executor = device.load(program_, {.rows = kPrefillTokens,
                                                 .outputs = 1,
                                                 .sequences = 1,
                                                 .context = kPrefillTokens,
                                                 .pages = 2});
    const auto best_time = [&](int rows, int runs) {
      const int32_t pages[] = {0, 1};
      const Batch batch{std::vector<int32_t>(rows), {{0, rows, 0, pages}}, {rows - 1}, false};
      std::chrono::duration<double> best(INFINITY);
      for (int run = 0; run < runs; ++run) {  // the first may compile shaders, or raise the clocks
        const auto start = std::chrono::steady_clock::now();
        executor->run(batch);
        best =
            std::min<std::chrono::duration<double>>(best, std::chrono::steady_clock::now() - start);
      }
      return best.count();
    };
    const double prefill = best_time(kPrefillTokens, 2);
    return best_time(1, 10) + prefill * kPromptTokensPerOutput / kPrefillTokens;
  }

 private:
  std::vector<uint8_t> bytes_;
  std::vector<float> ones_;
  std::vector<Tensor> tensors_;
  Program program_;
};

}  // namespace

// A choice is a file that holds the chosen device's description. Its name is a hash of all the
// descriptions, which include drivers' versions and thread counts.
std::unique_ptr<Backend> fastest_device(std::vector<std::unique_ptr<Backend>> devices,
                                        const std::filesystem::path& cache) {
  if (devices.size() == 1) return std::move(devices[0]);
  std::string all;
  for (const auto& device : devices) all += device->info().description + "\n";
  const std::filesystem::path record =
      cache / "fastest-v1" / fmt::format("{:x}", std::hash<std::string>()(all));
  if (std::error_code ignored; !cache.empty() && std::filesystem::exists(record, ignored)) {
    const std::string chosen = read_file(record.string());
    for (auto& device : devices) {
      if (device->info().description == chosen) return std::move(device);
    }
  }

  log_info("timing this machine's devices once, to choose the fastest; --device skips this");
  const Workload workload;
  std::vector<double> seconds(devices.size(), INFINITY);
  for (size_t i = 0; i < devices.size(); ++i) {
    try {
      seconds[i] = workload.seconds_on(*devices[i]);
    } catch (const Error& error) {
      log_warning(
          fmt::format("{} is passed over: {}", devices[i]->info().description, error.what()));
    }
  }
  std::unique_ptr<Backend>& fastest = devices[std::ranges::min_element(seconds) - seconds.begin()];
  // A device that failed, perhaps because its memory was full, is tried again next time.
  if (cache.empty() || std::isinf(std::ranges::max(seconds))) return std::move(fastest);
  try {
    create_private_folder(record.parent_path().string());
    AtomicFile file(record.string());
    file.write(fastest->info().description);
    file.commit();
  } catch (const Error& error) {
    log_warning(fmt::format("the choice of device cannot be remembered: {}", error.what()));
  }
  return std::move(fastest);
}

}  // namespace onebit
