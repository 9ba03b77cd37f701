#pragma once

// The commands that declare their own flags. Each function adds subcommands to `app`. A subcommand
// does its work in its CLI11 callback, which throws on failure.

namespace CLI {
class App;
}

namespace onebit::cli {

void add_store_commands(CLI::App& app);  // pull and rm
void add_list_command(CLI::App& app);
void add_ps_command(CLI::App& app);
void add_convert_command(CLI::App& app);
void add_serve_command(CLI::App& app);
void add_bench_command(CLI::App& app);
void add_archs_command(CLI::App& app);
void add_rag_commands(CLI::App& app);
void add_eval_commands(CLI::App& app);

}  // namespace onebit::cli
