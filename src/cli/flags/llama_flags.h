#pragma once

#include <string>
#include <vector>

namespace onebit::cli {

// Turns llama-server's arguments into those that `serve` declares. A flag with no meaning here is
// dropped, with a line in the log. One that would change results throws kUsage, unless its value
// asks for nothing. The rest pass.
std::vector<std::string> adapt_llama_flags(const std::vector<std::string>& arguments);

}  // namespace onebit::cli
