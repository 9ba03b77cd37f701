#include "convert/convert.h"

#include <algorithm>
#include <filesystem>
#include <future>
#include <thread>

#include "base/fail.h"
#include "base/log.h"
#include "base/memory.h"
#include "convert/encoder.h"
#include "convert/plan.h"
#include "formats/gguf/gguf.h"
#include "formats/gguf/writer.h"
#include "quant/encode.h"
#include "tokenizer/corrections.h"
#include "tokenizer/tokenizer_json.h"

namespace onebit {
namespace {

namespace fs = std::filesystem;

constexpr int kMaxThreads = 64;
constexpr int64_t kWeightsPerTask = int64_t{1} << 20;
constexpr size_t kBytesPerCopy = size_t{8} << 20;

// llama.cpp's values of general.file_type.
constexpr std::pair<Type, uint32_t> kFileTypes[] = {
    {Type::kF32, 0},   {Type::kF16, 1},   {Type::kQ4_0, 2},  {Type::kQ4_1, 3},   {Type::kQ5_1, 9},
    {Type::kQ4_1, 3},  {Type::kQ5_1, 9},  {Type::kQ8_0, 7},  {Type::kQ5_0, 8},   {Type::kQ4_K, 14},
    {Type::kQ5_K, 16}, {Type::kQ6_K, 18}, {Type::kBF16, 32}, {Type::kTQ1_0, 36}, {Type::kTQ2_0, 37},
    {Type::kQ1_0, 40}, {Type::kQ2_0, 41}};

void refuse_to_replace(const std::string& input, const std::string& output) {
  if (std::error_code ignored; fs::equivalent(input, output, ignored)) {
    fail(ErrorCode::kUsage, "the output, {}, is the source itself; give it another name", output);
  }
}

Source open_folder(const std::string& folder, const std::string& output) {
  Source source = is_encoder_config(folder + "/config.json") ? open_encoder_folder(folder)
                                                             : open_transformers_folder(folder);
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, ignored)) {
    const fs::path extension = entry.path().extension();
    if (extension == ".safetensors" || extension == ".json")
      refuse_to_replace(entry.path().string(), output);
  }
  import_tokenizer(folder, source.tensors.front().tensor.matrix.rows, source.metadata);
  source.metadata.set("general.name",
                      MetaValue::string(fs::canonical(folder, ignored).filename().string()));
  return source;
}

Source open_file(const std::string& path, const std::string& output) {
  ModelFile model = open_gguf(path);
  refuse_to_replace(path, output);
  refuse_to_replace(model.path, output);
  Source source{std::move(model.metadata), {}, std::move(model.files)};
  for (Tensor& tensor : model.tensors) source.tensors.push_back({std::move(tensor)});
  // These describe the source's container, not the model.
  for (const char* key : {"split.no", "split.count", "split.tensors.count", "general.alignment",
                          "oxibonsai.quant_format"}) {
    source.metadata.erase(key);
  }
  return source;
}

Source open_source(const std::string& path, const std::string& output,
                   const ConvertOptions& options) {
  std::error_code ignored;
  Source source =
      fs::is_directory(path, ignored) ? open_folder(path, output) : open_file(path, output);
  if (!options.tokenizer.empty()) {
    correct_known_faults(source.metadata);
    replace_tokenizer(options.tokenizer, source.metadata);
  }
  if (!options.name.empty()) source.metadata.set("general.name", MetaValue::string(options.name));
  return source;
}

// The file's type is the one that was asked for, or else that of most of its matrices.
void set_file_type(const std::vector<Tensor>& tensors, std::optional<Type> wanted,
                   Metadata& metadata) {
  std::map<Type, int> counts;
  for (const Tensor& tensor : tensors)
    counts[tensor.matrix.type] += tensor.shape.size() > 1 ? 1 : 0;
  if (!wanted && !counts.empty()) {
    wanted =
        std::ranges::max_element(counts, {}, [](const auto& entry) { return entry.second; })->first;
  }
  metadata.erase("general.file_type");
  for (const auto& [type, id] : kFileTypes) {
    if (type == wanted) metadata.set("general.file_type", MetaValue::u32(id));
  }
  metadata.set("general.quantization_version", MetaValue::u32(2));
}

// Returns whether every row was kept as it is.
bool encode_rows(const SourceTensor& source, Type type, int64_t first, int64_t end, uint8_t* out) {
  const int64_t columns = source.tensor.matrix.columns;
  std::vector<float> scratch(columns);
  bool kept = true;
  for (int64_t row = first; row < end; ++row, out += row_bytes(type, columns)) {
    kept &= encode_source_row(source, row, type, scratch.data(), out);
  }
  return kept;
}

