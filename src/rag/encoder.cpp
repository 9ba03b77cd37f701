#include "rag/encoder.h"

#include <fmt/core.h>
#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>
#include <filesystem>
#include <utility>

#include "engine/core/encoder.h"
#include "tokenizer/utf8.h"

namespace onebit::rag {

namespace {

// A hash of all that decides a document's vector, apart from the weights.
uint64_t hash_settings(const Model& model, const EncoderInputs& inputs) {
  uint64_t hash = static_cast<uint64_t>(inputs.pooling().value_or(Pooling::kMean));
  const auto add = [&](std::string_view bytes) {
    hash = XXH3_64bits_withSeed(bytes.data(), bytes.size(), hash);
  };
  add(inputs.document_prefix());
  if (const auto* vocabulary = model.file.metadata.strings("tokenizer.ggml.tokens")) {
    for (const std::string& token : *vocabulary) add(token);
  }
  return hash;
}

std::string encoder_stamp(const Model& model, const EncoderInputs& inputs) {
  std::string stamp = fmt::format("{:016x}", hash_settings(model, inputs));
  for (const auto& file : model.file.files) {
    const os::FileStatus status = file->status();
    stamp += fmt::format(" {} {} {} {}.{}", status.device, status.inode, status.bytes,
                         status.changed.seconds, status.changed.nanoseconds);
  }
  return stamp;
}

}  // namespace

int count_tokens(const Tokenizer& tokenizer, std::string_view text, bool with_special) {
  return static_cast<int>(tokenizer.encode(text, {.add_bos = with_special}).size());
}

size_t fitting_bytes(const Tokenizer& tokenizer, std::string_view text, int max_tokens,
                     bool with_special) {
  const size_t min_size = text.empty() ? 0 : first_char(text).size;
  size_t size = truncate_utf8(text, std::max(max_tokens, 1) * kMaxBytesPerToken).size();
  while (size > min_size) {
    const int tokens = count_tokens(tokenizer, text.substr(0, size), with_special);
    if (tokens <= max_tokens) break;
    size = truncate_utf8(text, size * std::max(max_tokens, 0) / tokens).size();
  }
  return std::max(size, min_size);
}

bool Encoder::fits(std::string_view text) const {
  const bool worth_counting = text.size() <= 4 * kMaxBytesPerToken * window;
  return worth_counting && count_tokens(tokenizer, text, true) <= window;
}

std::string Encoder::truncated(std::string_view text) const {
  return std::string(fits(text) ? text
                                : text.substr(0, fitting_bytes(tokenizer, text, window, true)));
}

Encoder make_encoder(const std::string& name, const Model& model, const EncoderInputs& inputs,
                     Encoder::Embed embed) {
  return {.name = name,
          .tokenizer = model.tokenizer,
          .window = inputs.window(),
          .query_prefix = inputs.query_prefix(),
          .document_prefix = inputs.document_prefix(),
          .embed = std::move(embed),
          .fingerprint = [&model, &inputs] { return encoder_fingerprint(model, inputs); },
          .stamp = [&model, &inputs] { return encoder_stamp(model, inputs); }};
}

// Indexes store the fingerprint, so changing this hash makes every index embed its chunks again.
std::string encoder_fingerprint(const Model& model, const EncoderInputs& inputs) {
  uint64_t hash = hash_settings(model, inputs);
  const auto add = [&](std::string_view bytes) {
    hash = XXH3_64bits_withSeed(bytes.data(), bytes.size(), hash);
  };
  for (const Tensor& tensor : model.file.tensors) {
    add(tensor.name);
    const Matrix& matrix = tensor.matrix;
    add({reinterpret_cast<const char*>(matrix.row(0)),
         reinterpret_cast<const char*>(matrix.row(matrix.rows))});
    tensor.release_rows(0, matrix.rows);
  }
  return fmt::format("{:016x}", hash);
}

// Only the folder's symbolic links are resolved. The file keeps its name, because the other shards
// of a split model are found by that name.
std::string absolute_model_name(const std::string& model) {
  namespace fs = std::filesystem;
  std::error_code error;
  if (!fs::exists(model, error)) return model;
  fs::path path = fs::absolute(model);
  if (!path.has_filename()) path = path.parent_path();
  return (fs::canonical(path.parent_path()) / path.filename()).lexically_normal().string();
}

}  // namespace onebit::rag
