#pragma once

#include <string>
#include <vector>

namespace onebit::cli {

// Runs a llama-bench, with no shell, for one test, and gives the tokens a second that it reports.
double run_peer_bench(const std::vector<std::string>& arguments);

}  // namespace onebit::cli
