// The flags that load LoRA adapters.

#include <filesystem>

#include "base/fail.h"
#include "base/log.h"
#include "cli/flags/flags.h"
#include "engine/core/lora.h"

namespace onebit::cli {
namespace {

// Parses PATH:SCALE. The path may hold colons too.
LoraOption parse_scaled(const std::string& text) {
  const size_t colon = text.rfind(':');
  double scale = 0;
  if (colon == std::string::npos || colon == 0 || colon + 1 == text.size() ||
      !CLI::detail::lexical_cast(text.substr(colon + 1), scale)) {
    fail(ErrorCode::kUsage, "--lora-scaled '{}' is not PATH:SCALE, such as style.gguf:0.5",
         printable(text));
  }
  check_lora_scale(scale);
  return {text.substr(0, colon), static_cast<float>(scale)};
}

// Splits a flag's comma-separated list, unless `path` shows that its commas are part of a name.
std::vector<std::string> items_of(const char* flag, const std::string& list,
                                  const std::string& path) {
  if (std::error_code ignored; std::filesystem::exists(path, ignored)) return {list};
  std::vector<std::string> items = split_list(list);
  if (items.empty()) fail(ErrorCode::kUsage, "{} is empty", flag);
  return items;
}

}  // namespace

// The callbacks run as the flags are parsed, so that the adapters' ids follow the command line.
void add_lora_flags(CLI::App& command, ModelOptions& options) {
  const auto add = [&](const std::string& list) {
    for (const std::string& path : items_of("--lora", list, list))
      options.adapters.push_back({path});
  };
  command
      .add_option_function<std::string>(
          "--lora", add, "A LoRA adapter, as a GGUF or a PEFT folder; may be repeated")
      ->type_name("PATH")
      ->group("LoRA adapters")
      ->trigger_on_parse();
  const auto add_scaled = [&](const std::string& list) {
    for (const std::string& item : items_of("--lora-scaled", list, list.substr(0, list.rfind(':'))))
      options.adapters.push_back(parse_scaled(item));
  };
  command
      .add_option_function<std::string>("--lora-scaled", add_scaled,
                                        "A LoRA adapter and its scale; may be repeated")
      ->type_name("PATH:SCALE")
      ->group("LoRA adapters")
      ->trigger_on_parse();
}

}  // namespace onebit::cli
