#include "cli/flags/arguments.h"

#include <CLI/CLI.hpp>
#include <algorithm>
#include <cctype>
#include <map>
#include <set>

#include "cli/help.h"

namespace onebit::cli {
namespace {

// "-5" and "- item" are words.
bool is_flag(std::string_view argument) {
  const size_t dashes = argument.find_first_not_of('-');
  return (dashes == 1 || dashes == 2) &&
         std::isalpha(static_cast<unsigned char>(argument[dashes])) != 0;
}

// The option of "--name", "--name=VALUE", "-n" or "-nVALUE". Null if there is none.
const CLI::Option* option_of(const CLI::App& command, const std::string& flag) {
  return command.get_option_no_throw(flag.substr(0, flag.starts_with("--") ? flag.find('=') : 2));
}

bool value_follows(const CLI::Option* option, const std::string& flag) {
  const bool has_value = flag.starts_with("--") ? flag.find('=') != flag.npos : flag.size() > 2;
  return option != nullptr && option->get_items_expected_max() > 0 && !has_value;
}

}  // namespace

const CLI::App& find_command(const CLI::App& app, Arguments& arguments) {
  if (!arguments.empty() && arguments.front() == "help") {
    arguments.erase(arguments.begin());
    if (arguments == Arguments{"--help"} || arguments == Arguments{"-h"}) arguments = {"help"};
    arguments.emplace_back("--help");
  }
  const CLI::App* command = &app;
  for (const std::string& word : arguments) {
    const std::vector<const CLI::App*> children = command->get_subcommands({});
    if (children.empty() || word.starts_with('-')) break;
    const auto child = std::ranges::find_if(
        children, [&](const CLI::App* each) { return each->check_name(word); });
    if (child == children.end()) fail_unknown_command(*command, word);
    command = *child;
  }
  return *command;
}

void respell_flags(Arguments& arguments) {
  const std::map<std::string, std::string> long_forms{
      {"-hf", "--hf-repo"},       {"-md", "--model-draft"},
      {"-np", "--parallel"},      {"-ub", "--ubatch-size"},
      {"-sys", "--system"},       {"-dev", "--device"},
      {"-ngl", "--n-gpu-layers"}, {"-sysf", "--system-prompt-file"},
      {"-ctk", "--cache-type-k"}, {"-ctv", "--cache-type-v"}};
  const std::set<std::string> take_text{
      "-p", "--prompt", "-r", "--stop", "--reverse-prompt", "--system", "--system-prompt"};
  for (size_t i = 0; i < arguments.size() && arguments[i] != "--"; ++i) {
    if (const auto found = long_forms.find(arguments[i]); found != long_forms.end())
      arguments[i] = found->second;
    if (take_text.contains(arguments[i])) ++i;
  }
}

Arguments take_prompt_words(const CLI::App& run, Arguments& arguments) {
  Arguments kept{arguments.front()};
  Arguments words;
  bool has_model = false;
  bool flags_ended = false;
  for (size_t i = 1; i < arguments.size(); ++i) {
    const std::string& argument = arguments[i];
    if (argument == "--" && !flags_ended) {
      flags_ended = true;
    } else if (flags_ended || !is_flag(argument)) {
      words.push_back(argument);
    } else {
      const CLI::Option* option = option_of(run, argument);
      has_model = has_model || option == run.get_option("--model");
      kept.push_back(argument);
      if (value_follows(option, argument) && i + 1 < arguments.size())
        kept.push_back(arguments[++i]);
    }
  }
  if (!has_model && !words.empty()) {
    kept.insert(kept.begin() + 1, {"--model", words.front()});
    words.erase(words.begin());
  }
  arguments = std::move(kept);
  return words;
}

void check_flags(const CLI::App& command, const Arguments& arguments) {
  for (size_t i = 0; i < arguments.size() && arguments[i] != "--"; ++i) {
    if (!is_flag(arguments[i])) continue;
    const CLI::Option* option = option_of(command, arguments[i]);
    if (option == nullptr) fail_unknown_flag(command, arguments[i]);
    if (value_follows(option, arguments[i])) ++i;
  }
}

}  // namespace onebit::cli
