#pragma once

namespace CLI {
class App;
}

namespace onebit::cli {

// Each adds subcommands with their flags. The work is done in the subcommand's callback, which throws on failure.
void add_store_commands(CLI::App& app);  // pull, list, rm, convert
void add_model_commands(CLI::App& app);  // run, chat, bench, info, tokenize

}  // namespace onebit::cli
