#include "cli/help.h"

#include <CLI/CLI.hpp>
#include <algorithm>
#include <sstream>
#include <vector>

#include "base/fail.h"
#include "base/log.h"
#include "cli/help_examples.h"
#include "hub/names/suggestion.h"
#include "hub/strings.h"
#include "os/terminal.h"

namespace onebit::cli {
namespace {

using Names = std::vector<std::string>;

constexpr size_t kColumn = 30;  // where descriptions begin

size_t line_width() {
  const int columns = os::is_terminal(stdout) ? os::terminal_columns() : 0;
  return columns > 0 ? std::clamp(columns, 60, 120) : 100;
}

// Continues `line` with the words of `text`, on as many lines as they need.
std::string wrapped(std::string line, const std::string& text, size_t indent) {
  const size_t width = line_width();
  std::string result;
  std::istringstream words(text);
  for (std::string word; words >> word;) {
    if (line.size() > indent && line.size() + 1 + word.size() > width) {
      result += line + "\n";
      line.assign(indent, ' ');
    }
    line += (line.size() > indent ? " " : "") + word;
  }
  return result + line + "\n";
}

std::string entry(const std::string& names, const std::string& description) {
  const std::string head = "  " + names;
  if (head.size() + 2 <= kColumn)
    return wrapped(fmt::format("{:<{}}", head, kColumn), description, kColumn);
  return head + "\n" + wrapped(std::string(kColumn, ' '), description, kColumn);
}

Names spellings(const CLI::Option& option) {
  Names names;
  for (const std::string& name : option.get_snames()) names.push_back("-" + name);
  for (const std::string& name : option.get_lnames()) names.push_back("--" + name);
  return names;
}

// What a flag of text takes, by how its name ends.
std::string text_kind(const Names& names) {
  constexpr std::pair<std::string_view, const char*> kKinds[] = {
      {"-file", "FILE"},       {"--tokenizer", "FILE"},  {"-store", "FILE"},
      {"--config", "FILE"},    {"--output", "PATH"},     {"-dir", "DIR"},
      {"-root", "DIR"},        {"-model", "MODEL"},      {"--encoder", "MODEL"},
      {"--reranker", "MODEL"}, {"--reference", "MODEL"}, {"-device", "DEVICE"},
      {"-kwargs", "JSON"},     {"-schema", "JSON"},      {"-isa", "NAME"},
      {"-layers", "N"}};
  for (const auto& [ending, kind] : kKinds) {
    for (const std::string& name : names) {
      if (name.ends_with(ending)) return kind;
    }
  }
  return "TEXT";
}

// CLI11 describes a value as TYPE[:CHECK], such as "INT:INT in [0 - 9]" or "TEXT:{a,b}".
std::string option_entry(const CLI::Option& option) {
  const Names names = spellings(option);
  std::string description = option.get_description();
  if (option.get_items_expected_max() == 0) return entry(hub::join(names), description);

  std::string value = option.get_type_name();
  if (const size_t brace = value.find('{'); brace != std::string::npos) {
    value = value.substr(brace + 1, value.find('}') - brace - 1);
    std::ranges::replace(value, ',', '|');
  } else if (value.ends_with(":SIZE") || value.ends_with(":DIR")) {
    value.erase(0, value.rfind(':') + 1);
  } else if (value.starts_with("INT") || value.starts_with("UINT")) {
    value = "N";
  } else if (value.starts_with("FLOAT")) {
    value = "X";
  } else if (value.starts_with("TEXT")) {
    value = text_kind(names);
  }
  std::string fallback = option.get_default_str();
  if (fallback.starts_with('[')) fallback = fallback.substr(1, fallback.size() - 2);
  if (!fallback.empty()) description += fmt::format(" (default: {})", fallback);
  if (!option.get_envname().empty()) description += fmt::format(" (also {})", option.get_envname());
  if (option.get_required() && !option.get_positional()) description += " (required)";
  return entry(hub::join(names) + " " + value, description);
}

std::string argument_name(const CLI::Option& option) {
  return option.get_name(true) + (option.get_items_expected_max() > 1 ? "..." : "");
}

// Lists under headings, in the order of their first use.
class Sections {
 public:
  std::string& operator[](const std::string& heading) {
    const auto found = std::ranges::find(sections_, heading, &Section::first);
    return found != sections_.end() ? found->second : sections_.emplace_back(heading, "").second;
  }

  std::string text() const {
    std::string result;
    for (const auto& [heading, body] : sections_) {
      if (!body.empty()) result += fmt::format("\n{}:\n{}", heading, body);
    }
    return result;
  }

 private:
  using Section = std::pair<std::string, std::string>;
  std::vector<Section> sections_;
};

Names command_names(const CLI::App& command) {
  Names names = command.get_aliases();
  names.insert(names.begin(), command.get_name());
  return names;
}

}  // namespace

std::string full_name(const CLI::App& command) {
  const CLI::App* parent = command.get_parent();
  return (parent != nullptr ? full_name(*parent) + " " : "") + command.get_name();
}

std::string help_text(const CLI::App& command) {
  const std::string name = full_name(command);
  const std::vector<const CLI::App*> children = command.get_subcommands({});
  std::string usage = name + (children.empty() ? " [OPTIONS]" : " COMMAND");
  Sections sections;
  for (const HelpExample& example : kHelpExamples) {
    if (example.command == name) sections["Examples"] += fmt::format("  {}\n", example.line);
  }
  for (const CLI::App* child : children)
    sections["Commands"] += entry(hub::join(command_names(*child)), child->get_description());
  for (const CLI::Option* option : command.get_options()) {
    if (!option->get_positional()) continue;
    const std::string argument = argument_name(*option);
    usage += option->get_required() ? " " + argument : " [" + argument + "]";
    sections["Arguments"] += entry(argument, option->get_description());
  }
  // The first option is --help, so a command's own flags come before the shared groups.
  for (const CLI::Option* option : command.get_options()) {
    if (!option->nonpositional() || option->get_group().empty()) continue;
    const bool is_own = hub::same_name(option->get_group(), "Options");
    sections[is_own ? "Options" : option->get_group()] +=
        option->get_positional()
            ? entry(hub::join(spellings(*option)) + " " + option->get_name(true),
                    "The same as the argument")
            : option_entry(*option);
  }
  const std::string footer = command.get_footer();
  return fmt::format("{}\nUsage: {}\n{}{}", wrapped("", command.get_description(), 0), usage,
                     sections.text(), footer.empty() ? "" : "\n" + wrapped("", footer, 0));
}

void fail_unknown_command(const CLI::App& parent, std::string_view word) {
  Names names;
  for (const CLI::App* child : parent.get_subcommands({})) {
    for (std::string& name : command_names(*child)) names.push_back(std::move(name));
  }
  fail(ErrorCode::kUsage, "'{}' is not a command of {}.{} See `{} --help`.", printable(word),
       full_name(parent), hub::suggestion(word, names), full_name(parent));
}

void fail_unknown_flag(const CLI::App& command, std::string_view flag) {
  Names names;
  for (const CLI::Option* option : command.get_options()) {
    for (const std::string& name : option->get_lnames()) names.push_back(name);
  }
  flag = flag.substr(0, flag.find('='));
  const std::string_view bare = flag.substr(std::min(flag.size(), flag.find_first_not_of('-')));
  fail(ErrorCode::kUsage, "{} is not a flag of {}.{} See `{} --help`.", printable(flag),
       full_name(command), hub::suggestion(bare, names, "--"), full_name(command));
}

}  // namespace onebit::cli
