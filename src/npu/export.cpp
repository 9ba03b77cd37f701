#include "npu/export.h"

#include "base/fail.h"
#include "base/log.h"
#include "base/memory.h"
#include "engine/core/container.h"
#include "formats/gguf/writer.h"
#include "hub/disk.h"
#include "npu/repack.h"
#include "npu/stage.h"
#include "os/file.h"
#include "os/process.h"
#include "tokenizer/corrections.h"

namespace onebit {
namespace {

namespace fs = std::filesystem;

class Scratch {
 public:
  Scratch(const std::string& output, int step)
      : path(fmt::format("{}.{}-{}.tmp", (fs::path(output) / "").parent_path().string(),
                         os::process_id(), step)) {}
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch() { os::remove_file(path); }

  const std::string path;
};

ModelFile open(const std::string& path, const ExportOptions& options) {
  ModelFile model = open_container(path, options.tokenizer);
  if (options.container == Container::kQ4nx || !options.tokenizer.empty())
    correct_known_faults(model.metadata);
  if (!options.tokenizer.empty()) replace_tokenizer(options.tokenizer, model.metadata);
  const bool sharded = model.metadata.integer("split.count") > 1;
  for (const char* key : {"split.no", "split.count", "split.tensors.count"}) {
    if (sharded) model.metadata.erase(key);
  }
  return model;
}

uint64_t write_gguf(const ModelFile& model, const std::string& path) {
  GgufWriter writer(path, model.metadata, model.tensors);
  for (const Tensor& tensor : model.tensors) {
    writer.write({tensor.matrix.data, tensor.matrix.bytes()});
    tensor.release_rows(0, tensor.matrix.rows);
  }
  return writer.finish();
}

void write(const ModelFile& model, const ExportOptions& options) {
  const std::string architecture = model.metadata.string("general.architecture").value_or("");
  const uint64_t bytes = options.container == Container::kGguf ? write_gguf(model, options.output)
                         : options.container == Container::kOnebp
                             ? write_onebp(model, options.output)
                             : npu::write_q4nx(model, options.output, options.progress);
  log_info(fmt::format("Wrote {}: {}, to {}", format_bytes(bytes), printable(architecture),
                       printable(options.output, 400)));
  if (const std::string refusal = npu::why_not_run(architecture);
      options.container == Container::kQ4nx && !refusal.empty()) {
    log_warning(refusal + "; this folder runs on onebit's CPU and GPU");
  }
}

}  // namespace

void export_model(const std::string& model, const ExportOptions& options) {
  std::optional<Type> type = options.type;
  if (options.container == Container::kQ4nx &&
      std::exchange(type, {}).value_or(Type::kQ4_1) != Type::kQ4_1) {
    fail(ErrorCode::kUsage, "Q4NX's matrices are always Q4_1, so it takes no other --type");
  }
  const bool is_other = is_q4nx_folder(model) || onebp_version(model);
  const bool is_local = is_other || (hub::is_file(model) && !model.ends_with(".safetensors"));
  const bool is_plain = !is_other && options.tokenizer.empty();
  if (is_plain && options.container == Container::kGguf)
    return convert_model(model, options.output, type, {options.progress});
  for (const fs::path& input :
       is_q4nx_folder(model) ? hub::children(model) : std::vector<fs::path>{model}) {
    if (std::error_code ignored; !fs::equivalent(input, options.output, ignored)) continue;
    fail(ErrorCode::kUsage, "the output, {}, is the source itself; give it another name",
         options.output);
  }
  if (is_local && !type) return write(open(model, options), options);

  const Scratch converted(options.output, 1);
  if (!is_other) {
    convert_model(model, converted.path, type, {options.progress});
    return write(open(converted.path, options), options);
  }
  const Scratch unpacked(options.output, 0);
  write_gguf(open(model, options), unpacked.path);
  const bool is_last = options.container == Container::kGguf;
  convert_model(unpacked.path, is_last ? options.output : converted.path, type, {options.progress});
  if (!is_last) write(open_gguf(converted.path), options);
}

}  // namespace onebit
