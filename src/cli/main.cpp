// The program's entry point: it declares the commands, parses the command line, and turns each kind
// of failure into an exit status.

#include <CLI/CLI.hpp>
#include <algorithm>
#include <iostream>
#include <map>
#include <new>
#include <set>

#include "base/fail.h"
#include "base/log.h"
#include "cli/commands/commands.h"
#include "cli/flags/flags.h"
#include "cli/flags/llama_flags.h"
#include "cli/flags/options.h"
#include "cli/model_defaults.h"
#include "os/terminal.h"

namespace onebit::cli {
namespace {

struct Options {
  ModelOptions model;
  ModelOptions plain_model;  // for the commands that generate no text, so have no speculation
  PrefillOptions prefill;
  GenerationOptions generation;
  RunOptions run;
  TokenizeOptions tokenize;
  InfoOptions info;
  bool gate = false;
};

void add_run(CLI::App& app, Options& options) {
  CLI::App& command = add_command(app, "run", "Answer one prompt", options.model, [&] {
    validate(options.generation.sampling);
    apply_model_defaults(options.model, options.generation);
    run(options.model, options.generation, options.run);
  });
  add_prompt_flags(command, options.run.prompt);
  add_generation_flags(command, options.generation);
  add_system_file_flag(command, options.generation);
  command.add_flag("--raw", options.run.raw, "Continue the text, without the chat template")
      ->excludes("--system", "--system-prompt-file", "--chat-template-file",
                 "--chat-template-kwargs");
  CLI::Option* json = command.add_flag("--json", options.run.json, "Print one JSON object");
  command
      .add_option("--logprobs", options.run.logprobs,
                  "Report this many top log-probabilities for each token")
      ->check(CLI::Range(0, kMaxTokens))
      ->needs(json);
  add_device_flags(command, options.model);
  add_reuse_flags(command, options.model);
}

void add_chat(CLI::App& app, Options& options) {
  CLI::App& command = add_command(app, "chat", "Hold a conversation", options.model, [&] {
    validate(options.generation.sampling);
    apply_model_defaults(options.model, options.generation);
    chat(options.model, options.generation);
  });
  add_generation_flags(command, options.generation);
  add_system_file_flag(command, options.generation);
  add_device_flags(command, options.model);
  add_reuse_flags(command, options.model);
}

void add_prefill(CLI::App& app, Options& options) {
  CLI::App& command = add_command(
      app, "prefill", "Prefill a JSON array of token ids, and write their KV cache as a state file",
      options.plain_model, [&] { prefill(options.plain_model, options.prefill); });
  command.add_option("-f,--file", options.prefill.ids_file, "The ids (default: standard input)");
  command.add_option("-o,--output", options.prefill.output,
                     "The state file (default: standard output)");
  command.add_option("--spec-type", options.plain_model.spec_type,
                     "draft-mtp, if the decoding process uses it");
  add_device_flags(command, options.plain_model);
}

void add_info(CLI::App& app, Options& options) {
  CLI::App& command =
      add_command(app, "info", "Show a model's metadata, check it, and size its memory",
                  options.plain_model, [&] { info(options.plain_model, options.info); });
  command.add_flag("--json", options.info.json, "Print one JSON object");
  command.add_flag("--plan", options.info.plan, "List each op's device and kernel");
  add_device_flags(command, options.plain_model);
}

void add_tokenize(CLI::App& app, Options& options) {
  CLI::App& command = add_command(app, "tokenize", "Print a text's token ids", options.plain_model,
                                  [&] { tokenize(options.plain_model, options.tokenize); });
  add_prompt_flags(command, options.tokenize.prompt);
  command.add_flag("--no-bos", options.tokenize.no_bos, "Leave the BOS token out");
  command.add_flag("--no-parse-special", options.tokenize.no_parse_special,
                   "Treat control tokens as plain text");
}

void add_doctor(CLI::App& app, Options& options) {
  CLI::App& command =
      add_command(app, "doctor", "Show the devices, or check one's arithmetic", options.plain_model,
                  [&] { doctor(options.plain_model, options.gate); });
  CLI::Option* gate =
      command.add_flag("--gate", options.gate,
                       "Check the device against the float reference, and MODEL too if given");
  command.get_option("--model")->required(false)->needs(gate);
  add_device_flags(command, options.plain_model);
}

// Rewrites llama.cpp's single-dash flags of several letters, such as -ngl, which CLI11 cannot
// declare. The result is in reverse order, as CLI11's parse() takes it.
std::vector<std::string> respelled_arguments(const std::vector<std::string>& given) {
  const std::map<std::string, std::string> long_forms{
      {"-hf", "--hf-repo"},       {"-md", "--model-draft"},
      {"-np", "--parallel"},      {"-ub", "--ubatch-size"},
      {"-sys", "--system"},       {"-dev", "--device"},
      {"-ngl", "--n-gpu-layers"}, {"-sysf", "--system-prompt-file"},
      {"-ctk", "--cache-type-k"}, {"-ctv", "--cache-type-v"}};
  const std::set<std::string> take_text{
      "-p", "--prompt", "-r", "--stop", "--reverse-prompt", "--system", "--system-prompt"};
  std::vector<std::string> arguments;
  for (const std::string& argument : given) {
    const auto found = long_forms.find(argument);
    const bool is_text = !arguments.empty() && take_text.contains(arguments.back());
    arguments.emplace_back(found != long_forms.end() && !is_text ? found->second : argument);
  }
  std::ranges::reverse(arguments);
  return arguments;
}

int dispatch(std::vector<std::string> arguments) {
  std::string program;
  if (!arguments.empty()) {
    program = arguments.front();
    arguments.erase(arguments.begin());
  }
  if (program.ends_with(".exe")) program.erase(program.rfind('.'));
  // Run as onebit-server or llama-server, the program is `onebit serve`. Launchers such as Lemonade
  // look for a llama-server.
  const bool is_server = program.ends_with("onebit-server") || program.ends_with("llama-server");
  if (is_server) {
    if (std::ranges::count(arguments, "--version") > 0) {
      std::cout << "version: " ONEBIT_VERSION " (onebit)\n";
      return 0;
    }
    arguments.insert(arguments.begin(), "serve");
  }

  CLI::App app("Runs local language models, 1-bit and ternary ones fastest.", "onebit");
  app.set_version_flag("--version", "onebit " ONEBIT_VERSION);
  app.require_subcommand(0, 1);
  Options options;
  for (const auto add : {add_run, add_chat, add_prefill, add_info, add_tokenize, add_doctor})
    add(app, options);
  add_serve_command(app);
  add_bench_command(app);
  // A repeated flag takes its last value, since launchers and aliases put the user's flags last.
  for (CLI::App* command : app.get_subcommands({})) {
    for (CLI::Option* option : command->get_options()) {
      if (option->get_expected_max() == 1 && !option->get_positional()) option->take_last();
    }
  }
  for (const auto add : {add_store_commands, add_convert_command, add_archs_command,
                         add_rag_commands, add_eval_commands})
    add(app);
  if (!arguments.empty() && arguments[0] == "serve") {
    arguments =
        adapt_llama_flags({arguments.begin() + 1, arguments.end()}, *app.get_subcommand("serve"),
                          is_server ? LlamaSources::kConfigFiles : LlamaSources::kEnvironment);
    arguments.insert(arguments.begin(), "serve");
  }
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
    return cli::dispatch(os::start_program(argc, argv));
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
