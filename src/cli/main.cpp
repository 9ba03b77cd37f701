// The program's entry point: it declares the commands, parses the command line, and turns each kind
// of failure into an exit status.

#include <CLI/CLI.hpp>
#include <algorithm>
#include <iostream>
#include <new>

#include "base/fail.h"
#include "base/log.h"
#include "cli/commands/commands.h"
#include "cli/flags/arguments.h"
#include "cli/flags/flags.h"
#include "cli/flags/llama_flags.h"
#include "cli/flags/options.h"
#include "cli/help.h"
#include "os/terminal.h"

namespace onebit::cli {
namespace {

struct Options {
  ModelOptions model;
  ModelOptions plain_model;  // for the commands that generate no text, so have no speculation
  PrefillOptions prefill;
  GenerationOptions generation;
  RunOptions run;
  Arguments words;  // after the MODEL of `run`
  ChatOptions chat;
  TokenizeOptions tokenize;
  InfoOptions info;
  bool gate = false;
};

void run_or_chat(Options& options) {
  validate(options.generation.sampling);
  PromptOptions& prompt = options.run.prompt;
  for (const std::string& word : options.words)
    prompt.text = prompt.text ? *prompt.text + " " + word : word;
  const bool has_prompt = prompt.text || !prompt.files.empty() || !os::is_terminal(stdin);
  if (has_prompt || prompt.no_stdin || options.run.raw || options.run.json)
    return run(options.model, options.generation, options.run);
  chat(options.model, options.generation, options.chat);
}

void add_history_flag(CLI::App& command, Options& options) {
  command.add_flag("--no-history", options.chat.no_history,
                   "In a chat, neither recall nor save the lines that are typed");
}

void add_run(CLI::App& app, Options& options) {
  CLI::App& command = add_command(app, "run", "Answer one prompt, or chat if there is none",
                                  options.model, [&] { run_or_chat(options); });
  command.add_option("WORDS", options.words, "The prompt; after -- if a word begins with a dash");
  add_prompt_flags(command, options.run.prompt);
  add_generation_flags(command, options.generation);
  add_system_file_flag(command, options.generation);
  add_image_flag(command, options.generation);
  add_vision_flags(command, options.model);
  command.add_flag("--raw", options.run.raw, "Continue the text, without the chat template")
      ->excludes("--system", "--system-prompt-file", "--chat-template", "--chat-template-file",
                 "--chat-template-kwargs", "--image");
  CLI::Option* json = command.add_flag("--json", options.run.json, "Print one JSON object");
  command
      .add_option("--logprobs", options.run.logprobs,
                  "Report this many top log-probabilities for each token")
      ->check(CLI::Range(0, kMaxTokens))
      ->needs(json);
  add_history_flag(command, options);
  add_device_flags(command, options.model);
  add_reuse_flags(command, options.model);
}

void add_chat(CLI::App& app, Options& options) {
  CLI::App& command = add_command(app, "chat", "Hold a conversation", options.model, [&] {
    validate(options.generation.sampling);
    chat(options.model, options.generation, options.chat);
  });
  command.footer("In the chat, /help lists its commands.");
  add_history_flag(command, options);
  add_generation_flags(command, options.generation);
  add_system_file_flag(command, options.generation);
  add_image_flag(command, options.generation);
  add_vision_flags(command, options.model);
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
  command.alias("show");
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
  for (const char* flag : {"--lora", "--lora-scaled"})
    command.remove_option(command.get_option(flag));
}

// A repeated flag takes its last value, since launchers and aliases put the user's flags last.
void let_flags_repeat(CLI::App& command) {
  for (CLI::Option* option : command.get_options()) {
    if (option->get_expected_max() == 1 && !option->get_positional()) option->take_last();
  }
}

// In the order in which the help lists them.
void add_commands(CLI::App& app, Options& options) {
  add_run(app, options);
  add_chat(app, options);
  add_serve_command(app);
  add_list_command(app);
  add_store_commands(app);
  add_ps_command(app);
  add_info(app, options);
  add_rag_commands(app);
  add_convert_command(app);
  add_tokenize(app, options);
  add_prefill(app, options);
  add_bench_command(app);
  add_eval_commands(app);
  add_archs_command(app);
  add_doctor(app, options);
  app.add_subcommand("help", "Show a command's flags, with examples")
      ->add_option("COMMAND", "Such as run, or rag index");
  for (CLI::App* command : app.get_subcommands({})) let_flags_repeat(*command);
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
  app.formatter_fn([](const CLI::App* asked, const std::string&, CLI::AppFormatMode) {
    return help_text(*asked);
  });
  Options options;
  add_commands(app, options);
  const CLI::App& command = find_command(app, arguments);
  if (!arguments.empty() && arguments[0] == "serve") {
    arguments =
        adapt_llama_flags({arguments.begin() + 1, arguments.end()}, *app.get_subcommand("serve"),
                          is_server ? LlamaSources::kConfigFiles : LlamaSources::kEnvironment);
    arguments.insert(arguments.begin(), "serve");
  }
  respell_flags(arguments);
  if (&command == app.get_subcommand("run")) options.words = take_prompt_words(command, arguments);
  try {
    app.parse(Arguments(arguments.rbegin(), arguments.rend()));  // CLI11 takes them last first
  } catch (const CLI::Success& request) {
    return app.exit(request);
  } catch (const CLI::ParseError& error) {
    check_flags(command, arguments);
    if (error.what() == std::string_view("--model is required"))
      fail(ErrorCode::kUsage, "MODEL is required; `onebit list` shows those on this machine");
    fail(ErrorCode::kUsage, "{} (see `{} --help`)", error.what(), full_name(command));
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
