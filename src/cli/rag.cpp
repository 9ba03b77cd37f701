#include "cli/commands.h"

namespace onebit::cli {

void add_rag_commands(CLI::App& /*app*/) {}

}  // namespace onebit::cli
