#pragma once

namespace CLI {
class App;
}

namespace onebit::cli {

// Adds subcommands with their flags. The work is done in each one's callback, which throws on
// failure.
void add_store_commands(CLI::App& app);  // pull, list, rm
void add_convert_command(CLI::App& app);
void add_serve_command(CLI::App& app);
void add_bench_command(CLI::App& app);
void add_archs_command(CLI::App& app);
void add_rag_commands(CLI::App& app);
void add_eval_commands(CLI::App& app);

}  // namespace onebit::cli
