#pragma once

// Runs llama-bench for `bench --against`.

#include <string>
#include <vector>

namespace onebit::cli {

// Runs the command `arguments`, a llama-bench with one test, without a shell. Returns the tokens a
// second that it reports.
double run_peer_bench(const std::vector<std::string>& arguments);

}  // namespace onebit::cli
