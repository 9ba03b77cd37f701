#include "cli/flags/flags.h"

#include "base/fail.h"
#include "base/log.h"
#include "base/size.h"
#include "cli/platform.h"
#include "os/environment.h"

namespace onebit::cli {
namespace {

// Puts the flags that are added while it lives under a heading of the help.
class FlagGroup {
 public:
  FlagGroup(CLI::App& command, const char* heading)
      : defaults_(*command.option_defaults()), outer_(defaults_.get_group()) {
    defaults_.group(heading);
  }
  FlagGroup(const FlagGroup&) = delete;
  FlagGroup& operator=(const FlagGroup&) = delete;
  // NOLINTNEXTLINE(bugprone-exception-escape): group() throws only for a name that it never held.
  ~FlagGroup() { defaults_.group(outer_); }

 private:
  CLI::OptionDefaults& defaults_;
  const std::string outer_;
};

// Parses a logit bias as llama.cpp writes it: 15043+1, 15043-1.5 or 15043-inf.
LogitBias parse_bias(const std::string& text) {
  const size_t sign = text.find_first_of("+-");
  LogitBias bias;
  if (sign == std::string::npos || !CLI::detail::lexical_cast(text.substr(0, sign), bias.token) ||
      !CLI::detail::lexical_cast(text.substr(sign), bias.bias)) {
    fail(ErrorCode::kUsage,
         "--logit-bias '{}' is not a token id and a signed bias, such as 15043-1.5",
         printable(text));
  }
  return bias;
}

// A CLI11 check that refuses an empty path, such as an unset shell variable gives. It would
// otherwise look as if the flag were absent.
std::string check_path(const std::string& path) { return path.empty() ? "the path is empty" : ""; }

void set_samplers(const ParsedSamplers& parsed, SamplingOverrides& options) {
  if (!parsed.unknown.empty())
    fail(ErrorCode::kUsage, "'{}' names no sampler", printable(parsed.unknown.front()));
  options.samplers = parsed.samplers;
}

void add_cache_type_flag(CLI::App& command, const char* name, KvCacheType& type, const char* help) {
  const std::vector<std::string> names(std::begin(kKvCacheTypeNames), std::end(kKvCacheTypeNames));
  const auto set = [&type, names](const std::string& given) {
    type = static_cast<KvCacheType>(std::ranges::find(names, given) - names.begin());
  };
  command.add_option_function<std::string>(name, set, help)
      ->check(CLI::IsMember(names))
      ->default_str(names[0]);
}

void add_sampling_flags(CLI::App& command, SamplingOverrides& options) {
  const FlagGroup group(command, "Sampling (a default holds unless the model names its own)");
  for (const SamplingParameter& parameter : sampling_parameters()) {
    const auto set = [&options, name = parameter.name](double value) { options.set(name, value); };
    command.add_option_function<double>(parameter.flags, set, parameter.help)
        ->type_name(parameter.is_integer() ? "INT" : "FLOAT")
        ->default_str(fmt::format("{}", parameter.get({})));
  }
  const auto set_seed = [&](int64_t seed) {
    constexpr int64_t kLlamaRandomSeed = UINT32_MAX;
    options.seed.emplace();
    if (seed >= 0 && seed != kLlamaRandomSeed) options.seed->emplace(seed);
  };
  command.add_option_function<int64_t>("-s,--seed", set_seed, "Default, or -1: a random one");
  command.add_option_function<std::string>(
      "--samplers",
      [&](const std::string& list) { set_samplers(parse_sampler_list(list), options); },
      "The samplers in order, such as 'top_k;temperature'");
  command.add_option_function<std::string>(
      "--sampler-seq,--sampling-seq",
      [&](const std::string& letters) { set_samplers(parse_sampler_letters(letters), options); },
      "The samplers in order as letters, such as edkypmxt");

  using Texts = std::vector<std::string>;
  const auto set_breakers = [&](const Texts& given) {
    Texts& breakers = options.dry_sequence_breakers.emplace();
    for (const std::string& breaker : given)
      breaker == "none" ? breakers.clear() : breakers.push_back(breaker);
  };
  command
      .add_option_function<Texts>("--dry-sequence-breaker", set_breakers,
                                  "A string that ends a repeat for DRY, or none; may be repeated")
      ->allow_extra_args(false);
  const auto set_biases = [&](const Texts& biases) {
    if (!options.logit_bias) options.logit_bias.emplace();
    for (const std::string& bias : biases) options.logit_bias->push_back(parse_bias(bias));
  };
  command
      .add_option_function<Texts>("-l,--logit-bias", set_biases,
                                  "A token id and its bias, as ID+BIAS or ID-BIAS; may be repeated")
      ->allow_extra_args(false);
}

void add_npu_flags(CLI::App& command) {
  const FlagGroup group(command, "NPU");
  command.add_option("--npu-runtime", npu_options().runtime,
                     "FastFlowLM's or OpenFlowLM's program (default: flm or oflm)");
  command
      .add_option("--npu-timeout", npu_options().timeout,
                  "Seconds that the NPU's runtime may take to start, or stay silent")
      ->check(CLI::PositiveNumber)
      ->capture_default_str();
  const auto set_root = [](const std::string& root) { npu_options().root = root; };
  command.add_option_function<std::string>("--npu-root", set_root,
                                           "For tests: a stand-in for / in the search for the NPU");
}

}  // namespace

CLI::Validator size_in_bytes() {
  const auto convert = [](std::string& text) -> std::string {
    const std::optional<uint64_t> bytes = parse_size(text);
    if (!bytes) return fmt::format("'{}' is not a size, such as 6G or 800MB", printable(text));
    text = std::to_string(*bytes);
    return {};
  };
  return {convert, "SIZE"};
}

std::vector<std::string> split_list(const std::string& text) {
  std::vector<std::string> items(1);
  bool quoted = false;
  for (size_t i = 0; i < text.size(); ++i) {
    if (text[i] == '"' && quoted && text[i + 1] == '"') {
      items.back() += text[++i];
    } else if (text[i] == '"' && (quoted || items.back().empty())) {
      quoted = !quoted;
    } else if (text[i] == ',' && !quoted) {
      items.emplace_back();
    } else {
      items.back() += text[i];
    }
  }
  for (std::string& item : items) CLI::detail::trim(item);
  std::erase(items, "");
  return items;
}

CLI::App& add_command(CLI::App& app, const std::string& name, const std::string& summary,
                      ModelOptions& options, const std::function<void()>& work) {
  CLI::App& command = *app.add_subcommand(name, summary);
  command
      .add_option("MODEL,-m,--model,--hf-repo", options.model,
                  "A name from `onebit list` or its catalogue, a GGUF, a folder of safetensors, or "
                  "owner/repo[:QUANT] on Hugging Face (also after -hf)")
      ->required();
  command.add_option("--tokenizer", options.tokenizer,
                     "A tokenizer.json in place of the model's own");
  add_offline_flag(command);
  command.callback(work);
  return command;
}

void add_device_flags(CLI::App& command, ModelOptions& options) {
  add_lora_flags(command, options);
  const FlagGroup group(command, "Device and memory");
  command
      .add_option("--device", options.device.device,
                  "auto, cpu, gpu, npu, hybrid, or a numbered GPU such as CUDA1")
      ->capture_default_str();
  command.add_option("--gpu-backend", options.device.gpu_backend, "The API that drives the GPU")
      ->check(CLI::IsMember({"auto", "cuda", "hip", "vulkan"}))
      ->capture_default_str();
  command.add_option("--n-gpu-layers,--gpu-layers", options.device.gpu_layers,
                     "0 means the CPU (also -ngl)");
  command.add_option(
      "--isa", options.device.isa,
      "The CPU's kernels: reference, or a lower instruction set than the best found");
  command
      .add_option("-t,--threads", options.device.threads,
                  "CPU threads (default: the physical cores)")
      ->check(CLI::Range(-1, 1024));
  command
      .add_option("-c,--ctx-size", options.plan.context,
                  "Context size in tokens (default: the model's, or what fits)")
      ->check(CLI::Range(0, kMaxTokens));
  command
      .add_option("-b,--batch-size,--ubatch-size", options.plan.batch_rows,
                  "Prefill batch size in tokens (default: the device's choice)")
      ->check(CLI::Range(1, 16384));
  add_cache_type_flag(command, "--cache-type-k", options.plan.cache_types.keys,
                      "KV cache type for keys (also -ctk)");
  add_cache_type_flag(command, "--cache-type-v", options.plan.cache_types.values,
                      "KV cache type for values (also -ctv)");
  command
      .add_option("--memory-budget", options.plan.memory_budget,
                  "The most of the device's memory to use, such as 6G")
      ->transform(size_in_bytes());
  command.add_flag_function(
      "--ssd-streaming,!--no-ssd-streaming",
      [&](int64_t count) { options.plan.streams_experts = count > 0; },
      "Read routed experts from the disk as they are needed (default: if they do not fit)");
  add_npu_flags(command);
}

void add_reuse_flags(CLI::App& command, ModelOptions& options) {
  const FlagGroup group(command, "Speculation and saved state");
  const auto add = [&](const char* name, auto& value, const char* help) {
    return command.add_option(name, value, help);
  };
  options.plan.speculation.kind = Speculation::Kind::kLookup;
  add("--spec-type", options.spec_type, "none, lookup (the default), draft or draft-mtp");
  add("--model-draft,--spec-draft-model", options.draft_model,
      "A draft model with the same vocabulary (also -md)");
  add("--draft-max,--draft,--draft-n,--spec-draft-n-max", options.plan.speculation.max_draft_tokens,
      "The most draft tokens in a step")
      ->transform(CLI::Bound(0, 64))
      ->capture_default_str();
  command.add_flag("--draft-adapt,!--no-draft-adapt", options.plan.speculation.adapts,
                   "Draft only as many tokens as save time (the default)");

  StateOptions& state = options.plan.state;
  add("--cache-dir", state.cache_folder, "Save prompts' KV cache in this folder, for later runs");
  add("--cache-dir-size", state.cache_bytes, "The size limit of --cache-dir (default: 8G)")
      ->transform(size_in_bytes());
  add("--prefill-provider", state.provider,
      "A command that prefills long prompts, such as 'onebit prefill MODEL'");
  add("--prefill-timeout", state.provider_seconds, "Seconds that --prefill-provider may take")
      ->check(CLI::Range(0.001, 1e7))
      ->capture_default_str();
  const auto devices = std::make_shared<std::pair<std::string, std::string>>("gpu", "cpu");
  const CLI::Option* first = add("--prefill-device", devices->first,
                                 "With --device hybrid, the device that prefills long prompts")
                                 ->capture_default_str();
  const CLI::Option* second =
      add("--decode-device", devices->second, "With --device hybrid, the device that decodes")
          ->capture_default_str();
  command.parse_complete_callback([&options, devices, first, second] {
    if (options.device.device != "hybrid") {
      if (first->count() + second->count() > 0)
        fail(ErrorCode::kUsage, "--prefill-device and --decode-device need --device hybrid");
      return;
    }
    options.device.device = devices->second;
    if (options.plan.state.provider.empty())
      options.plan.state.prefill_device = DeviceOptions{.device = devices->first,
                                                        .threads = options.device.threads,
                                                        .gpu_backend = options.device.gpu_backend};
  });
}

void add_prompt_source_flags(CLI::App& command, PromptOptions& options) {
  command
      .add_option("-f,--file", options.files,
                  "A text file or a document, which precedes the prompt; may be repeated")
      ->allow_extra_args(false);
  command.add_flag("--no-stdin", options.no_stdin,
                   "Leave standard input unread, as in a shell loop that reads from it");
}

void add_prompt_flags(CLI::App& command, PromptOptions& options) {
  command.add_option_function<std::string>(
      "-p,--prompt", [&](const std::string& value) { options.text = value; },
      "The prompt, which follows any piped text and files");
  add_prompt_source_flags(command, options);
}

void add_offline_flag(CLI::App& command) {
  command.add_flag_callback(
      "--offline", [] { os::set_variable("HF_HUB_OFFLINE", "1"); },
      "Use only stored models, and never the network");
}

void add_system_file_flag(CLI::App& command, GenerationOptions& options) {
  const FlagGroup group(command, "Generation");
  command
      .add_option("--system-prompt-file", options.system_file,
                  "A file that holds the system message (also -sysf)")
      ->check(check_path)
      ->excludes("--system");
}

void add_generation_flags(CLI::App& command, GenerationOptions& options) {
  const FlagGroup group(command, "Generation");
  command
      .add_option("-n,--n-predict,--predict,--max-tokens", options.max_tokens,
                  "The most tokens in an answer (default: no limit)")
      ->check(CLI::Range(-2, kMaxTokens));
  command
      .add_option("-r,--reverse-prompt,--stop", options.stop,
                  "A stop string, which ends the answer; may be repeated")
      ->allow_extra_args(false);
  command.add_flag("--ignore-eos", options.ignore_eos, "Keep generating after an end token");
  command.add_option_function<std::string>(
      "--system-prompt,--system", [&](const std::string& value) { options.system = value; },
      "The system message (also -sys)");
  CLI::Option* chat_template = command.add_option(
      "--chat-template", options.template_source,
      "A built-in template's name, such as chatml, or Jinja, in place of the model's own");
  command
      .add_option("--chat-template-file", options.template_file,
                  "A Jinja template in place of the model's own")
      ->check(check_path)
      ->excludes(chat_template);
  command.add_option("--chat-template-kwargs", options.template_kwargs,
                     R"(Variables for the template, such as '{"enable_thinking":false}')");
  const std::vector<CLI::Option*> constraints{
      command.add_option("--grammar", options.grammar,
                         "A GBNF grammar that the answer must follow"),
      command.add_option("--grammar-file", options.grammar_file, "A file that holds the grammar")
          ->check(check_path),
      command.add_option("-j,--json-schema", options.json_schema,
                         "A JSON schema that the answer must follow"),
      command
          .add_option("--json-schema-file", options.json_schema_file,
                      "A file that holds the schema")
          ->check(check_path)};
  for (size_t i = 0; i < constraints.size(); ++i) {
    for (size_t j = 0; j < i; ++j) constraints[i]->excludes(constraints[j]);
  }
  command
      .add_option("--reasoning-budget", options.reasoning_budget,
                  "The most tokens of reasoning; 0 for none, -1 for no limit")
      ->check(CLI::Range(-1, kMaxTokens));
  add_sampling_flags(command, options.sampling);
}

}  // namespace onebit::cli
