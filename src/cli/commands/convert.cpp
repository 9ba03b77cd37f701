// `onebit convert`.

#include <CLI/CLI.hpp>
#include <atomic>
#include <filesystem>
#include <memory>

#include "base/fail.h"
#include "base/log.h"
#include "base/memory.h"
#include "cli/commands/commands.h"
#include "cli/flags/flags.h"
#include "cli/progress.h"
#include "convert/convert.h"
#include "hub/resolve.h"
#include "npu/repack.h"
#include "npu/stage.h"
#include "os/terminal.h"

namespace onebit::cli {
namespace {

struct Arguments {
  std::string model;
  std::string output;
  std::string type;
  std::string format;
  std::string tokenizer;
  bool mmproj = false;
};

std::atomic<bool> stop_requested;

// Returns a progress callback that throws once Ctrl-C or SIGTERM has arrived, so that unwinding
// removes the partial output.
ProgressFn stoppable_progress_bar() {
  os::on_stop_request([] { stop_requested = true; });
  return [bar = progress_bar()](const Progress& progress) {
    if (stop_requested) fail(ErrorCode::kIo, "the conversion was stopped, and wrote nothing");
    if (bar) bar(progress);
  };
}

void write_q4nx(const ModelFile& model, const std::string& folder, const ProgressFn& progress) {
  const std::string architecture = model.metadata.string("general.architecture").value_or("");
  const uint64_t bytes = npu::write_q4nx(model, folder, progress);
  log_info(fmt::format("Wrote {}: {}, to {}", format_bytes(bytes), printable(architecture),
                       printable(folder, 400)));
  if (const std::string refusal = npu::why_not_run(architecture); !refusal.empty())
    log_warning(refusal + "; this folder runs on onebit's CPU and GPU");
}

void run(const Arguments& arguments) {
  const std::string& output = arguments.output;
  const bool q4nx = arguments.format == "q4nx";
  std::optional<Type> type;
  if (!arguments.type.empty()) type = parse_convertible_type(arguments.type);
  if (q4nx && type.value_or(Type::kQ4_1) != Type::kQ4_1)
    fail(ErrorCode::kUsage, "Q4NX's matrices are always Q4_1, so it takes no other --type");
  if (const std::filesystem::path folder = std::filesystem::path(output).parent_path();
      !q4nx && !folder.empty() && !std::filesystem::is_directory(folder)) {
    fail(ErrorCode::kNotFound, "cannot write {}: there is no folder {}", output, folder.string());
  }

  const ModelSource source = find_model_source(arguments.model, {progress_bar()});
  const ProgressFn progress = stoppable_progress_bar();
  const ConvertOptions options{
      .type = type && !q4nx ? type : source.type,
      .name = source.name,
      .tokenizer = arguments.tokenizer,
      .progress = [&](uint64_t done,
                      uint64_t total) { progress({"Converting", done, total, false}); },
      .onebp = arguments.format.empty() ? output.ends_with(".1bp") : arguments.format == "1bp",
      .mmproj = arguments.mmproj};
  if (!q4nx) return log_info(convert(source.path, output, options).summary());
  convert_with(source.path, output, options,
               [&](const ModelFile& model) { write_q4nx(model, output, progress); });
}

}  // namespace

void add_convert_command(CLI::App& app) {
  const auto arguments = std::make_shared<Arguments>();
  CLI::App* command = app.add_subcommand("convert", "Write a model as GGUF, 1BP or Q4NX");
  command
      ->add_option("MODEL,-m,--model,--hf-repo", arguments->model,
                   "A model's file or folder, owner/repo or a catalogue name")
      ->required();
  command
      ->add_option("-o,--output,--outfile", arguments->output,
                   "The file to write, or the folder for Q4NX")
      ->required();
  command
      ->add_option("--format", arguments->format,
                   "Default: 1bp for a name that ends in .1bp, and otherwise gguf")
      ->check(CLI::IsMember({"gguf", "1bp", "q4nx"}));
  command->add_option("--tokenizer", arguments->tokenizer,
                      "A tokenizer.json in place of the model's own");
  command->add_option("--type,--outtype", arguments->type,
                      "F16, Q8_0, Q4_K, ...; without it, weights keep their values");
  command
      ->add_flag("--mmproj", arguments->mmproj, "Write the vision tower's GGUF, not the text model")
      ->excludes("--format", "--tokenizer");
  add_offline_flag(*command);
  command->callback([arguments] { run(*arguments); });
}

}  // namespace onebit::cli
