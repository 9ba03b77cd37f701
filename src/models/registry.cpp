#include "models/registry.h"

#include <algorithm>

#include "base/fail.h"
#include "base/log.h"
#include "models/families.h"

namespace onebit {
namespace {

struct Family {
  std::string_view architecture;
  models::Body (*emit)(models::Reader&, Builder&);
};

constexpr Family kFamilies[] = {
    {"llama", models::llama},
    {"qwen2", models::qwen2},
    {"qwen3", models::qwen3},
    {"bitnet", models::bitnet},
    {"bitnet-b1.58", models::bitnet_b158},
    {"bitnet-25", models::bitnet_b158},  // the name in the model's first upload
};

// Keys outside the architecture's own that change what the weights mean.
void refuse_foreign_keys(const Metadata& metadata) {
  for (const auto& [key, value] : metadata.entries()) {
    if (!key.starts_with("prism.hadamard.")) continue;
    fail(ErrorCode::kUnsupported,
         "the weights need a Hadamard rotation ({}), which is not implemented; without it they would give noise",
         printable(key));
  }
  if (const auto kind = metadata.string("general.type"); kind && *kind != "model") {
    fail(ErrorCode::kUnsupported, "the file holds no language model: its general.type is '{}'", printable(*kind));
  }
}

const Family& find_family(const Metadata& metadata) {
  const auto architecture = metadata.string("general.architecture");
  if (!architecture) fail(ErrorCode::kBadInput, "metadata general.architecture is missing");
  std::string known;
  for (const Family& family : kFamilies) {
    if (family.architecture == *architecture) return family;
    known += fmt::format("{}{}", known.empty() ? "" : ", ", family.architecture);
  }
  fail(ErrorCode::kUnsupported, "architecture '{}' is not implemented; those that are: {}", printable(*architecture),
       known);
}

}  // namespace

bool is_implemented(std::string_view architecture) {
  return std::ranges::find(kFamilies, architecture, &Family::architecture) != std::end(kFamilies);
}

ModelProgram build_program(const ModelFile& file, ProgramOptions options) {
  refuse_foreign_keys(file.metadata);
  const Family& family = find_family(file.metadata);
  if (file.tensors.empty()) fail(ErrorCode::kBadInput, "{} holds no weights", file.path);

  models::Reader reader(file, family.architecture);
  Builder builder;
  const auto [hidden_states, head] = family.emit(reader, builder);
  const ValueId logits = options.hidden_states ? hidden_states : builder.linear(hidden_states, *head);
  const int context = reader.count("context_length", 1 << 30);
  const int width = builder.width(logits);
  reader.refuse_leftovers();
  return {builder.finish(logits), std::string(family.architecture), context, static_cast<int>(head->matrix.rows),
          width};
}

}  // namespace onebit
