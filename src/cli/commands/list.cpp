// The command `list`: the models on this machine, or the catalogue and what of it fits.

#include <CLI/CLI.hpp>
#include <algorithm>
#include <iterator>
#include <memory>

#include "base/log.h"
#include "base/memory.h"
#include "cli/commands/commands.h"
#include "cli/flags/flags.h"
#include "cli/table.h"
#include "formats/json.h"
#include "hub/names/catalogue.h"
#include "hub/store.h"
#include "hub/strings.h"
#include "npu/repack.h"

namespace onebit::cli {
namespace {

struct Arguments {
  bool catalogue = false;
  bool json = false;
  DeviceOptions device;
  size_t memory_budget = 0;
};

struct FreeMemory {
  std::string device;  // "gpu" or "cpu"
  uint64_t bytes = 0;
};

// The device that `run` would take, and after a GPU the CPU.
std::vector<FreeMemory> free_memory(const Arguments& arguments) {
  const std::unique_ptr<Backend> backend = open_device(arguments.device);
  const bool is_cpu = backend->info().kind == DeviceKind::kCpu;
  std::vector<FreeMemory> devices{{is_cpu ? "cpu" : "gpu", backend->available_bytes()}};
  if (!is_cpu && arguments.device.device == "auto")
    devices.push_back({"cpu", available_host_bytes()});
  for (FreeMemory& each : devices) {
    if (arguments.memory_budget > 0)
      each.bytes = std::min<uint64_t>(each.bytes, arguments.memory_budget);
  }
  return devices;
}

// Empty if no device has the memory.
std::string device_for(const hub::CatalogueEntry& entry, const std::vector<FreeMemory>& devices) {
  for (const FreeMemory& each : devices) {
    if (entry.memory() <= each.bytes) return each.device;
  }
  return {};
}

const hub::CatalogueEntry* recommended(std::string_view use,
                                       const std::vector<FreeMemory>& devices) {
  for (const FreeMemory& each : devices) {
    if (const auto* entry = hub::recommend(use, each.device, each.bytes)) return entry;
  }
  return nullptr;
}

std::string text_or_null(const std::string& text) {
  return text.empty() ? "null" : quote_json(text);
}

void print_catalogue_as_json(const std::vector<FreeMemory>& devices) {
  std::vector<std::string> items;
  for (const hub::CatalogueEntry& entry : hub::catalogue()) {
    std::vector<std::string> uses;
    for (const std::string_view use : hub::kUses) {
      if (recommended(use, devices) == &entry) uses.push_back(quote_json(use));
    }
    std::vector<std::string> aliases;
    std::ranges::transform(entry.ollama_names, std::back_inserter(aliases), quote_json);
    items.push_back(fmt::format(
        R"({{"name": {}, "architecture": {}, "repository": {}, "bytes": {}, "memory": {}, )"
        R"("fits": {}, "recommended": [{}], "ollama_names": [{}]}})",
        quote_json(entry.name), quote_json(entry.architecture), quote_json(entry.repo), entry.bytes,
        entry.memory(), text_or_null(device_for(entry, devices)), hub::join(uses),
        hub::join(aliases)));
  }
  print_json_array(items);
}

void list_catalogue(const Arguments& arguments) {
  const std::vector<FreeMemory> devices = free_memory(arguments);
  if (arguments.json) return print_catalogue_as_json(devices);
  std::vector<Row> rows{{"NAME", "SIZE", "ARCHITECTURE", "FITS", "REPOSITORY"}};
  for (const hub::CatalogueEntry& entry : hub::catalogue()) {
    const std::string device = device_for(entry, devices);
    rows.push_back({entry.name, format_bytes(entry.bytes), entry.architecture,
                    device.empty() ? "no" : device, entry.repo});
  }
  print_table(rows);
  std::vector<std::string> amounts;
  amounts.reserve(devices.size());
  for (const FreeMemory& each : devices)
    amounts.push_back(
        fmt::format("{} on the {}", format_bytes(each.bytes), hub::upper(each.device)));
  print(fmt::format("\nRecommended for the memory that is free ({}):\n", hub::join(amounts)));
  for (const std::string_view use : hub::kUses) {
    const hub::CatalogueEntry* entry = recommended(use, devices);
    const bool is_elsewhere = entry != nullptr && device_for(*entry, devices) != devices[0].device;
    print(fmt::format("  {:<12}{}{}\n", use, entry != nullptr ? entry->name : "none fits",
                      is_elsewhere ? " --device cpu" : ""));
  }
}

void list_stored(const Arguments& arguments) {
  constexpr size_t kLongest = 4096;
  std::vector<hub::StoredModel> models = hub::stored_models();
  std::ranges::copy(npu::cached_repacks(), std::back_inserter(models));
  std::vector<Row> rows{{"NAME", "SIZE", "KIND", "STORE", "PATH"}};
  std::vector<std::string> items;
  for (const hub::StoredModel& model : models) {
    const std::string store(hub::store_name(model.store));
    rows.push_back({printable(model.name, kLongest), format_bytes(model.bytes), model.kind, store,
                    model.path.empty() ? "-" : printable(model.path, kLongest)});
    items.push_back(fmt::format(
        R"({{"name": {}, "bytes": {}, "kind": "{}", "store": "{}", "path": {}, "modified": {}, )"
        R"("digest": {}, "problem": {}}})",
        quote_json(model.name), model.bytes, model.kind, store, text_or_null(model.path),
        model.modified, text_or_null(model.digest), text_or_null(model.problem)));
  }
  if (arguments.json) return print_json_array(items);
  if (!models.empty()) return print_table(rows);
  log_info("No models are stored. `onebit list --catalogue` names some to pull.");
}

}  // namespace

void add_list_command(CLI::App& app) {
  const auto arguments = std::make_shared<Arguments>();
  CLI::App& command = *app.add_subcommand("list", "Show the models on this machine")->alias("ls");
  CLI::Option* catalogue = command.add_flag(
      "--catalogue,--catalog", arguments->catalogue,
      "Show the short names that can be pulled, which fit, and which to try first");
  command.add_flag("--json", arguments->json, "Print a JSON array");
  command.add_option("--device", arguments->device.device, "The device that models should fit")
      ->capture_default_str()
      ->needs(catalogue);
  command
      .add_option("--memory-budget", arguments->memory_budget,
                  "The most memory that a model may take, such as 6G")
      ->transform(size_in_bytes())
      ->needs(catalogue);
  command.callback(
      [arguments] { arguments->catalogue ? list_catalogue(*arguments) : list_stored(*arguments); });
}

}  // namespace onebit::cli