// Sends tensors to the file a few megabytes at a time.
class TensorStream {
 public:
  TensorStream(GgufWriter& writer, const ConvertOptions& options, uint64_t total_weights)
      : writer_(writer), options_(options), total_(total_weights) {
    const auto cores = static_cast<int>(std::thread::hardware_concurrency());
    threads_ = std::clamp(options.threads > 0 ? options.threads : cores, 1, kMaxThreads);
    advance(0);
  }

  void copy(const Matrix& matrix) {
    for (size_t at = 0; at < matrix.bytes(); at += kBytesPerCopy) {
      writer_.write({matrix.data + at, std::min(kBytesPerCopy, matrix.bytes() - at)});
    }
    advance(matrix.rows * matrix.columns);
  }

  // Returns whether every row was kept as it is.
  bool encode(const SourceTensor& source, Type type) {
    const Matrix& matrix = source.tensor.matrix;
    const size_t stride = row_bytes(type, matrix.columns);
    const int64_t share =
        std::min(ceil_div(kWeightsPerTask, matrix.columns), ceil_div(matrix.rows, threads_));
    bool kept = true;
    for (int64_t first = 0; first < matrix.rows; first += share * threads_) {
      const int64_t end = std::min(first + share * threads_, matrix.rows);
      buffer_.resize((end - first) * stride);
      std::vector<std::future<bool>> tasks;
      for (int64_t row = first + share; row < end; row += share) {
        tasks.push_back(std::async(std::launch::async, encode_rows, std::cref(source), type, row,
                                   std::min(row + share, end), &buffer_[(row - first) * stride]));
      }
      kept &= encode_rows(source, type, first, std::min(first + share, end), buffer_.data());
      for (std::future<bool>& task : tasks) kept &= task.get();
      writer_.write(buffer_);
      advance((end - first) * matrix.columns);
    }
    return kept;
  }

 private:
  void advance(uint64_t weights) {
    done_ += weights;
    if (options_.progress) options_.progress(done_, total_);
  }

  GgufWriter& writer_;
  const ConvertOptions& options_;
  uint64_t total_;
  uint64_t done_ = 0;
  int64_t threads_ = 1;
  std::vector<uint8_t> buffer_;
};

}  // namespace

std::vector<Type> convertible_types() {
  std::vector<Type> types;
  for (const TypeInfo& info : all_types()) {
    if (can_encode(info.type)) types.push_back(info.type);
  }
  return types;
}

ConvertResult convert(const std::string& source, const std::string& output,
                      const ConvertOptions& options) {
  if (options.type && !can_encode(*options.type)) {
    fail(ErrorCode::kUsage, "type {} can be read but not written; Q2_0 holds the same weights",
         type_info(*options.type).name);
  }
  Source model = open_source(source, output, options);
  const TypePlan plan = plan_types(model, options.type);

  ConvertResult result{model.metadata.string("general.architecture").value_or("")};
  std::vector<Tensor> tensors;
  for (size_t i = 0; i < model.tensors.size(); ++i) {
    Matrix& matrix = tensors.emplace_back(model.tensors[i].tensor).matrix;
    matrix.type = plan.choices[i].type;
    result.weights += matrix.rows * matrix.columns;
    ++result.tensors[matrix.type];
  }
  set_file_type(tensors, options.type, model.metadata);
  GgufWriter writer(output, model.metadata, tensors);
  std::ranges::for_each(plan.notes, log_info);
  std::ranges::for_each(plan.warnings, log_warning);

  TensorStream stream(writer, options, result.weights);
  std::vector<std::string>
      changed;  // tensors that the plan, which sees only a sample, took to be kept
  for (size_t i = 0; i < tensors.size(); ++i) {
    const TypeChoice& choice = plan.choices[i];
    if (choice.copy) {
      stream.copy(tensors[i].matrix);
    } else if (!stream.encode(model.tensors[i], choice.type) && choice.lossless) {
      changed.push_back(tensors[i].name);
    }
    model.tensors[i].release();
  }
  result.bytes = writer.finish();
  if (!changed.empty()) {
    log_warning(
        fmt::format("some rows were not 1-bit or ternary and were rounded, which can ruin a model: "
                    "in {} of the "
                    "tensors, the first being {}",
                    changed.size(), printable(changed.front())));
  }
  return result;
}

}  // namespace onebit
