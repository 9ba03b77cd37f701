#include "server/hosting/model_card.h"

#include <algorithm>
#include <array>
#include <map>

#include "base/fail.h"
#include "hub/digest.h"

namespace onebit::server {
namespace {

// llama.cpp's name for a mixture of K types, or else the type that most weights have.
std::string quantization_name(const ModelFile& file) {
  constexpr int64_t kFirstMixture = 11;  // the general.file_type of kMixtures[0]
  constexpr std::array kMixtures{"Q3_K_S", "Q3_K_M", "Q3_K_L", "Q4_K_S",
                                 "Q4_K_M", "Q5_K_S", "Q5_K_M"};
  const int64_t mixture = file.metadata.integer("general.file_type").value_or(0) - kFirstMixture;
  if (mixture >= 0 && mixture < std::ssize(kMixtures)) return kMixtures[mixture];
  std::map<Type, int64_t> weights;
  for (const Tensor& tensor : file.tensors)
    weights[tensor.matrix.type] += tensor.matrix.rows * tensor.matrix.columns;
  const auto most =
      std::ranges::max_element(weights, {}, [](const auto& entry) { return entry.second; });
  return most == weights.end() ? "" : std::string(type_info(most->first).name);
}

std::string architecture_of(const ModelFile& file) {
  return file.metadata.string("general.architecture").value_or("");
}

}  // namespace

Purpose stated_purpose(const ModelFile& file) {
  const std::string architecture = architecture_of(file);
  if (file.find("cls.output.weight") != nullptr) return Purpose::kRanking;
  const bool pools = file.metadata.integer(architecture + ".pooling_type").value_or(0) > 0;
  const bool is_encoder = file.metadata.boolean(architecture + ".attention.causal") == false;
  return pools || is_encoder ? Purpose::kEmbedding : Purpose::kText;
}

void read_header(const ModelFile& file, ModelCard& card) {
  card.purpose = stated_purpose(file);
  card.architecture = architecture_of(file);
  card.quantization = quantization_name(file);
  card.trained_context = file.metadata.integer(card.architecture + ".context_length").value_or(0);
  card.width = file.metadata.integer(card.architecture + ".embedding_length").value_or(0);
  for (const Tensor& tensor : file.tensors)
    card.parameters += tensor.matrix.rows * tensor.matrix.columns;
}

ModelCard card_of(const Service& service) {
  const ModelFile& file = service.model.file;
  ModelCard card{.name = service.options.name, .digest = service.options.digest};
  for (const auto& mapped : file.files) {
    card.bytes += mapped->bytes().size();
    card.modified = std::max(card.modified, mapped->status().modified.seconds);
  }
  if (card.digest.empty()) card.digest = file_digest(file.path, card.bytes, card.modified);
  read_header(file, card);
  card.purpose = service.options.purpose;
  return card;
}

std::string file_digest(const std::string& path, uint64_t bytes, int64_t modified) {
  hub::Digest digest = hub::Digest::sha256();
  digest.add(fmt::format("{} {} {}", bytes, modified, path));
  return digest.finish();
}

}  // namespace onebit::server
