// The command `info`: it builds one JSON report on a model, and prints that or a text form of it.

#include <cmath>
#include <nlohmann/json.hpp>
#include <utility>

#include "base/fail.h"
#include "base/log.h"
#include "base/memory.h"
#include "cli/flags/options.h"
#include "cli/model_defaults.h"
#include "cli/output.h"
#include "cli/platform.h"

namespace onebit::cli {
namespace {

using Json = nlohmann::ordered_json;

constexpr size_t kMaxItemsShown = 16;

Json describe_value(const MetaValue& value) {
  return std::visit(
      [&](const auto& items) -> Json {
        if (items.size() > kMaxItemsShown) return {{"items", items.size()}};
        if (value.is_array) return items;
        return value.type == MetaType::kBool ? Json(Json(items.front()) != 0) : Json(items.front());
      },
      value.items);
}

Json describe_file(const ModelFile& file) {
  Json types = Json::object();
  size_t bytes = 0;
  size_t parameters = 0;
  for (const Tensor& tensor : file.tensors) {
    Json& entry = types
                      .emplace(std::string(type_info(tensor.matrix.type).name),
                               Json{{"tensors", 0}, {"bytes", 0}})
                      .first.value();
    entry["tensors"] = entry["tensors"].get<int>() + 1;
    entry["bytes"] = entry["bytes"].get<size_t>() + tensor.matrix.bytes();
    bytes += tensor.matrix.bytes();
    parameters += tensor.matrix.rows * tensor.matrix.columns;
  }
  Json metadata = Json::object();
  for (const auto& [key, value] : file.metadata.entries()) metadata[key] = describe_value(value);
  return {{"path", file.path},
          {"architecture", file.metadata.string("general.architecture").value_or("")},
          {"parameters", parameters},
          {"tensor_bytes", bytes},
          {"types", types},
          {"metadata", metadata}};
}

// What an Ollama manifest adds to the file.
Json describe_defaults(const hub::ModelDefaults& defaults) {
  Json result = Json::object();
  if (defaults.system) result["system"] = *defaults.system;
  for (const auto& [role, content] : defaults.messages)
    result["messages"].push_back({{"role", role}, {"content", content}});
  for (const auto& [name, value] : defaults.numbers) {
    const bool is_whole = value == std::floor(value) && std::abs(value) < 1e15;
    result[name] = is_whole ? Json(static_cast<int64_t>(value)) : Json(value);
  }
  if (!defaults.stop.empty()) result["stop"] = defaults.stop;
  if (!defaults.adapters.empty()) result["adapters"] = defaults.adapters;
  return result;
}

Json describe_ops(const Program& program, const Plan& plan, const std::string& device) {
  Json ops = Json::array();
  for (size_t i = 0; i < program.nodes.size(); ++i) {
    const Node& node = program.nodes[i];
    Json entry{{"layer", node.layer == kNone ? Json() : Json(node.layer)},
               {"op", op_name(node.op)},
               {"device", device},
               {"kernel", plan.kernels[i]}};
    if (const WeightId id = op_main_weight(node.op); id != kNone) {
      entry["tensor"] = program.weights[id]->name;
      entry["type"] = type_info(program.weights[id]->matrix.type).name;
    }
    ops.push_back(std::move(entry));
  }
  return ops;
}

// Adds the device, the context and the memory of the model's plan to `report`. Throws if the model
// would not run.
void check(ModelFile file, ModelOptions options, bool with_ops, Json& report) {
  options.hidden_states = !has_lm_head(file.metadata);
  const Runtime runtime(options, platform(), std::move(file));
  const Model& model = runtime.model();
  const Plan plan = runtime.plan();
  report["device"] = runtime.device().name;
  report["device_description"] = runtime.device().description;
  report["context"] = plan.limits.context;
  report["trained_context"] = model.graph.trained_context;
  report["memory"] = {{"weights", plan.memory.weights},
                      {"cache", plan.memory.cache},
                      {"scratch", plan.memory.scratch},
                      {"total", plan.memory.total()},
                      {"available", plan.available}};
  if (with_ops) report["plan"] = describe_ops(model.graph.program, plan, runtime.device().name);
  require_fit(plan, runtime.device());
}

std::string compact(const Json& value, int indent = -1) {
  return value.dump(indent, ' ', false, Json::error_handler_t::replace);
}

std::string as_text(const Json& report) {
  std::string text;
  const auto string = [](const Json& object, const char* key) {
    return object.value(key, std::string());
  };
  for (const auto& [key, value] : report["metadata"].items()) {
    const std::string shown =
        value.is_object() ? fmt::format("[{} items]", compact(value["items"])) : compact(value);
    text += fmt::format("{:<44} {}\n", printable(key), printable(shown, 72));
  }
  text += fmt::format("\nfile:     {}\nweights:  {:.1f} million\n", string(report, "path"),
                      report["parameters"].get<double>() / 1e6);
  for (const auto& [name, entry] : report["types"].items()) {
    text += fmt::format("          {:<10} {:>4} tensors, {}\n", name, entry["tensors"].get<int>(),
                        format_bytes(entry["bytes"]));
  }
  if (report.contains("manifest")) {
    const char* label = "manifest:";
    for (const auto& [name, value] : report["manifest"].items()) {
      text += fmt::format("{:<10}{} {}\n", std::exchange(label, ""), printable(name),
                          printable(compact(value), 4096));
    }
  }
  if (report.contains("memory")) {
    const Json& memory = report["memory"];
    text += fmt::format(
        "device:   {}, {}\ncontext:  {} tokens (trained on {})\nmemory:   {}; {} is free\n",
        string(report, "device"), string(report, "device_description"),
        report["context"].get<int>(), report["trained_context"].get<int>(),
        itemise({memory["weights"], memory["cache"], memory["scratch"]}),
        format_bytes(memory["available"]));
  }
  text += fmt::format("check:    {}\n", string(report, "check"));
  if (!report.contains("plan")) return text;
  text += fmt::format("\n{:>5}  {:<16}  {:<28}  {:<9}  {:<6}  {}\n", "layer", "op", "tensor",
                      "type", "device", "kernel");
  for (const Json& op : report["plan"]) {
    text += fmt::format("{:>5}  {:<16}  {:<28}  {:<9}  {:<6}  {}\n",
                        op["layer"].is_null() ? "" : compact(op["layer"]), string(op, "op"),
                        string(op, "tensor"), string(op, "type"), string(op, "device"),
                        string(op, "kernel"));
  }
  return text;
}

}  // namespace

// For a model that cannot run, it prints what could be read and then throws.
void info(ModelOptions model_options, const InfoOptions& options) {
  const hub::ModelDefaults defaults = defaults_of(model_options.model);
  ModelFile file = runtime::open_file(model_options, platform());
  Json report = describe_file(file);
  if (Json manifest = describe_defaults(defaults); !manifest.empty())
    report["manifest"] = std::move(manifest);
  const auto show = [&](const std::string& verdict) {
    report["check"] = verdict;
    print(options.json ? compact(report, 2) + "\n" : as_text(report));
  };
  if (file.tensors.empty()) {
    Tokenizer::from_metadata(file.metadata);
    return show("a vocabulary with no weights");
  }
  try {
    GenerationOptions generation;
    apply_model_defaults(defaults, model_options, generation);
    check(std::move(file), model_options, options.plan, report);
  } catch (const Error& error) {
    show(error.what());
    throw;
  }
  show("ok");
}

}  // namespace onebit::cli
