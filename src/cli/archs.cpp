#include "cli/commands.h"

namespace onebit::cli {

void add_archs_command(CLI::App& /*app*/) {}

}  // namespace onebit::cli
