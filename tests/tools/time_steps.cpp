// Times speculative decoding's verification steps, of ROWS tokens, against one-token decode steps.
// Every row's logits and recurrent state are kept, as verification needs.
//
//   time_steps MODEL.gguf DEVICE ROWS...

#include <algorithm>
#include <chrono>
#include <iostream>
#include <numeric>

#include "base/error.h"
#include "engine/core/device.h"
#include "engine/core/engine.h"

namespace {

using namespace onebit;

constexpr int kMaxRows = 32;
constexpr int kSteps = 64;

// Returns the median time of kSteps steps of `rows` tokens, at positions from 0 to 2 * kSteps.
double microseconds(Executor& executor, int rows, bool recurrent) {
  std::vector<int32_t> ids(kMaxRows);
  std::iota(ids.begin(), ids.end(), 0);
  const std::vector<int32_t> first(ids.begin(), ids.begin() + rows);
  std::vector<double> times;
  for (int step = 0; step < kSteps; ++step) {
    const Batch::Sequence sequence{0,
                                   rows,
                                   2 * step,
                                   ids,
                                   ids,
                                   step == 0 ? -1 : 0,
                                   std::span(ids).first(recurrent ? rows : 0)};
    const auto start = std::chrono::steady_clock::now();
    executor.run({first, {sequence}, first, false});
    times.push_back(
        std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start)
            .count());
  }
  std::ranges::sort(times);
  return times[kSteps / 2];
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc < 4) throw Error(ErrorCode::kUsage, "see the top of time_steps.cpp for its arguments");
  const Model model = make_model(open_model_file(argv[1]));
  const Program& program = model.graph.program;
  const auto backend = open_device({.device = argv[2]});
  const auto executor = backend->load(
      program, {kMaxRows, kMaxRows, 1, kMaxRows * kPageTokens, kMaxRows, {}, kMaxRows, kMaxRows});
  const double plain = microseconds(*executor, 1, !program.states.empty());
  std::cout << "1 row: " << plain << " us\n";
  for (int i = 3; i < argc; ++i) {
    const int rows = std::clamp(std::stoi(argv[i]), 1, kMaxRows);
    const double time = microseconds(*executor, rows, !program.states.empty());
    std::cout << rows << " rows: " << time << " us, " << time / plain << " plain steps\n";
  }
  return 0;
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
