// The commands `pull`, `list` and `rm`, which manage the stored models.

#include <CLI/CLI.hpp>
#include <array>
#include <memory>

#include "base/fail.h"
#include "base/log.h"
#include "base/memory.h"
#include "cli/commands/commands.h"
#include "cli/flags/flags.h"
#include "cli/progress.h"
#include "hub/names/catalogue.h"
#include "hub/store.h"
#include "npu/repack.h"

namespace onebit::cli {
namespace {

struct Arguments {
  std::string model;
  std::vector<std::string> models;
  bool dry_run = false;
  bool catalogue = false;
  bool all = false;
};

using Row = std::array<std::string, 4>;

void print_table(const std::vector<Row>& rows) {
  std::array<size_t, 4> widths{};
  for (const Row& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  for (const Row& row : rows) {
    fmt::print("{:<{}}  {:>{}}  {:<{}}  {}\n", row[0], widths[0], row[1], widths[1], row[2],
               widths[2], row[3]);
  }
}

void list_catalogue() {
  std::vector<Row> rows{{"NAME", "SIZE", "ARCHITECTURE", "REPOSITORY"}};
  for (const hub::CatalogueEntry& entry : hub::catalogue()) {
    rows.push_back({entry.name, format_bytes(entry.bytes), entry.architecture, entry.repo});
  }
  print_table(rows);
}

void list_stored() {
  constexpr size_t kLongest = 4096;
  std::vector<Row> rows{{"NAME", "SIZE", "KIND", "PATH"}};
  std::vector<hub::StoredModel> models = hub::stored_models();
  std::ranges::copy(npu::cached_repacks(), std::back_inserter(models));
  for (const hub::StoredModel& model : models) {
    const std::string path = model.path.empty() ? "-" : printable(model.path, kLongest);
    rows.push_back({printable(model.name, kLongest), format_bytes(model.bytes), model.kind, path});
  }
  if (rows.size() > 1) return print_table(rows);
  log_info("No models are stored. `onebit list --catalogue` names some to pull.");
}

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
                   "owner/repo[:QUANT] on Hugging Face, or a catalogue name")
      ->required();
  command->add_flag("--dry-run", arguments->dry_run,
                    "Only ask the Hub how much there is to download");
  add_offline_flag(*command);
  command->callback([arguments] { pull(*arguments); });

  command = app.add_subcommand("list", "Show the stored models");
  command->add_flag("--catalogue,--catalog", arguments->catalogue,
                    "Show the short names that can be pulled instead");
  command->callback([arguments] { arguments->catalogue ? list_catalogue() : list_stored(); });

  command = app.add_subcommand("rm", "Remove downloaded models and their conversions");
  command->add_option(model_flags, arguments->models, "Names from `onebit list`")->required();
  command->add_flag("--all", arguments->all, "Remove every stored model of the same repository");
  command->callback([arguments] { remove(*arguments); });
}

}  // namespace onebit::cli
