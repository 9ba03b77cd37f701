#include "models/registry.h"

#include <algorithm>

#include "base/fail.h"
#include "base/log.h"
#include "models/blocks/layers.h"
#include "models/family.h"
#include "models/lora/apply.h"
#include "models/vision/image_input.h"

namespace onebit {
namespace models {
namespace {

const Family& all_families() {
  static const Family all = [] {
    Family joined;
#define ONEBIT_DESCRIPTOR(name) name::family(),
    for (const Family& each : {ONEBIT_FAMILIES(ONEBIT_DESCRIPTOR)}) {
      std::ranges::copy(each.architectures, std::back_inserter(joined.architectures));
      std::ranges::copy(each.classes, std::back_inserter(joined.classes));
    }
    return joined;
  }();
  return all;
}

const Architecture& architecture_of(const Metadata& metadata) {
  if (const auto kind = metadata.string("general.type"); kind && *kind != "model") {
    fail(ErrorCode::kUnsupported, "the file holds no language model: its general.type is '{}'{}",
         printable(*kind),
         *kind == "adapter" ? "; name its base model, and give this file to --lora" : "");
  }
  const auto name = metadata.string("general.architecture");
  if (!name) fail(ErrorCode::kBadInput, "metadata general.architecture is missing");
  if (const Architecture* found = find_architecture(*name)) return *found;
  std::string known;
  for (const Architecture& each : architectures())
    known += fmt::format("{}{}", known.empty() ? "" : ", ", each.name);
  fail(ErrorCode::kUnsupported, "architecture '{}' is not implemented; those that are: {}",
       printable(*name), known);
}

bool has_prediction_block(const Metadata& metadata, std::string_view architecture) {
  return metadata.integer(fmt::format("{}.nextn_predict_layers", architecture)).value_or(0) != 0;
}

void require_drafting_head(const ModelFile& file, const Architecture& architecture,
                           const ProgramOptions& options) {
  if (options.hidden_states) fail(ErrorCode::kUsage, "a drafting head is of no use to embeddings");
  if (!has_prediction_block(file.metadata, architecture.name)) {
    fail(ErrorCode::kUnsupported, "{} has no block for multi-token prediction to draft with",
         file.path);
  }
  if (!architecture.drafts) {
    fail(ErrorCode::kUnsupported, "drafting by multi-token prediction is not implemented for {}",
         architecture.name);
  }
}

void add_adapters(Program& program, Reader& reader, const Architecture& architecture,
                  const std::vector<const LoraAdapter*>& adapters) {
  for (const LoraAdapter* adapter : adapters) {
    if (adapter->architecture.empty() || adapter->architecture == architecture.name) continue;
    fail(ErrorCode::kBadInput, "{} does not fit this model: it is for '{}', and the model is '{}'",
         adapter->path, printable(adapter->architecture), architecture.name);
  }
  add_lora(program, reader.lora_sites(), adapters, [&](std::string_view name, bool peft) {
    return architecture.matrix_order != nullptr ? architecture.matrix_order(reader, name, peft)
                                                : MatrixOrder{};
  });
}

}  // namespace

const std::vector<Architecture>& architectures() { return all_families().architectures; }
const std::vector<ModelClass>& model_classes() { return all_families().classes; }

const Architecture* find_architecture(std::string_view name) {
  const auto found = std::ranges::find(architectures(), name, &Architecture::name);
  return found != architectures().end() ? &*found : nullptr;
}

}  // namespace models

bool has_drafting_head(const Metadata& metadata) {
  const models::Architecture* found =
      models::find_architecture(metadata.string("general.architecture").value_or(""));
  return found != nullptr && found->drafts && models::has_prediction_block(metadata, found->name);
}

bool has_lm_head(const Metadata& metadata) {
  const std::string architecture = metadata.string("general.architecture").value_or("");
  return !metadata.boolean(architecture + ".onebit.headless").value_or(false);
}

ModelProgram build_program(const ModelFile& file, const ProgramOptions& options) {
  const models::Architecture& architecture = models::architecture_of(file.metadata);
  if (file.tensors.empty()) fail(ErrorCode::kBadInput, "{} holds no weights", file.path);
  if (options.drafting_head) models::require_drafting_head(file, architecture, options);

  models::Reader reader(file, architecture.name, options.context, options.drafting_head);
  if (reader.flag("onebit.headless", false) && !options.hidden_states) {
    fail(ErrorCode::kUnsupported,
         "the model was saved without its LM head, so it cannot generate text; it gives embeddings "
         "with `serve --embeddings` or `rag --encoder`");
  }
  Builder builder;
  const models::Body body = architecture.build(reader, builder);
  ValueId result = body.hidden_states;
  if (body.head != nullptr && options.hidden_states) {
    reader.rotation().ignore(body.head->name);
    reader.lora_sites().push_back({.name = "output"});
    if (body.ranking_head != nullptr) result = builder.linear(result, *body.ranking_head);
  } else if (body.head != nullptr) {
    result = builder.soft_cap(models::lm_head(reader, builder, result, body), body.soft_cap);
  }
  const int context = reader.count("context_length", 1 << 30);
  const auto vocabulary = static_cast<int>(reader.tensor("token_embd.weight", {0, 0}).matrix.rows);
  const int width = builder.width(result);
  reader.refuse_leftovers();
  Program program = builder.finish(result);
  if (!options.adapters.empty())
    models::add_adapters(program, reader, architecture, options.adapters);
  std::shared_ptr<const models::ImageInput> image_input;
  if (options.vision) {
    const auto embedding =
        std::ranges::find(reader.lora_sites(), "token_embd", &models::LoraSite::name);
    image_input = std::make_shared<models::ImageInput>(program, embedding->out, *options.vision,
                                                       file.metadata);
  }
  return {std::move(program),
          std::string(architecture.name),
          context,
          vocabulary,
          width,
          options.vision,
          options.why_no_images,
          std::move(image_input)};
}

}  // namespace onebit
