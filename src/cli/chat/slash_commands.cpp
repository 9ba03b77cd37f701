#include "cli/chat/slash_commands.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <iomanip>
#include <sstream>
#include <utility>
#include <vector>

#include "base/fail.h"
#include "base/log.h"
#include "cli/model_defaults.h"
#include "hub/disk.h"
#include "hub/names/suggestion.h"
#include "hub/strings.h"
#include "os/system.h"

namespace onebit::cli {
namespace {

constexpr std::string_view kHelp =
    R"(  /system TEXT      Set the system message; /system alone removes it
  /set NAME VALUE   Set temperature, top_k, top_p, min_p, seed, num_predict, num_ctx, stop...
  /set think        Let the model think; nothink stops it
  /set nohistory    Stop saving typed lines; history starts again
  /show             Show the model, the system message and the settings
  /image FILE       Add a PNG, JPEG or WebP image to the next message
  /retry            Answer the last message again
  /clear            Start a new conversation
  /save NAME        Save the conversation under a name, or in a .json file
  /load NAME        Go on with a saved conversation, or with another stored model
  /bye              Leave, as Ctrl-D does
  """               Begin and end a message of several lines
  Ctrl-C            Stop the answer)";

// Removes the first word from `text`, with the spaces around it.
std::string take_word(std::string_view& text) {
  text = hub::trim(text);
  const std::string word(text.substr(0, text.find_first_of(" \t\n")));
  text = hub::trim(text.substr(word.size()));
  return word;
}

// A path such as /etc/hosts is a message, and so are Qwen's switches /think and /no_think.
bool looks_like_command(std::string_view word) {
  return word != "/think" && word.find_first_not_of("abcdefghijklmnopqrstuvwxyz", 1) == word.npos;
}

double parse_number(const std::string& name, std::string_view given) {
  const std::string text(given);
  char* end = nullptr;
  const double value = std::strtod(text.c_str(), &end);
  if (text.empty() || *end != '\0' || !std::isfinite(value))
    fail(ErrorCode::kUsage, "{} takes a number, not '{}'", name, printable(text));
  return value;
}

// Words, of which one in double quotes may hold spaces.
std::vector<std::string> parse_stops(std::string_view text) {
  std::vector<std::string> stops;
  std::istringstream words{std::string(text)};
  for (std::string word; words >> std::quoted(word);) {
    if (!word.empty()) stops.push_back(word);
  }
  return stops;
}

// A path as it is typed, or as a terminal writes a dropped file: in quotes, or with backslashes.
std::string typed_path(std::string_view text) {
  std::string path(text);
  if (hub::is_file(path)) return path;
  const bool is_quoted =
      path.size() > 1 && path[0] == path.back() && (path[0] == '\'' || path[0] == '"');
  if (is_quoted) return path.substr(1, path.size() - 2);
  for (size_t at = 0; (at = path.find("\\ ", at)) != std::string::npos;) path.erase(at, 1);
  return path.starts_with("~/") ? os::home_folder() + path.substr(1) : path;
}

std::vector<std::string> parameter_names() {
  std::vector<std::string> names{"num_ctx", "num_predict", "n_predict", "max_tokens", "seed"};
  for (const SamplingParameter& each : sampling_parameters()) names.emplace_back(each.name);
  return names;
}

}  // namespace

SlashCommands::Result SlashCommands::run(std::string_view text, bool is_typed) {
  if (!text.starts_with('/')) return Result::kIsMessage;
  const bool is_one_line = text.find('\n') == std::string_view::npos;
  const std::string command = take_word(text);
  const bool takes_lines = command == "/system" || command == "/set";
  if (!is_one_line && !takes_lines) return Result::kIsMessage;
  if (command == "/system") {
    set_system(text);
  } else if (command == "/set" && !text.empty()) {
    set(text);
  } else if (command == "/bye" || command == "/exit" || command == "/quit") {
    return Result::kLeave;
  } else if (command == "/help" || command == "/?") {
    log_info(kHelp);
  } else if (command == "/show" || command == "/set") {
    show();
  } else if (command == "/clear") {
    session_.clear();
    own_files_.clear();
    log_info("The conversation is cleared.");
  } else if (command == "/image") {
    if (text.empty()) fail(ErrorCode::kUsage, "/image needs a file, as in /image fern.png");
    session_.attach(typed_path(text));
    log_info("The image goes with your next message.");
  } else if (command == "/retry") {
    session_.retry();
  } else if (command == "/save") {
    save(text);
  } else if (command == "/load") {
    load(text);
  } else if (is_typed && looks_like_command(command)) {
    fail(ErrorCode::kUsage,
         "there is no command {}.{} /help lists them; to send it, put a space first",
         printable(command),
         hub::suggestion(command, {"/system", "/set", "/show", "/image", "/retry", "/clear",
                                   "/save", "/load", "/help", "/bye", "/exit"}));
  } else {
    return Result::kIsMessage;
  }
  return Result::kDone;
}

void SlashCommands::set_system(std::string_view text) {
  session_.set_system(text.empty() ? std::nullopt : std::optional(std::string(text)));
  log_info(text.empty() ? "There is no system message now." : "The system message is set.");
}

void SlashCommands::set(std::string_view arguments) {
  std::string name = take_word(arguments);
  if (name == "parameter") name = take_word(arguments);  // as Ollama spells it
  std::ranges::replace(name, '-', '_');
  if (name == "temp") name = "temperature";
  if (name == "system") return set_system(arguments);
  GenerationOptions generation = session_.chosen();
  std::vector<std::string> known = parameter_names();
  if ((name == "think" || name == "nothink") && arguments.empty()) {
    session_.set_thinking(name == "think");
  } else if ((name == "history" || name == "nohistory") && arguments.empty()) {
    reader_.keep_history(name == "history");
  } else if (name == "stop") {
    generation.stop = parse_stops(arguments);
    session_.choose(std::move(generation));
  } else if (name == "num_ctx") {
    session_.set_context(context_parameter(parse_number(name, arguments)));
  } else if (std::ranges::count(known, name) > 0) {
    set_parameter(name, parse_number(name, arguments), generation);
    session_.choose(std::move(generation));
  } else {
    known.insert(known.end(), {"system", "stop", "think", "nothink", "history", "nohistory"});
    const std::string given = fmt::format("{} {}", name, arguments);
    fail(ErrorCode::kUsage, "'{}' is not a setting.{}", printable(hub::trim(given)),
         hub::suggestion(name, known));
  }
  log_info(fmt::format("Set {}{}{}.", name, arguments.empty() ? "" : " to ", printable(arguments)));
}

void SlashCommands::show() const {
  const auto row = [](std::string_view name, const std::string& value) {
    log_info(fmt::format("  {:<18}{}", name, value));
  };
  const GenerationOptions& settings = session_.settings();
  const SamplingOptions& sampling = session_.sampling();
  row("model", printable(session_.model_name(), 400));
  if (settings.system) row("system", printable(*settings.system, 4096));
  row("num_ctx", std::to_string(session_.context()));
  if (settings.max_tokens >= 0) row("num_predict", std::to_string(settings.max_tokens));
  for (const SamplingParameter& each : sampling_parameters()) {
    const std::string_view name = each.name;
    const bool is_common = name == "temperature" || name == "top_k" || name == "top_p";
    if (is_common || each.get(sampling) != each.get({}))
      row(name, fmt::format("{}", each.get(sampling)));
  }
  if (sampling.seed) row("seed", std::to_string(*sampling.seed));
  for (const std::string& stop : settings.stop) row("stop", printable(stop));
}

void SlashCommands::save(std::string_view arguments) {
  const bool forces = arguments.starts_with("--force ");
  if (forces) take_word(arguments);
  if (arguments.empty()) fail(ErrorCode::kUsage, "/save needs a name, as in /save ferns");
  const std::string path = saved_chat_path(std::string(arguments));
  if (!forces && hub::is_file(path) && !own_files_.contains(path)) {
    fail(ErrorCode::kBadInput, "{} exists; /save --force {} replaces a chat that is saved there",
         printable(path, 400), printable(arguments, 400));
  }
  write_saved_chat(path, session_.save());
  own_files_.insert(path);
  log_info(fmt::format("Saved as {}", printable(path, 400)));
}

void SlashCommands::load(std::string_view name) {
  std::vector<std::string> names = saved_chat_names();
  if (name.empty()) {
    fail(ErrorCode::kUsage, "/load needs a name. The saved chats are: {}",
         names.empty() ? "none" : printable(hub::join(names), 4096));
  }
  const std::string wanted(name);
  const std::string path = saved_chat_path(wanted);
  const bool is_model_file = wanted.ends_with(".gguf") && hub::is_file(wanted);
  if (!is_model_file && hub::is_file(path)) {
    SavedChat chat = read_saved_chat(path);
    const size_t count = chat.turns.size();
    const std::string model = chat.model;
    session_.restore(std::move(chat));
    own_files_ = {path};
    log_info(fmt::format(
        "Loaded {} messages{}.", count,
        model == session_.model_name() ? "" : " of a chat with " + printable(model, 400)));
  } else if (is_model_file || hub::find_stored_model(wanted)) {
    session_.switch_model(wanted);
    log_info(fmt::format("The conversation goes on with {}.", printable(wanted, 400)));
  } else {
    for (std::string& model : hub::stored_names()) names.push_back(std::move(model));
    fail(ErrorCode::kNotFound, "'{}' is neither a saved chat nor a stored model.{}",
         printable(wanted, 400), hub::model_suggestion(wanted, names));
  }
}

}  // namespace onebit::cli
