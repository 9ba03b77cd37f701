#include "convert/convert.h"

#include <algorithm>
#include <filesystem>
#include <future>
#include <thread>

#include "base/fail.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/overwrite.h"
#include "convert/plan.h"
#include "formats/gguf/gguf.h"
#include "formats/gguf/writer.h"
#include "formats/onebp/onebp.h"
#include "models/container.h"
#include "models/import/checkpoint.h"
#include "models/vision/import.h"
#include "os/file.h"
#include "os/process.h"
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
    {Type::kF32, 0},    {Type::kF16, 1},   {Type::kQ4_0, 2},  {Type::kQ4_1, 3},
    {Type::kQ5_1, 9},   {Type::kQ8_0, 7},  {Type::kQ5_0, 8},  {Type::kQ4_K, 14},
    {Type::kQ5_K, 16},  {Type::kQ6_K, 18}, {Type::kBF16, 32}, {Type::kTQ1_0, 36},
    {Type::kTQ2_0, 37}, {Type::kQ1_0, 40}, {Type::kQ2_0, 41}};

bool is_checkpoint(const std::string& path) {
  std::error_code ignored;
  return fs::is_directory(path, ignored) && !is_q4nx_folder(path);
}

// Throws if writing `output` would replace an input: the source with its shards or subfolders, or
// the tokenizer with the settings beside it.
void protect_inputs(const std::string& source, const ConvertOptions& options,
                    const std::vector<std::unique_ptr<MappedFile>>& files,
                    const std::string& output) {
  std::vector<std::string> inputs{source, options.tokenizer};
  for (const auto& file : files) inputs.push_back(file->path());
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(source, ignored)) {
    // A Q4NX folder from an earlier conversion may lie in the source's folder, and is not an input.
    if (entry.is_directory(ignored) && !is_q4nx_folder(entry.path().string()) &&
        !fs::is_empty(entry.path(), ignored)) {
      inputs.push_back(entry.path().string());
    }
  }
  if (!options.tokenizer.empty()) {
    const fs::path folder = fs::absolute(options.tokenizer).parent_path();
    for (const fs::directory_entry& entry : fs::directory_iterator(folder, ignored)) {
      if (entry.path().extension() == ".json" || entry.path().extension() == ".jinja")
        inputs.push_back(entry.path().string());
    }
  }
  // An output folder may hold other files, such as the source, so only those that Q4NX writes are
  // checked.
  if (!fs::is_directory(output, ignored)) return require_not_input(output, inputs);
  for (const fs::directory_entry& entry : fs::directory_iterator(output, ignored)) {
    if (entry.path().extension() == ".json" || entry.path().filename() == kQ4nxWeights)
      require_not_input(entry.path().string(), inputs);
  }
}

void apply_options(const ConvertOptions& options, Metadata& metadata) {
  if (!options.tokenizer.empty()) {
    correct_known_faults(metadata);
    replace_tokenizer(options.tokenizer, metadata);
  }
  if (!options.name.empty()) metadata.set("general.name", MetaValue::string(options.name));
  if (metadata.integer("split.count") > 1) {
    for (const char* key : {"split.no", "split.count", "split.tensors.count"}) metadata.erase(key);
  }
}

Source open_source(const std::string& path, const ConvertOptions& options) {
  Source source;
  if (options.mmproj && !is_checkpoint(path))
    fail(ErrorCode::kUsage, "--mmproj needs a model's safetensors, and {} is no such folder", path);
  if (is_checkpoint(path)) {
    source = options.mmproj ? models::open_tower_checkpoint(path) : models::open_checkpoint(path);
    std::error_code ignored;
    source.metadata.set("general.name",
                        MetaValue::string(fs::canonical(path, ignored).filename().string()));
  } else {
    ModelFile model = open_container(path, options.tokenizer);
    source = {std::move(model.metadata), {}, std::move(model.files)};
    for (Tensor& tensor : model.tensors) source.tensors.push_back({std::move(tensor)});
  }
  apply_options(options, source.metadata);
  return source;
}

// Whether the conversion only changes the container, and so keeps every tensor's type and bytes,
// and the keys that describe the file.
bool is_verbatim(const std::string& source, const ConvertOptions& options) {
  if (options.type || is_checkpoint(source)) return false;
  return options.onebp || is_q4nx_folder(source) || onebp_version(source);
}

TypePlan keep_types(const Source& source) {
  TypePlan plan;
  for (const SourceTensor& each : source.tensors)
    plan.choices.push_back({each.tensor.matrix.type, true});
  return plan;
}

// Sets the keys that describe the output file. general.file_type is the type that was asked for, or
// else the commonest among the matrices.
void describe_file(const std::vector<Tensor>& tensors, std::optional<Type> wanted,
                   Metadata& metadata) {
  std::map<Type, int> counts;
  for (const Tensor& tensor : tensors)
    counts[tensor.matrix.type] += tensor.shape.size() > 1 ? 1 : 0;
  if (!wanted && !counts.empty()) {
    wanted =
        std::ranges::max_element(counts, {}, [](const auto& entry) { return entry.second; })->first;
  }
  for (const char* key : {"general.file_type", "general.alignment", "oxibonsai.quant_format",
                          "split.no", "split.count", "split.tensors.count"}) {
    metadata.erase(key);  // these keys describe the source file, not the model
  }
  for (const auto& [type, id] : kFileTypes) {
    if (type == wanted) metadata.set("general.file_type", MetaValue::u32(id));
  }
  metadata.set("general.quantization_version", MetaValue::u32(2));
}

