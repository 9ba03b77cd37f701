// The command line: flags, and the exit status of each kind of failure.

#include <CLI/CLI.hpp>
#include <algorithm>
#include <cmath>
#include <new>

#include "base/fail.h"
#include "base/log.h"
#include "cli/commands.h"
#include "cli/llama_flags.h"
#include "cli/options.h"

namespace onebit::cli {
namespace {

constexpr int kMostTokens = 1 << 30;

struct Options {
  ModelOptions model;
  GenerationOptions generation;
  RunOptions run;
  TokenizeOptions tokenize;
  InfoOptions info;
  BenchOptions bench;
  bool gate = false;
  ServeOptions serve;
};

CLI::App& add_command(CLI::App& app, const std::string& name, const std::string& summary, ModelOptions& options,
                      const std::function<void()>& work) {
  CLI::App& command = *app.add_subcommand(name, summary);
  command
      .add_option("MODEL,-m,--model,--hf-repo", options.model,
                  "A GGUF, a folder of safetensors, owner/repo[:QUANT] (also after -hf) or a catalogue name")
      ->required();
  command.add_option("--tokenizer", options.tokenizer, "A tokenizer.json in place of the model's own");
  command.callback(work);
  return command;
}

void add_device_flags(CLI::App& command, ModelOptions& options) {
  command.add_option("--device", options.device.device, "auto, cpu, gpu, or a numbered GPU such as CUDA1")
      ->capture_default_str();
  command.add_option("--n-gpu-layers,--gpu-layers", options.device.gpu_layers, "0 means the CPU (also -ngl)");
  command.add_option("--isa", options.device.isa, "The CPU's kernels: avx2 or reference (default: the best found)");
  command.add_option("-t,--threads", options.device.threads, "CPU threads (default: the physical cores)")
      ->check(CLI::Range(-1, 1024));
  command.add_option("-c,--ctx-size", options.plan.context, "Context in tokens (default: the model's, or what fits)")
      ->check(CLI::Range(0, kMostTokens));
  command
      .add_option("-b,--batch-size,--ubatch-size", options.plan.batch_rows,
                  "Prompt tokens a step (default: the device's choice)")
      ->check(CLI::Range(1, 16384));
}

void add_prompt_flags(CLI::App& command, PromptOptions& options) {
  CLI::Option* text = command.add_option_function<std::string>(
      "-p,--prompt", [&](const std::string& value) { options.text = value; }, "The text (default: standard input)");
  command.add_option("-f,--file", options.file, "A file that holds the text")->excludes(text);
}

// llama.cpp's spelling: 15043+1, 15043-1.5, 15043-inf.
LogitBias parse_bias(const std::string& text) {
  const size_t sign = text.find_first_of("+-");
  LogitBias bias;
  if (sign == std::string::npos || !CLI::detail::lexical_cast(text.substr(0, sign), bias.token) ||
      !CLI::detail::lexical_cast(text.substr(sign), bias.bias)) {
    fail(ErrorCode::kUsage, "--logit-bias '{}' is not a token id and a signed bias, such as 15043-1.5",
         printable(text));
  }
  return bias;
}

void add_sampling_flags(CLI::App& command, SamplingOptions& options) {
  const auto add = [&](const char* name, auto& value, const char* help) {
    command.add_option(name, value, help)->capture_default_str()->group("Sampling");
  };
  add("--temp,--temperature", options.temperature, "0 always picks the likeliest token");
  add("--top-k", options.top_k, "Keep this many tokens; 0 keeps all");
  add("--top-p", options.top_p, "Keep the tokens that make up this probability");
  add("--min-p", options.min_p, "Drop tokens this much less likely than the best");
  add("--repeat-penalty", options.repeat_penalty, "Divides the logits of recent tokens");
  add("--presence-penalty", options.presence_penalty, "Subtracted once from the logits of recent tokens");
  add("--frequency-penalty", options.frequency_penalty, "Subtracted for each recent use of a token");
  add("--repeat-last-n", options.repeat_last_n, "How many tokens are recent; -1 for all");
  const auto set_seed = [&](int64_t seed) { options.seed = seed < 0 ? std::nullopt : std::optional<uint64_t>(seed); };
  command.add_option_function<int64_t>("-s,--seed", set_seed, "Default, or -1: a fresh one")->group("Sampling");
  const auto set_biases = [&](const std::vector<std::string>& biases) {
    for (const std::string& bias : biases) options.logit_bias.push_back(parse_bias(bias));
  };
  command
      .add_option_function<std::vector<std::string>>("-l,--logit-bias", set_biases,
                                                     "ID+BIAS or ID-BIAS; may be repeated")
      ->allow_extra_args(false)
      ->group("Sampling");
}

void add_generation_flags(CLI::App& command, GenerationOptions& options) {
  command
      .add_option("-n,--n-predict,--predict,--max-tokens", options.max_tokens,
                  "The most tokens in an answer (default: no limit)")
      ->check(CLI::Range(-1, kMostTokens));
  command.add_option("-r,--reverse-prompt,--stop", options.stop, "End the answer before this text; may be repeated")
      ->allow_extra_args(false);
  command.add_flag("--ignore-eos", options.ignore_end, "Go on past the model's end tokens");
  command.add_option_function<std::string>(
      "--system-prompt,--system", [&](const std::string& value) { options.system = value; },
      "The system message (also -sys)");
  command.add_option("--chat-template-file", options.template_file, "A Jinja template in place of the model's own");
  command.add_option("--chat-template-kwargs", options.template_kwargs,
                     R"(Variables for the template, such as '{"enable_thinking":false}')");
  add_sampling_flags(command, options.sampling);
}

void add_run(CLI::App& app, Options& options) {
  CLI::App& command = add_command(app, "run", "Answer one prompt", options.model, [&] {
    validate(options.generation.sampling);
    run(options.model, options.generation, options.run);
  });
  add_prompt_flags(command, options.run.prompt);
  add_generation_flags(command, options.generation);
  command.add_flag("--raw", options.run.raw, "Continue the text, without the chat template")
      ->excludes("--system", "--chat-template-file", "--chat-template-kwargs");
  CLI::Option* json = command.add_flag("--json", options.run.json, "Print one JSON object");
  command.add_option("--logprobs", options.run.logprobs, "Report this many of the likeliest ids for each token")
      ->check(CLI::Range(0, kMostTokens))
      ->needs(json);
  add_device_flags(command, options.model);
}

void add_chat(CLI::App& app, Options& options) {
  CLI::App& command = add_command(app, "chat", "Hold a conversation", options.model, [&] {
    validate(options.generation.sampling);
    chat(options.model, options.generation);
  });
  add_generation_flags(command, options.generation);
  add_device_flags(command, options.model);
}

void add_info(CLI::App& app, Options& options) {
  CLI::App& command = add_command(app, "info", "Show a model's metadata, check it, and size its memory", options.model,
                                  [&] { info(options.model, options.info); });
  command.add_flag("--json", options.info.json, "Print one JSON object");
  command.add_flag("--plan", options.info.plan, "List each op's device and kernel");
  add_device_flags(command, options.model);
}

void add_tokenize(CLI::App& app, Options& options) {
  CLI::App& command = add_command(app, "tokenize", "Print a text's token ids", options.model,
                                  [&] { tokenize(options.model, options.tokenize); });
  add_prompt_flags(command, options.tokenize.prompt);
  command.add_flag("--no-bos", options.tokenize.no_bos, "Leave the BOS token out");
  command.add_flag("--no-parse-special", options.tokenize.no_parse_special, "Treat control tokens as plain text");
}

void add_doctor(CLI::App& app, Options& options) {
  CLI::App& command = add_command(app, "doctor", "Show the devices, or check one's arithmetic", options.model,
                                  [&] { doctor(options.model, options.gate); });
  CLI::Option* gate =
      command.add_flag("--gate", options.gate, "Check the device against the float reference, and MODEL too if given");
  command.get_option("--model")->required(false)->needs(gate);
  add_device_flags(command, options.model);
}

void add_bench(CLI::App& app, Options& options) {
  BenchOptions& settings = options.bench;
  CLI::App& command =
      add_command(app, "bench", "Measure speed", options.model, [&] { bench(options.model, options.bench); });
  const auto add_list = [&](const char* name, std::vector<int>& values, const char* help, int least, int most) {
    command.add_option(name, values, help)
        ->delimiter(',')
        ->allow_extra_args(false)
        ->check(CLI::Range(least, most))
        ->capture_default_str();
  };
  add_list("-p,--n-prompt", settings.prompts, "Prompt lengths, separated by commas; 0 for none", 0, 1 << 24);
  add_list("-n,--n-gen", settings.generations, "Tokens to generate; 0 for none", 0, 1 << 24);
  add_list("-d,--n-depth", settings.depths, "Tokens already in the context", 0, 1 << 24);
  add_list("--parallel", settings.parallels, "Sequences at once (also -np)", 1, 1024);
  command.add_option("-r,--repetitions", settings.runs, "Runs of each test")
      ->check(CLI::Range(1, 10000))
      ->capture_default_str();
  command.add_option("-o,--output", settings.output, "Output format")
      ->check(CLI::IsMember({"md", "json"}))
      ->capture_default_str();
  CLI::Option* peer = command.add_option("--against", settings.peer, "A llama-bench to run in turn with each run");
  command
      .add_option("--against-args", settings.peer_arguments, "Further arguments for it, as in --against-args='-fa 1'")
      ->needs(peer);
  add_device_flags(command, options.model);
}

void add_network_flags(CLI::App& command, ServeOptions& options) {
  server::HttpOptions& http = options.server.http;
  server::AccessOptions& access = options.server.access;
  const auto add = [&](const char* name, auto& value, const char* help) {
    return command.add_option(name, value, help)->group("Network");
  };
  const auto add_list = [&](const char* name, std::vector<std::string>& values, const char* help) {
    add(name, values, help)->delimiter(',')->allow_extra_args(false);
  };
  add("--host", http.host, "The address to listen on")->capture_default_str();
  add("--port", http.port, "0 for any free one")->check(CLI::Range(0, 65535))->capture_default_str();
  add_list("--api-key", access.api_keys, "Keys that clients must give, separated by commas");
  add("--api-key-file", options.api_key_file, "A file of such keys, one on each line");
  add_list("--allowed-hosts", access.hosts, "Further Host names that a server on loopback answers to");
  add_list("--cors-origins", access.cors_origins, "Origins whose pages may use the server, or *");
  add("--max-connections", http.connections, "Past this, idle ones are closed and new ones refused")
      ->check(CLI::Range(1, 1 << 20))
      ->capture_default_str();
  add("--timeout", http.timeout, "Seconds that a client may stay idle, take to send a request, or not read")
      ->check(CLI::Range(0.1, 1e9))
      ->capture_default_str();
  add("--sse-ping-interval", http.heartbeat, "Seconds of quiet before a stream gets a comment; 0 for never")
      ->check(CLI::Range(-1.0, 1e9))
      ->capture_default_str();
}

void add_scheduling_flags(CLI::App& command, ModelOptions& model, ServeOptions& options) {
  const auto add = [&](const char* name, int& value, const char* help, int least, int most) {
    return command.add_option(name, value, help)->check(CLI::Range(least, most))->group("Scheduling");
  };
  add("--parallel", options.sequences, "Sequences at once (also -np; default: 16 on a CPU, 32 on a GPU)", -1, 1024);
  add("--max-queue", options.server.queue, "Further requests that may wait", 0, 1 << 20)->capture_default_str();
  add("--cache-tokens", model.plan.cache_tokens, "Tokens that all sequences share (default: one context)", 0,
      kMostTokens);
  command.remove_option(command.get_option("--batch-size"));
  add("--ubatch-size", model.plan.batch_rows, "Tokens a step (also -ub; default: the device's choice)", 1, 16384);
  add("-b,--batch-size", options.most_rows, "A ceiling on that", 1, kMostTokens);
  add("--mixed-batch-size", options.mixed_rows,
      "Tokens a step while any sequence is generating (default: 32 on a CPU, 512 on a GPU)", 1, 16384);
  command.add_option("--stall-timeout", options.server.stall_seconds, "Seconds in one step before /health gives 503")
      ->check(CLI::Range(0.001, 1e9))
      ->capture_default_str()
      ->group("Scheduling");
  const CLI::IsMember cache_types({"f16", "q8_0"});
  command.add_option("--cache-type-k", options.key_type, "For cached keys (also -ctk)")->check(cache_types);
  command.add_option("--cache-type-v", options.value_type, "For cached values (also -ctv)")->check(cache_types);
}

void add_serve(CLI::App& app, Options& options) {
  ServeOptions& settings = options.serve;
  CLI::App& command = add_command(app, "serve", "Serve the OpenAI API over HTTP", options.model, [&] {
    validate(options.generation.sampling);
    serve(options.model, options.generation, options.serve);
  });
  command.footer("llama-server's other flags are ignored, with a line in the log, or refused if they change results.");
  command.add_option("-a,--alias", settings.server.model_name, "The model's name in replies");
  add_generation_flags(command, options.generation);
  command.remove_option(command.get_option("--system"));
  command.add_option("--reasoning", settings.reasoning, "Sets the template's enable_thinking (also -rea)")
      ->check(CLI::IsMember({"on", "off", "auto"}));
  command.add_flag("--embeddings,--embedding", settings.embeddings, "Serve embeddings, and no text");
  command.add_option("--pooling", settings.pooling, "For embeddings (default: the model's own, else last)")
      ->check(CLI::IsMember({"mean", "cls", "last"}))
      ->needs("--embeddings");
  command.add_flag("--cache-prompt,!--no-cache-prompt", settings.server.defaults.reuse_prefix, "Reuse prefixes");
  command.add_flag("--slots,!--no-slots", settings.server.slots, "Serve /slots");
  add_device_flags(command, options.model);
  add_network_flags(command, settings);
  add_scheduling_flags(command, options.model, settings);
}

// llama.cpp has flags of several letters behind one dash, which CLI11 cannot declare. The result is in reverse order,
// as CLI11 wants it.
std::vector<std::string> respelled_arguments(const std::vector<std::string>& given) {
  const std::map<std::string, std::string> long_forms{{"-hf", "--hf-repo"},     {"-np", "--parallel"},
                                                      {"-ub", "--ubatch-size"}, {"-sys", "--system"},
                                                      {"-dev", "--device"},     {"-ngl", "--n-gpu-layers"}};
  const std::set<std::string> take_text{"-p",       "--prompt",       "-r", "--stop", "--reverse-prompt",
                                        "--system", "--system-prompt"};
  std::vector<std::string> arguments;
  for (const std::string& argument : given) {
    const auto found = long_forms.find(argument);
    const bool is_text = !arguments.empty() && take_text.contains(arguments.back());
    arguments.emplace_back(found != long_forms.end() && !is_text ? found->second : argument);
  }
  std::ranges::reverse(arguments);
  return arguments;
}

int dispatch(int argc, char** argv) {
  std::vector<std::string> arguments(argv + std::min(argc, 1), argv + argc);
  // Lemonade can also find a back end by llama-server's own name.
  const std::string_view program = argc > 0 ? argv[0] : "";
  if (program.ends_with("onebit-server") || program.ends_with("llama-server")) {
    if (std::ranges::count(arguments, "--version") > 0) {
      std::cout << "version: " ONEBIT_VERSION " (onebit)\n";
      return 0;
    }
    arguments.insert(arguments.begin(), "serve");
  }
  if (!arguments.empty() && arguments[0] == "serve") arguments = adapt_llama_flags(arguments);

  CLI::App app("Runs local language models, 1-bit and ternary ones fastest.", "onebit");
  app.set_version_flag("--version", "onebit " ONEBIT_VERSION);
  app.require_subcommand(0, 1);
  Options options;
  for (const auto add : {add_run, add_chat, add_serve, add_info, add_tokenize, add_bench, add_doctor})
    add(app, options);
  // Launchers and aliases put their users' flags after their own, to override them.
  for (CLI::App* command : app.get_subcommands({})) {
    for (CLI::Option* option : command->get_options()) {
      if (option->get_expected_max() == 1 && !option->get_positional()) option->take_last();
    }
  }
  add_store_commands(app);
  try {
    app.parse(respelled_arguments(arguments));
  } catch (const CLI::Success& request) {
    return app.exit(request);
  } catch (const CLI::ParseError& error) {
    fail(ErrorCode::kUsage, "{} (see --help)", error.what());
  }
  if (!app.get_subcommands().empty()) return 0;
  std::cerr << app.help();
  return 2;
}

}  // namespace
}  // namespace onebit::cli

int main(int argc, char** argv) {
  using namespace onebit;
  try {
    return cli::dispatch(argc, argv);
  } catch (const Error& error) {
    log_error(error.what());
    return error.code() == ErrorCode::kUsage ? 2 : error.code() == ErrorCode::kOutOfMemory ? 3 : 1;
  } catch (const std::bad_alloc&) {
    log_error("out of memory");
    return 3;
  } catch (const std::exception& error) {
    log_error(error.what());
    return 1;
  }
}
