// The commands `run` and `tokenize`.

#include <optional>

#include "base/fail.h"
#include "cli/answer.h"
#include "cli/model_defaults.h"
#include "cli/output.h"
#include "cli/platform.h"

namespace onebit::cli {

void run(ModelOptions model_options, GenerationOptions generation, const RunOptions& options) {
  apply_model_defaults(model_options, generation);
  model_options.vision.wanted = !generation.images.empty();
  // The model is opened early only if the prompt is long enough that its tokens need counting.
  std::optional<Runtime> runtime;
  const auto open = [&]() -> const Runtime& {
    return runtime ? *runtime : runtime.emplace(model_options, platform());
  };
  const std::string text =
      read_prompt(options.prompt, options.raw ? PromptStyle::kPlain : PromptStyle::kMessage,
                  [&](std::string_view start) { open().require_prompt_fits(start); });
  if (text.empty() && !options.raw) fail(ErrorCode::kUsage, "the prompt is empty");
  answer_prompt(open(), text, generation, options);
}

void tokenize(const ModelOptions& model_options, const TokenizeOptions& options) {
  const std::string text = read_prompt(options.prompt, PromptStyle::kExact);
  const Tokenizer tokenizer =
      Tokenizer::from_metadata(runtime::open_file(model_options, platform()).metadata);
  std::string ids;
  for (const Token token : tokenizer.encode(
           text, {.add_bos = !options.no_bos, .parse_special = !options.no_parse_special})) {
    ids += (ids.empty() ? "" : ", ") + std::to_string(token);
  }
  print("[" + ids + "]\n");
}

}  // namespace onebit::cli