// Encodes rows [first, end) into `out`. Returns whether all were 1-bit or ternary already, and so
// were not rounded; false for a float type.
bool encode_rows(const SourceTensor& source, Type type, int64_t first, int64_t end, uint8_t* out) {
  const int64_t columns = source.tensor.matrix.columns;
  std::vector<float> scratch(columns);
  bool kept = true;
  for (int64_t row = first; row < end; ++row, out += row_bytes(type, columns)) {
    kept &= encode_source_row(source, row, type, scratch.data(), out);
  }
  return kept;
}

// Encodes or copies tensors into the output file a few megabytes at a time, and reports progress.
class TensorStream {
 public:
  TensorStream(TensorWriter& writer, const ConvertOptions& options, uint64_t total_weights)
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

  // Encodes on several threads. Returns whether every row was 1-bit or ternary already, and so was
  // not rounded; false for a float type.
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

  TensorWriter& writer_;
  const ConvertOptions& options_;
  uint64_t total_;
  uint64_t done_ = 0;
  int64_t threads_ = 1;
  std::vector<uint8_t> buffer_;
};

// Writes all tensors as planned, commits the file, and returns its size.
uint64_t write_tensors(TensorWriter&& writer, const Source& source, const TypePlan& plan,
                       const ConvertOptions& options, uint64_t weights) {
  std::ranges::for_each(plan.notes, log_info);
  std::ranges::for_each(plan.warnings, log_warning);
  TensorStream stream(writer, options, weights);
  // The tensors whose 1-bit or ternary type held the rows that plan_types() sampled, but rounded
  // some of the others.
  std::vector<std::string> rounded;
  for (size_t i = 0; i < source.tensors.size(); ++i) {
    const SourceTensor& each = source.tensors[i];
    const TypeChoice& choice = plan.choices[i];
    if (choice.copy) {
      stream.copy(each.tensor.matrix);
    } else if (!stream.encode(each, choice.type) && choice.lossless) {
      // The BitNet checkpoint declares this matrix ternary, so rounding it is an error.
      if (is_marked_ternary(each)) {
        fail(ErrorCode::kBadInput,
             "tensor {} is marked as ternary, but some of its rows are not; convert the model to "
             "F16",
             printable(each.tensor.name));
      }
      rounded.push_back(each.tensor.name);
    }
    each.release();
  }
  for (const auto& file : source.files) file->require_intact();
  const uint64_t bytes = writer.finish();
  if (!rounded.empty()) {
    log_warning(fmt::format(
        "some rows were not 1-bit or ternary and were rounded, which can ruin a model: in {} of "
        "the tensors, the first being {}",
        rounded.size(), printable(rounded.front())));
  }
  return bytes;
}

struct ScratchFile {
  const std::string path;
  ~ScratchFile() { os::remove_file(path); }
};

}  // namespace

std::string ConvertResult::summary() const {
  std::string counts;
  for (const auto& [type, count] : tensors)
    counts += fmt::format("{}{} {}", counts.empty() ? "" : ", ", count, type_info(type).name);
  return fmt::format("Wrote {}: {}, {:.0f} million weights; tensors: {}", format_bytes(bytes),
                     printable(architecture), static_cast<double>(weights) / 1e6, counts);
}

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
  Source model = open_source(source, options);
  protect_inputs(source, options, model.files, output);
  const bool verbatim = is_verbatim(source, options);
  const TypePlan plan = verbatim ? keep_types(model) : plan_types(model, options.type);

  ConvertResult result{model.metadata.string("general.architecture").value_or("")};
  std::vector<Tensor> tensors;
  for (size_t i = 0; i < model.tensors.size(); ++i) {
    Matrix& matrix = tensors.emplace_back(model.tensors[i].tensor).matrix;
    matrix.type = plan.choices[i].type;
    result.weights += matrix.rows * matrix.columns;
    ++result.tensors[matrix.type];
  }
  if (!verbatim) describe_file(tensors, options.type, model.metadata);
  const auto write = [&](TensorWriter&& writer) {
    return write_tensors(std::move(writer), model, plan, options, result.weights);
  };
  result.bytes = options.onebp ? write(OnebpWriter(output, model.metadata, tensors))
                               : write(GgufWriter(output, model.metadata, tensors));
  return result;
}

void convert_with(const std::string& source, const std::string& output,
                  const ConvertOptions& options,
                  const std::function<void(const ModelFile&)>& write) {
  if (!is_checkpoint(source)) {
    ModelFile model = open_container(source, options.tokenizer);
    protect_inputs(source, options, model.files, output);
    if (options.tokenizer.empty()) correct_known_faults(model.metadata);
    apply_options(options, model.metadata);
    return write(model);
  }
  protect_inputs(source, options, {}, output);
  const std::string stem = (fs::path(output) / "").parent_path().string();
  const ScratchFile scratch{fmt::format("{}.{}.tmp", stem, os::process_id())};
  convert(source, scratch.path, options);
  ModelFile model = open_gguf(scratch.path);
  // Unlinking the file while it is mapped means that not even a killed process leaves it behind.
  // Where the system forbids that, the destructor removes it.
  os::remove_file(scratch.path);
  correct_known_faults(model.metadata);
  write(model);
}

}  // namespace onebit
