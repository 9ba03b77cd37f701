// For a build without ONEBIT_RAG.

#include <CLI/CLI.hpp>

#include "base/fail.h"
#include "cli/commands/commands.h"

namespace onebit::cli {

void add_rag_commands(CLI::App& app) {
  app.add_subcommand("rag", "Not in this build")->prefix_command()->callback([] {
    fail(ErrorCode::kUnsupported, "this onebit was built without retrieval (ONEBIT_RAG)");
  });
}

}  // namespace onebit::cli
