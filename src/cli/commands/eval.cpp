// The commands `eval perplexity`, `kld`, `choice` and `needle`.

#include <nlohmann/json.hpp>

#include "base/fail.h"
#include "chat/chat_format.h"
#include "cli/commands/commands.h"
#include "cli/flags/flags.h"
#include "cli/model_defaults.h"
#include "cli/output.h"
#include "cli/platform.h"
#include "cli/progress.h"
#include "eval/choice.h"
#include "eval/needle.h"
#include "eval/perplexity.h"
#include "tokenizer/keys.h"

namespace onebit::cli {
namespace {

using Json = nlohmann::ordered_json;

constexpr int kDefaultWindow = 512;
constexpr size_t kMaxQuestionBytes = size_t{256} << 20;

struct EvalOptions {
  ModelOptions model;
  ModelOptions reference{.device = {.device = ""}};
  PromptOptions text;  // for perplexity and kld
  std::string file;    // the questions of `choice`, or the filler text of `needle`
  bool json = false;
  int limit = 0;  // the most windows or questions to score; 0 for all
  bool no_bos = false;
  eval::NeedleOptions needle{.depths = {0, 25, 50, 75, 100}};
};

// Opens a model with a context of `context` tokens, or 0 to choose it later. Throws for an encoder
// model.
std::unique_ptr<Runtime> open_language_model(ModelOptions options, int context) {
  options.plan.context = context;
  apply_model_adapters(options);
  auto runtime = std::make_unique<Runtime>(options, platform());
  if (is_causal(runtime->model().graph.program)) return runtime;
  fail(ErrorCode::kUnsupported, "{} is an encoder, and predicts no text", options.model);
}

int window_of(const EvalOptions& options) {
  return options.model.plan.context > 0 ? options.model.plan.context : kDefaultWindow;
}

void report(const EvalOptions& options, const Json& result, const std::string& text) {
  print(options.json ? result.dump(-1, ' ', false, Json::error_handler_t::replace) + "\n" : text);
}

void perplexity(const EvalOptions& options) {
  const std::string text = read_prompt(options.text, PromptStyle::kPlain);
  const int length = window_of(options);
  const auto runtime = open_language_model(options.model, length);
  const eval::Windows windows =
      eval::cut_windows(runtime->model().tokenizer, text, length, options.limit);
  const auto engine = runtime->load();
  const auto [result, tokens] = eval::perplexity(*engine, windows, task_progress("Scoring"));
  report(options,
         {{"perplexity", result.value},
          {"standard_error", result.error},
          {"tokens", tokens},
          {"windows", windows.size()},
          {"n_ctx", length},
          {"device", runtime->device().name}},
         fmt::format("perplexity: {:.4f} ± {:.4f} ({} tokens scored, in {} windows of {})\n",
                     result.value, result.error, tokens, windows.size(), length));
}

// The options of the reference model of `eval kld`: those of the model under test, with what the
// --reference flags change. Its KV cache is always FP16.
ModelOptions reference_of(const EvalOptions& options) {
  const ModelOptions& given = options.reference;
  const bool other_device = !given.device.device.empty() || !given.device.isa.empty();
  if (given.model.empty() && !other_device && options.model.plan.cache_types == KvCacheTypes{})
    fail(ErrorCode::kUsage,
         "nothing to compare with: give --reference, --reference-device or --reference-isa, or a "
         "quantized KV cache");
  ModelOptions reference = options.model;
  reference.plan.cache_types = {};
  if (!given.model.empty()) reference.model = given.model;
  if (other_device)
    reference.device = {given.device.device.empty() ? "auto" : given.device.device,
                        given.device.isa, reference.device.threads};
  return reference;
}

void divergence(const EvalOptions& options) {
  const ModelOptions reference_options = reference_of(options);
  const std::string text = read_prompt(options.text, PromptStyle::kPlain);
  const int length = window_of(options);
  const auto runtime = open_language_model(options.model, length);
  const auto reference_runtime = open_language_model(reference_options, length);
  const Model& model = runtime->model();
  const Model& reference = reference_runtime->model();
  const eval::Windows windows = eval::cut_windows(model.tokenizer, text, length, options.limit);
  if (model.graph.vocabulary != reference.graph.vocabulary ||
      windows != eval::cut_windows(reference.tokenizer, text, length, options.limit)) {
    fail(ErrorCode::kBadInput,
         "the two models have different vocabularies ({} and {} tokens) or give the text different "
         "tokens, so their predictions cannot be compared",
         model.graph.vocabulary, reference.graph.vocabulary);
  }
  const auto engine = runtime->load();
  const auto reference_engine = reference_runtime->load();
  const eval::Divergence result =
      eval::divergence(*engine, *reference_engine, windows, task_progress("Comparing"));
  report(options,
         {{"mean", result.mean.value},
          {"standard_error", result.mean.error},
          {"median", result.median},
          {"p99", result.percentile_99},
          {"max", result.maximum},
          {"top_token_agreement", result.top_agreement.value},
          {"perplexity", result.perplexity.value},
          {"reference_perplexity", result.reference_perplexity.value},
          {"tokens", result.tokens},
          {"windows", windows.size()},
          {"n_ctx", length},
          {"device", runtime->device().name},
          {"reference_device", reference_runtime->device().name}},
         fmt::format("KL divergence: mean {:.6f} ± {:.6f}, median {:.6f}, 99th percentile {:.6f}, "
                     "maximum {:.6f}\n"
                     "top-token agreement: {:.2f}% ± {:.2f}% of {} tokens\nperplexity: {:.4f}, "
                     "against the reference's {:.4f}\n",
                     result.mean.value, result.mean.error, result.median, result.percentile_99,
                     result.maximum, 100 * result.top_agreement.value,
                     100 * result.top_agreement.error, result.tokens, result.perplexity.value,
                     result.reference_perplexity.value));
}

std::string describe_accuracy(const char* name, int64_t right, int64_t total) {
  const eval::Accuracy share = eval::accuracy(right, total);
  return fmt::format("{}: {:.1f}% ({} of {}; 95% interval {:.1f}% to {:.1f}%)\n", name,
                     100 * share.value, right, total, 100 * share.low, 100 * share.high);
}

void put_accuracy(Json& result, const std::string& key, int64_t right, int64_t total) {
  const eval::Accuracy share = eval::accuracy(right, total);
  result[key] = share.value;
  result[key + "_interval"] = {share.low, share.high};
}

void choice(const EvalOptions& options) {
  std::vector<eval::Question> questions =
      eval::parse_questions(read_plain_text(options.file, kMaxQuestionBytes), options.file);
  if (options.limit > 0) questions.resize(std::min<size_t>(questions.size(), options.limit));
  const auto runtime = open_language_model(options.model, options.model.plan.context);
  const Model& model = runtime->model();
  const int context =
      options.model.plan.context > 0 ? options.model.plan.context : model.graph.trained_context;
  std::vector<eval::EncodedQuestion> encoded;
  int longest = 0;
  for (const eval::Question& question : questions) {
    encoded.push_back(eval::encode_question(model.tokenizer, question, !options.no_bos, context));
    longest = std::max(longest, encoded.back().length());
  }
  runtime->plan_options.context = longest;
  const auto engine = runtime->load();
  const auto progress = task_progress("Answering");
  Json answers = Json::array();
  int64_t right = 0;
  int64_t right_normalised = 0;
  double chance = 0;
  for (const eval::Question& question : questions) {
    const eval::Answer answer = eval::answer(*engine, question, encoded[answers.size()]);
    right += answer.chosen == question.answer ? 1 : 0;
    right_normalised += answer.chosen_normalised == question.answer ? 1 : 0;
    chance += 1.0 / static_cast<double>(question.choices.size() * questions.size());
    answers.push_back({{"line", question.line},
                       {"layout", question.layout},
                       {"answer", question.answer},
                       {"chosen", answer.chosen},
                       {"chosen_normalised", answer.chosen_normalised},
                       {"log_likelihoods", answer.log_likelihoods}});
    progress(answers.size(), questions.size());
  }
  const int64_t total = std::ssize(questions);
  Json result{{"questions", total}, {"chance", chance}, {"device", runtime->device().name}};
  put_accuracy(result, "accuracy", right, total);
  put_accuracy(result, "accuracy_normalised", right_normalised, total);
  result["answers"] = std::move(answers);
  report(options, result,
         describe_accuracy("accuracy", right, total) +
             describe_accuracy("normalised by length", right_normalised, total) +
             fmt::format("chance: {:.1f}%\n", 100 * chance));
}

std::string needle_table(const eval::NeedleOptions& options,
                         const std::vector<eval::NeedleTrial>& trials) {
  std::string table = "tokens \\ depth";
  for (const int depth : options.depths) table += fmt::format("{:>7}%", depth);
  auto trial = trials.begin();
  for (const int length : options.lengths) {
    table += fmt::format("\n{:>14}", length);
    for (size_t i = 0; i < options.depths.size(); ++i, trial += options.trials) {
      const auto found =
          std::ranges::count(trial, trial + options.trials, true, &eval::NeedleTrial::found);
      table += fmt::format("{:>8}", fmt::format("{}/{}", found, options.trials));
    }
  }
  return table + "\n";
}

void needle(const EvalOptions& options) {
  eval::NeedleOptions settings = options.needle;
  if (!options.file.empty())
    settings.haystack =
        read_prompt({.files = {options.file}, .no_stdin = true}, PromptStyle::kPlain);
  if (!options.file.empty() && settings.haystack.empty())
    fail(ErrorCode::kBadInput, "{} is empty", options.file);
  const auto runtime = open_language_model(options.model, options.model.plan.context);
  const Model& model = runtime->model();
  const int given = options.model.plan.context;
  const int room =
      (given > 0 ? given : model.graph.trained_context) - eval::NeedleOptions::kAnswerTokens;
  if (settings.lengths.empty()) {
    const int longest = std::max(given > 0 ? room : std::min(room, 4096), 4);
    settings.lengths = {longest / 4, longest / 2, longest};
  }
  const int longest = std::ranges::max(settings.lengths);
  if (longest > room)
    fail(ErrorCode::kUsage, "a length of {} leaves no room to answer in a context of {}; see -c",
         longest, room + eval::NeedleOptions::kAnswerTokens);
  settings.sampling = model_sampling_defaults(model.file.metadata);
  settings.make_prompt = [&](const std::string& message) {
    return model.tokenizer.encode(message + "\nThe secret number is", {.add_bos = true});
  };
  if (model.file.metadata.find(tokenizer_key::kChatTemplate) != nullptr) {
    settings.make_prompt =
        [format = ChatFormat(model.file.metadata, model.tokenizer)](const std::string& message) {
          return format.prepare({.turns = {{Role::kUser, message}}, .thinking = {.enabled = false}})
              .prompt.tokens;
        };
  }
  runtime->plan_options.context = longest + eval::NeedleOptions::kAnswerTokens;
  const auto engine = runtime->load();
  const std::vector<eval::NeedleTrial> trials =
      eval::find_needles(*engine, model.tokenizer, settings, task_progress("Searching"));
  const int64_t found = std::ranges::count(trials, true, &eval::NeedleTrial::found);
  Json result{{"found", found}, {"device", runtime->device().name}};
  put_accuracy(result, "accuracy", found, std::ssize(trials));
  for (const eval::NeedleTrial& trial : trials) {
    result["trials"].push_back({{"length", trial.length},
                                {"depth", trial.depth},
                                {"prompt_tokens", trial.prompt_tokens},
                                {"secret", trial.secret},
                                {"reply", trial.reply},
                                {"found", trial.found}});
  }
  report(options, result,
         needle_table(settings, trials) + describe_accuracy("found", found, std::ssize(trials)));
}

void add_needle_flags(CLI::App& command, EvalOptions& options) {
  eval::NeedleOptions& settings = options.needle;
  command.add_option("-f,--file", options.file,
                     "The text to hide the fact in (default: generated sentences)");
  command
      .add_option("--lengths", settings.lengths,
                  "Prompt lengths, separated by commas (default: a quarter, half and all of -c, or "
                  "of 4096)")
      ->delimiter(',')
      ->allow_extra_args(false)
      ->check(CLI::Range(1, 1 << 24));
  command.add_option("--depths", settings.depths, "Where the fact lies, in percent")
      ->delimiter(',')
      ->allow_extra_args(false)
      ->check(CLI::Range(0, 100))
      ->capture_default_str();
  command.add_option("--trials", settings.trials, "Trials for each length and depth")
      ->check(CLI::Range(1, 1000))
      ->capture_default_str();
  command.add_option("-s,--seed", settings.seed, "The seed of the sentences and the numbers")
      ->capture_default_str();
}

}  // namespace

void add_eval_commands(CLI::App& app) {
  static EvalOptions options;
  CLI::App& group = *app.add_subcommand("eval", "Measure a model's quality")->require_subcommand(1);
  const auto add = [&](const char* name, const char* summary,
                       void (*work)(const EvalOptions&)) -> CLI::App& {
    CLI::App& command = add_command(group, name, summary, options.model, [work] { work(options); });
    command.add_flag("--json", options.json, "Print one JSON object");
    add_device_flags(command, options.model);
    return command;
  };
  CLI::App& single = add("perplexity", "Measure perplexity on a text", perplexity);
  CLI::App& pair =
      add("kld", "Measure the KL divergence from another model, or another device", divergence);
  for (CLI::App* command : {&single, &pair}) {
    add_prompt_flags(*command, options.text);
    command->get_option("--ctx-size")->description("Tokens in a window (default: 512)");
    command->add_option("--chunks", options.limit, "The most windows (default: all)")
        ->check(CLI::Range(-1, kMaxTokens));
  }
  pair.add_option("--reference", options.reference.model,
                  "The MODEL to compare with (default: the same)");
  pair.add_option("--reference-device", options.reference.device.device, "The reference's device");
  pair.add_option("--reference-isa", options.reference.device.isa,
                  "The reference's CPU kernels, such as reference");

  CLI::App& questions = add("choice", "Measure accuracy on multiple-choice questions", choice);
  questions
      .add_option("-f,--file", options.file,
                  "JSON Lines or CSV, laid out as MMLU, ARC or HellaSwag")
      ->required();
  questions.add_option("--limit", options.limit, "Score only this many questions, from the first")
      ->check(CLI::Range(1, kMaxTokens));
  questions.add_flag("--no-bos", options.no_bos, "Leave the BOS token out");
  add_needle_flags(
      add("needle", "Test whether it finds a fact in a long text (needle in a haystack)", needle),
      options);
}

}  // namespace onebit::cli
