#include "cli/session.h"

#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstring>
#include <set>

#include "base/fail.h"
#include "base/log.h"
#include "cli/progress.h"
#include "gate/gate.h"
#include "hub/settings.h"

namespace onebit::cli {
namespace {

constexpr size_t kMostPromptBytes = 256 << 20;
constexpr size_t kMostTemplateBytes = 1 << 20;

std::string product_kernels(const Program& program, const Plan& plan) {
  std::set<std::string> names;
  for (size_t i = 0; i < program.nodes.size(); ++i) {
    if (std::holds_alternative<Linear>(program.nodes[i].op)) names.insert(plan.kernels[i]);
  }
  std::string text;
  for (const std::string& name : names) text += (text.empty() ? "" : "; ") + name;
  return text;
}

}  // namespace

ModelFile fetch_and_open(const ModelOptions& options) {
  return open_model_file(local_model_path(options.model), options.tokenizer);
}

std::unique_ptr<Engine> start_engine(const Model& model, Backend& backend, const PlanOptions& options) {
  const Plan plan = make_plan(model.graph, backend, options);
  require_fit(plan, backend);
  const int context = plan.limits.context;
  const int trained = model.graph.trained_context;
  std::string reason;
  if (options.context == 0) {
    reason = context == trained ? ", the model's own" : fmt::format(", what fits of the model's {}", trained);
  }
  log_info(fmt::format("device: {}, {} ({})", backend.device(), backend.description(),
                       product_kernels(model.graph.program, plan)));
  log_info(fmt::format("context: {} tokens{} ({})", context, reason, itemise(plan.memory)));
  if (context > trained) {
    log_warning(fmt::format("the model was trained on {} tokens, and its answers degrade past them", trained));
  }
  if (!backend.is_proven()) gate::check_once(backend, hub::settings_from_environment().onebit_cache, ONEBIT_VERSION);
  return std::make_unique<Engine>(model, backend, plan);
}

ChatTemplate chat_template(const Model& model, const GenerationOptions& options) {
  if (options.template_file.empty()) return ChatTemplate::from_metadata(model.file.metadata, model.tokenizer);
  return ChatTemplate::from_source(read_text_file(options.template_file, kMostTemplateBytes), model.tokenizer);
}

std::vector<Message> opening_messages(const GenerationOptions& options) {
  if (!options.system) return {};
  return {{"system", *options.system}};
}

Request make_request(std::vector<Token> prompt, const GenerationOptions& options) {
  return {.prompt = std::move(prompt),
          .max_tokens = options.max_tokens < 0 ? std::nullopt : std::optional(options.max_tokens),
          .sampling = options.sampling,
          .stop = options.stop,
          .ignore_end = options.ignore_end};
}

std::string read_prompt(const PromptOptions& options) {
  if (options.text) return *options.text;
  if (options.file.empty() && isatty(STDIN_FILENO) != 0) {
    fail(ErrorCode::kUsage, "no text given: use -p TEXT, -f FILE or standard input");
  }
  return read_text_file(options.file.empty() ? "-" : options.file, kMostPromptBytes);
}

void print(std::string_view text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) == text.size() && std::fflush(stdout) == 0) return;
  fail(ErrorCode::kIo, "cannot write to standard output: {}", std::strerror(errno));
}

void log_outcome(const Outcome& outcome) {
  if (outcome.reason == FinishReason::kContext) log_warning("the context is full, so the answer is cut short; see -c");
  const std::string cached = outcome.cached_tokens > 0 ? fmt::format(" ({} cached)", outcome.cached_tokens) : "";
  log_info(fmt::format("prompt: {} tokens{}, {:.1f} tokens/s; answer: {} tokens, {:.1f} tokens/s",
                       outcome.prompt_tokens, cached, outcome.prompt_rate(), outcome.tokens.size(),
                       outcome.generation_rate()));
}

}  // namespace onebit::cli
