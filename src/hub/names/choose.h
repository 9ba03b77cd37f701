#pragma once

// Which of a repository's files make up a model. The same rules serve the Hub's listing and the
// cache's.

#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace onebit::hub {

using Paths = std::vector<std::string>;

// One file, or the shards of a split set in order.
struct GgufModel {
  std::string stem;  // the path without ".gguf" and the shard's number
  Paths files;
  bool whole = false;  // no shard is missing
  // For a companion file (a draft model, adapter or projector), the word of its name that marks it
  // so, such as "MTP". Empty for a full model.
  std::string companion;
};

// Groups the GGUF files into models, including draft models and adapters, which are marked as
// companions. Vision projectors (mmproj) and importance matrices are left out.
std::vector<GgufModel> gguf_models(const Paths& paths);

// The model that `quant` names, by a tag in its name such as Q4_K_M or by its file name; with no
// `quant`, the one of the most preferred type. A companion (a draft model or adapter) is chosen
// only by its file name, or by a tag that includes its GgufModel::companion word. Null if there is
// none. The result may lack shards.
const GgufModel* choose_gguf(const std::vector<GgufModel>& models, std::string_view quant);

// A `quant` for which choose_gguf() gives `model`: the type that ends its name if that suffices, or
// else its first file's path.
std::string quant_of(const std::vector<GgufModel>& models, const GgufModel& model);

Paths mmproj_files(const Paths& paths);
// The vision tower that `pull` fetches with a repository's GGUF, or an empty string if it has none.
std::string choose_mmproj(const Paths& paths);

struct SafetensorsModel {
  Paths files;          // what conversion reads, the weights last
  std::string missing;  // a required file that is absent; empty if there is none
  bool has_weights = false;
};

SafetensorsModel safetensors_model(const Paths& paths);

// The files that conversion reads if they exist, and whose names are fixed.
std::span<const std::string_view> optional_files();

}  // namespace onebit::hub
