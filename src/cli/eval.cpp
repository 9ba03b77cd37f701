#include "cli/commands.h"

namespace onebit::cli {

void add_eval_commands(CLI::App& /*app*/) {}

}  // namespace onebit::cli
