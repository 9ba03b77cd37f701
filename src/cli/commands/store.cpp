// The commands `pull` and `rm`, which manage the stored models.

#include <CLI/CLI.hpp>
#include <memory>

#include "base/fail.h"
#include "base/log.h"
#include "base/memory.h"
#include "cli/commands/commands.h"
#include "cli/flags/flags.h"
#include "cli/progress.h"
#include "hub/store.h"
#include "npu/repack.h"

namespace onebit::cli {
namespace {

struct Arguments {
  std::string model;
  std::vector<std::string> models;
  bool dry_run = false;
  bool all = false;
};

void pull(const Arguments& arguments) {
  if (arguments.dry_run)
    return fmt::print("{} to download\n", format_bytes(bytes_to_pull(arguments.model)));
  fmt::print("{}\n", pull_model(arguments.model, {progress_bar()}));
}

void remove(const Arguments& arguments) {
  for (const std::string& model : arguments.models) {
    uint64_t freed = npu::remove_repack(model);
    if (freed == 0) freed = hub::remove_model(model, arguments.all);
    freed += npu::remove_orphaned_repacks();
    log_info(fmt::format("Removed what was stored for {}, freeing {}", printable(model, 400),
                         format_bytes(freed)));
  }
}

}  // namespace

void add_store_commands(CLI::App& app) {
  const auto arguments = std::make_shared<Arguments>();
  const std::string model_flags = "MODEL,-m,--model,--hf-repo";

  CLI::App* command =
      app.add_subcommand("pull", "Download a model, or bring it up to date; prints its path");
  command
      ->add_option(model_flags, arguments->model,
                   "A catalogue name, Ollama's name for one, or owner/repo[:QUANT] on Hugging Face")
      ->required();
  command->add_flag("--dry-run", arguments->dry_run,
                    "Only ask the Hub how much there is to download");
  add_offline_flag(*command);
  command->callback([arguments] { pull(*arguments); });

  command = app.add_subcommand("rm", "Remove downloaded models and their conversions");
  command->add_option(model_flags, arguments->models, "Names from `onebit list`")->required();
  command->add_flag("--all", arguments->all, "Remove every stored model of the same repository");
  command->callback([arguments] { remove(*arguments); });
}

}  // namespace onebit::cli
