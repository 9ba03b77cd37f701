#include "cli/model_defaults.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "base/fail.h"
#include "base/log.h"

namespace onebit::cli {
namespace {

constexpr double kMaxCount = 1 << 30;

// These tune Ollama's runner for one machine, and leave the answer as it is.
constexpr std::array<std::string_view, 7> kRunnerSettings{
    "draft_num_predict", "main_gpu", "num_batch", "num_gpu", "num_gqa", "num_keep", "num_thread"};

int64_t whole_number(std::string_view name, double value, double min, double max) {
  if (!(value >= min && value <= max) || value != std::floor(value)) {
    fail(ErrorCode::kUsage, "{} must be a whole number from {} to {}, not {:g}", name, min, max,
         value);
  }
  return static_cast<int64_t>(value);
}

bool is_set(const std::string& name, const GenerationOptions& generation) {
  if (name == "seed") return generation.sampling.seed.has_value();
  if (name == "num_predict") return generation.max_tokens != -1;
  return generation.sampling.numbers.contains(name);
}

void apply_number(const std::string& name, double value, ModelOptions& model,
                  GenerationOptions& generation) {
  if (name == "num_ctx") {
    if (model.plan.context == 0) model.plan.context = context_parameter(value);
  } else if (!is_set(name, generation) && !set_parameter(name, value, generation) &&
             std::ranges::count(kRunnerSettings, name) == 0) {
    log_warning(fmt::format("the model's parameter {} is not implemented", printable(name)));
  }
}

// A manifest's adapters are part of the model, so they apply beside those of the flags.
void add_adapters(const hub::ModelDefaults& defaults, ModelOptions& model) {
  for (const std::string& path : defaults.adapters) {
    if (std::ranges::count(model.adapters, path, &LoraOption::path) == 0)
      model.adapters.push_back({path});
  }
}

}  // namespace

int context_parameter(double value) {
  return static_cast<int>(whole_number("num_ctx", value, 0, kMaxCount));
}

bool set_parameter(std::string_view name, double value, GenerationOptions& generation) {
  if (name == "seed") {
    const int64_t seed = whole_number(name, value, -1, static_cast<double>(kMaxExactSeed));
    generation.sampling.seed.emplace();
    if (seed >= 0) generation.sampling.seed->emplace(seed);
    return true;
  }
  if (name == "num_predict" || name == "n_predict" || name == "max_tokens") {
    generation.max_tokens = static_cast<int>(whole_number(name, value, -2, kMaxCount));
    return true;
  }
  const auto has_name = [&](const SamplingParameter& each) { return each.name == name; };
  if (std::ranges::none_of(sampling_parameters(), has_name)) return false;
  generation.sampling.set(name, value);
  return true;
}

void apply_model_defaults(const hub::ModelDefaults& defaults, ModelOptions& model,
                          GenerationOptions& generation) {
  add_adapters(defaults, model);
  if (model.vision.mmproj.empty()) model.vision.mmproj = defaults.projector;
  if (!generation.system && generation.system_file.empty()) generation.system = defaults.system;
  if (generation.stop.empty()) generation.stop = defaults.stop;
  generation.messages.clear();
  for (const auto& [role, content] : defaults.messages) {
    const Role other = role == "system" ? Role::kSystem : Role::kAssistant;
    generation.messages.push_back({role == "user" ? Role::kUser : other, content});
  }
  try {
    for (const auto& [name, value] : defaults.numbers) apply_number(name, value, model, generation);
  } catch (const Error& error) {
    fail(ErrorCode::kBadInput, "the parameters that Ollama stores for {}: {}",
         printable(model.model, 400), error.what());
  }
}

hub::ModelDefaults defaults_of(const std::string& model) {
  const std::optional<hub::StoredModel> found = hub::find_in_other_stores(model);
  if (!found) return {};
  if (!found->defaults.go_template.empty())
    log_info("Prompts follow the GGUF's chat template, and not the manifest's Go template");
  return found->defaults;
}

void apply_model_defaults(ModelOptions& model, GenerationOptions& generation) {
  apply_model_defaults(defaults_of(model.model), model, generation);
}

void apply_model_adapters(ModelOptions& model) { add_adapters(defaults_of(model.model), model); }

}  // namespace onebit::cli
