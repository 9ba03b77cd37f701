// The flags of `bench`.

#include "base/fail.h"
#include "cli/commands/bench.h"
#include "cli/commands/commands.h"
#include "cli/flags/arguments.h"
#include "cli/flags/flags.h"

namespace onebit::cli {
namespace {

// Applies the flags that --vs gives to a copy of `options`.
ModelOptions changed_by(const std::string& flags, ModelOptions options) {
  CLI::App parser;
  parser.set_help_flag();
  parser.add_option("-m,--model", options.model);
  add_device_flags(parser, options);
  try {
    Arguments arguments = CLI::detail::split_up(flags);
    for (std::string& argument : arguments) CLI::detail::remove_quotes(argument);
    respell_flags(arguments);
    parser.parse(Arguments(arguments.rbegin(), arguments.rend()));
  } catch (const CLI::ParseError& error) {
    fail(ErrorCode::kUsage, "--vs takes -m and the flags of the device: {}", error.what());
  }
  return options;
}

}  // namespace

void add_bench_command(CLI::App& app) {
  static struct {
    ModelOptions model;
    BenchOptions bench;
    std::optional<std::string> rival_flags;
  } options;
  BenchOptions& settings = options.bench;
  CLI::App& command =
      add_command(app, "bench", "Measure prefill and decode speed", options.model, [] {
        if (options.rival_flags)
          options.bench.rival = changed_by(*options.rival_flags, options.model);
        bench(options.model, options.bench);
      });
  const auto add_list = [&](const char* name, std::vector<int>& values, const char* help, int min,
                            int max) {
    command.add_option(name, values, help)
        ->delimiter(',')
        ->allow_extra_args(false)
        ->check(CLI::Range(min, max))
        ->capture_default_str();
  };
  add_list("-p,--n-prompt", settings.prompts, "Prompt lengths, separated by commas; 0 for none", 0,
           1 << 24);
  add_list("-n,--n-gen", settings.generations, "Tokens to generate; 0 for none", 0, 1 << 24);
  add_list("-d,--n-depth", settings.depths, "Tokens already in the context", 0, 1 << 24);
  add_list("--parallel", settings.parallels, "Sequences at once (also -np)", 1, 1024);
  command.add_option("-r,--repetitions", settings.runs, "Runs of each test")
      ->check(CLI::Range(1, 10000))
      ->capture_default_str();
  command.add_option("-o,--output", settings.output, "Output format")
      ->check(CLI::IsMember({"md", "json"}))
      ->capture_default_str();
  CLI::Option* peer =
      command.add_option("--against", settings.peer, "A llama-bench to run in turn with each run");
  command
      .add_option("--against-args", settings.peer_arguments,
                  "Extra arguments for that llama-bench, as in --against-args='-fa 1'")
      ->needs(peer);
  command
      .add_option_function<std::string>(
          "--vs", [](const std::string& flags) { options.rival_flags = flags; },
          "Run onebit with these flags changed in turn with each run, as in --vs '-t 1' or --vs "
          "'-m other.gguf'")
      ->excludes(peer);
  add_device_flags(command, options.model);
}

}  // namespace onebit::cli
