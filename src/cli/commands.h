#pragma once

namespace CLI {
class App;
}

namespace onebit::cli {

// Adds subcommands with their flags. The work is done in each one's callback, which throws on failure.
void add_store_commands(CLI::App& app);  // pull, list, rm, convert

}  // namespace onebit::cli
