#include "models/lora/adapter.h"

#include <cmath>
#include <filesystem>

#include "base/fail.h"
#include "base/log.h"
#include "formats/gguf/gguf.h"
#include "models/lora/peft.h"

namespace onebit::models {
namespace {

void check_metadata(const ModelFile& file) {
  const Metadata& metadata = file.metadata;
  if (metadata.string("general.type") != "adapter") {
    fail(ErrorCode::kBadInput, "{} is no LoRA adapter: its general.type is '{}'", file.path,
         printable(metadata.string("general.type").value_or("model")));
  }
  if (const std::string type = metadata.string("adapter.type").value_or(""); type != "lora") {
    fail(ErrorCode::kUnsupported, "{}: adapter.type is '{}', which is not implemented; 'lora' is",
         file.path, printable(type));
  }
  if (metadata.find("adapter.alora.invocation_tokens") != nullptr) {
    fail(ErrorCode::kUnsupported, "{} is an activated LoRA (aLoRA), which is not implemented",
         file.path);
  }
  if (metadata.string("general.architecture").value_or("").empty())
    fail(ErrorCode::kBadInput, "{}: metadata general.architecture is missing", file.path);
}

LoraAdapter open_gguf_lora(const std::string& path) {
  constexpr std::string_view kEndA = ".weight.lora_a";
  constexpr std::string_view kEndB = ".weight.lora_b";
  ModelFile file = open_gguf(path);
  check_metadata(file);
  const double alpha = file.metadata.real("adapter.lora.alpha").value_or(0);
  LoraAdapter adapter{path, *file.metadata.string("general.architecture"), {}, {}};
  for (const Tensor& tensor : file.tensors) {
    const bool is_b = tensor.name.ends_with(kEndB);
    if (!is_b && !tensor.name.ends_with(kEndA)) {
      fail(ErrorCode::kUnsupported,
           "{}: tensor {} is neither a lora_a nor a lora_b; replacing a model's tensors is not "
           "implemented",
           path, printable(tensor.name));
    }
    const std::string name = tensor.name.substr(0, tensor.name.size() - kEndA.size());
    LoraPair& pair = adapter.pairs[name];
    pair.label = name;
    (is_b ? pair.b : pair.a).tensor = tensor;
    // As in llama.cpp, an alpha of 0 means no factor.
    if (is_b && alpha != 0)
      pair.factor = static_cast<float>(alpha / static_cast<double>(tensor.matrix.columns));
  }
  adapter.files = std::move(file.files);
  return adapter;
}

void check_pairs(const LoraAdapter& adapter) {
  if (adapter.pairs.empty())
    fail(ErrorCode::kBadInput, "{} adapts no matrix of a language model", adapter.path);
  for (const auto& [name, pair] : adapter.pairs) {
    const auto damaged = [&adapter, &label = pair.label](std::string_view fault) {
      fail(ErrorCode::kBadInput, "{}: the adapter of {} {}", adapter.path, printable(label), fault);
    };
    const Matrix& b = pair.b.tensor.matrix;
    if (pair.a.tensor.matrix.rows == 0) damaged("lacks its A matrix");
    if (b.rows == 0) damaged("lacks its B matrix");
    if (b.columns < 1 || b.columns > kMaxLoraRank)
      damaged(fmt::format("has rank {}, not 1 to {}", b.columns, kMaxLoraRank));
    if (!std::isfinite(pair.factor)) damaged("has an alpha that is not a finite number");
  }
}

}  // namespace

LoraAdapter open_lora(const std::string& path) {
  namespace fs = std::filesystem;
  std::error_code ignored;
  if (!fs::exists(path, ignored))
    fail(ErrorCode::kNotFound, "there is no LoRA adapter at {}: give a GGUF or a PEFT folder",
         path);
  const fs::path name = fs::path(path).filename();
  LoraAdapter adapter;
  if (fs::is_directory(path, ignored)) {
    adapter = open_peft_lora(path);
  } else if (name == kPeftConfig || name == kPeftWeights) {
    adapter = open_peft_lora(fs::absolute(path).parent_path().string());
  } else {
    adapter = open_gguf_lora(path);
  }
  check_pairs(adapter);
  return adapter;
}

}  // namespace onebit::models
