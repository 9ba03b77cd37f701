// `onebit archs`: lists the supported architectures or, with --census, counts how many of the
// Hugging Face Hub's models have one.

#include <CLI/CLI.hpp>
#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>

#include "base/fail.h"
#include "cli/commands/commands.h"
#include "hub/remote/census.h"
#include "models/family.h"

namespace onebit::cli {
namespace {

using Json = nlohmann::ordered_json;
using Names = std::vector<std::string_view>;

using models::Architecture;
using models::architectures;

struct Arguments {
  bool json = false;
  bool markdown = false;
  bool census = false;
  uint64_t limit = 0;
  size_t top = 20;
};

Names classes_of(const Architecture& architecture) {
  Names names;
  for (const models::ModelClass& each : models::model_classes()) {
    if (each.architecture == architecture.name) names.push_back(each.name);
  }
  return names;
}

// The back ends listed for each architecture. Every architecture runs on both.
const Names kBackEnds{"cpu", "gpu"};

std::string join(const Names& names, std::string_view quote = "") {
  std::string text;
  for (const std::string_view name : names)
    text += fmt::format("{0}{1}{2}{1}", text.empty() ? "" : ", ", quote, name);
  return text;
}

void print_json(const Json& json) {
  fmt::print("{}\n", json.dump(2, ' ', false, Json::error_handler_t::replace));
}

void list_as_json() {
  Json all = Json::array();
  for (const Architecture& each : architectures()) {
    const Json real = each.real_model.empty() ? Json() : Json(each.real_model);
    all.push_back(
        {{"name", each.name},
         {"summary", each.summary},
         {"classes", classes_of(each)},
         {"back_ends", kBackEnds},
         {"checked", {{"random_weights_against", each.references}, {"real_weights", real}}}});
  }
  print_json(all);
}

void list_as_markdown() {
  fmt::print(
      "| Architecture | Models and particulars | Classes | Back ends | Random weights, against | "
      "Real weights |\n");
  fmt::print("|---|---|---|---|---|---|\n");
  for (const Architecture& each : architectures()) {
    fmt::print("| `{}` | {} | {} | {} | {} | {} |\n", each.name, each.summary,
               join(classes_of(each), "`"), join(kBackEnds), each.references, each.real_model);
  }
}

void list_as_text() {
  for (const Architecture& each : architectures()) {
    const Names classes = classes_of(each);
    fmt::print("{:<13} {}\n", each.name, each.summary);
    fmt::print("  classes     {}\n", classes.empty() ? "none: GGUF only" : join(classes));
    fmt::print("  back ends   {}\n", join(kBackEnds));
    fmt::print("  checked     on random weights against {}; {}{}\n", each.references,
               each.real_model.empty() ? "not on real weights" : "on the real weights of ",
               each.real_model);
  }
}

double share(uint64_t part, uint64_t rest) {
  return part == 0 ? 0 : static_cast<double>(part) / static_cast<double>(part + rest);
}

void report_census(const Arguments& arguments) {
  std::set<std::string> known;
  for (const Architecture& each : architectures()) {
    known.insert(fmt::format("gguf:{}", each.name));
    for (const std::string_view name : classes_of(each)) known.emplace(name);
  }
  const hub::Census census =
      hub::take_census(hub::settings_from_environment(), known, arguments.limit);
  std::vector<std::pair<std::string, hub::Tally>> lacking(census.lacking.begin(),
                                                          census.lacking.end());
  std::ranges::stable_sort(lacking, std::greater(),
                           [](const auto& entry) { return entry.second.models; });
  lacking.resize(std::min(lacking.size(), arguments.top));
  const uint64_t stated = census.mapped.models + census.unmapped.models;
  const double of_models = share(census.mapped.models, census.unmapped.models);
  const double of_downloads = share(census.mapped.downloads, census.unmapped.downloads);

  if (arguments.json) {
    Json classes = Json::array();
    for (const auto& [name, tally] : lacking) {
      classes.push_back({{"name", name}, {"models", tally.models}, {"downloads", tally.downloads}});
    }
    return print_json({{"models", stated + census.unstated.models},
                       {"unstated", census.unstated.models},
                       {"mapped", census.mapped.models},
                       {"share_of_models", of_models},
                       {"share_of_downloads", of_downloads},
                       {"lacking", classes}});
  }
  fmt::print("{} text-generation models, of which {} state an architecture\n",
             stated + census.unstated.models, stated);
  fmt::print("onebit maps {} of those: {:.1f}%, with {:.1f}% of their downloads\n",
             census.mapped.models, 100 * of_models, 100 * of_downloads);
  if (!lacking.empty()) fmt::print("\n{:>8}  {:>12}  LACKING\n", "MODELS", "DOWNLOADS");
  for (const auto& [name, tally] : lacking)
    fmt::print("{:>8}  {:>12}  {}\n", tally.models, tally.downloads, name);
}

}  // namespace

void add_archs_command(CLI::App& app) {
  const auto arguments = std::make_shared<Arguments>();
  CLI::App* command =
      app.add_subcommand("archs", "List the architectures that run, and how each was checked");
  CLI::Option* json = command->add_flag("--json", arguments->json, "Print JSON");
  CLI::Option* census = command->add_flag(
      "--census", arguments->census, "Count the Hub's text-generation models that onebit maps");
  command
      ->add_flag("--markdown", arguments->markdown, "Print the table of docs/reference/models.md")
      ->excludes(json, census);
  command->add_option("--limit", arguments->limit, "Count only so many, the most downloaded")
      ->check(CLI::Range(1, 1 << 30))
      ->needs(census);
  command
      ->add_option("--top", arguments->top,
                   "How many of the lacking classes to name; 20 by default")
      ->check(CLI::Range(0, 1 << 30))
      ->needs(census);
  command->callback([arguments] {
    if (arguments->census) return report_census(*arguments);
    if (arguments->json) return list_as_json();
    arguments->markdown ? list_as_markdown() : list_as_text();
  });
}

}  // namespace onebit::cli
