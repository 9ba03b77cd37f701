// The command `prefill`: it runs token ids through a model and writes their KV cache as a state
// file. It is the program that --prefill-provider expects.

#include <cstdint>

#include "base/fail.h"

#include "base/overwrite.h"
#include "cli/flags/options.h"
#include "cli/model_defaults.h"
#include "cli/output.h"
#include "cli/platform.h"
#include "engine/core/lora.h"
#include "engine/state/state_file.h"
#include "formats/json.h"
#include "os/terminal.h"

namespace onebit::cli {
namespace {

constexpr size_t kMaxInputBytes = size_t{64} << 20;

std::vector<Token> parse_ids(std::string_view text) {
  std::vector<Token> tokens;
  for (const JsonField id : JsonField::parse(text, "the JSON array of token ids")) {
    if (!id) id.must_be("a token id");
    tokens.push_back(static_cast<Token>(*id.integer(0, INT32_MAX)));
  }
  return tokens;
}

}  // namespace

void prefill(const ModelOptions& model_options, const PrefillOptions& options) {
  if (options.output.empty() && os::is_terminal(stdout))
    fail(ErrorCode::kUsage, "the state is binary: use -o FILE or a pipe");
  if (options.ids_file == "-" && os::is_terminal(stdin))
    fail(ErrorCode::kUsage, "no token ids given: use -f FILE or standard input");
  std::vector<Token> tokens = parse_ids(read_plain_text(options.ids_file, kMaxInputBytes));
  if (std::ssize(tokens) < kPageTokens)
    fail(ErrorCode::kBadInput, "a state has at least {} tokens, and the input has {}", kPageTokens,
         tokens.size());
  tokens.resize(tokens.size() / kPageTokens * kPageTokens);  // a state holds whole KV pages

  ModelOptions with_adapters = model_options;
  apply_model_adapters(with_adapters);
  Runtime runtime(with_adapters, platform());
  if (!options.output.empty()) {
    std::vector<std::string> inputs{options.ids_file, model_options.tokenizer, model_options.model};
    for (const auto& shard : runtime.model().file.files) inputs.push_back(shard->path());
    for (const LoraOption& adapter : with_adapters.adapters) inputs.push_back(adapter.path);
    require_not_input(options.output, inputs);
  }
  if (model_options.plan.context == 0)
    runtime.plan_options.context = static_cast<int>(tokens.size());
  const auto engine = runtime.load();
  std::optional<AtomicFile> file;
  if (!options.output.empty()) file.emplace(options.output, AtomicFile::Access::kPrivate);
  engine->run({.prompt = tokens, .max_tokens = 0});
  const auto write = [&](std::span<const uint8_t> bytes) {
    const std::string_view text(reinterpret_cast<const char*>(bytes.data()), bytes.size());
    file ? file->write(text) : print(text);
    return true;
  };
  const Model& model = runtime.model();
  const int saved = engine->state().save(
      tokens, write, {.adapters = lora_digest(model, default_lora_scales(model))});
  if (saved == 0) fail(ErrorCode::kOutOfMemory, "there was no memory in which to keep the state");
  if (file) file->commit();
}

}  // namespace onebit::cli
