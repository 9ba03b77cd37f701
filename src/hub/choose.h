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
  // The word of its name that marks it as a drafter or an adapter, such as "MTP"; empty for a
  // model.
  std::string companion;
};

// Groups the GGUF files into models and their companions. Vision projectors and importance
// matrices are left out.
std::vector<GgufModel> gguf_models(const Paths& paths);

// The model that `quant` names, by a tag in its name or by its file name; with no `quant`, the
// preferred one. A companion is chosen only by its file name, or by a tag that includes its marking
// word. Null if there is none. The result may lack shards.
const GgufModel* choose_gguf(const std::vector<GgufModel>& models, std::string_view quant);

// The shortest `quant` that chooses `model`.
std::string quant_of(const std::vector<GgufModel>& models, const GgufModel& model);

struct SafetensorsModel {
  Paths files;          // what conversion reads, the weights last
  std::string missing;  // something that it needs and lacks; empty if it is whole
  bool has_weights = false;
};

SafetensorsModel safetensors_model(const Paths& paths);

// The files that conversion reads if they exist, and whose names are fixed.
std::span<const std::string_view> optional_files();

}  // namespace onebit::hub
