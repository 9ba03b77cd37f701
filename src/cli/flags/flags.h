#pragma once

// The flags that several commands share. Each fills options that must live as long as the command.

#include <CLI/CLI.hpp>

#include "cli/flags/options.h"

namespace onebit::cli {

constexpr int kMaxTokens = 1 << 30;

// Turns a flag's value such as "6G" into a number of bytes.
CLI::Validator size_in_bytes();

// Splits a comma-separated list, trims each item and drops the empty ones. As in CSV, an item in
// double quotes may hold commas, and "" for a quote.
std::vector<std::string> split_list(const std::string& text);

// Adds a subcommand with MODEL, --tokenizer and --offline, which runs `work` once it is parsed.
CLI::App& add_command(CLI::App& app, const std::string& name, const std::string& summary,
                      ModelOptions& options, const std::function<void()>& work);

void add_device_flags(CLI::App& command, ModelOptions& options);
// Adds --lora and --lora-scaled. add_device_flags() calls it.
void add_lora_flags(CLI::App& command, ModelOptions& options);
// Adds --mmproj and the other flags of the vision tower.
void add_vision_flags(CLI::App& command, ModelOptions& options);
void add_image_flag(CLI::App& command, GenerationOptions& options);
// Adds the flags for speculative decoding, the prompt cache on disk and disaggregated prefill. Call
// it after add_device_flags.
void add_reuse_flags(CLI::App& command, ModelOptions& options);
// Adds -f and --no-stdin.
void add_prompt_source_flags(CLI::App& command, PromptOptions& options);
// Adds -p, -f and --no-stdin.
void add_prompt_flags(CLI::App& command, PromptOptions& options);
// Adds --offline, for a command that may download a model and does not use add_command().
void add_offline_flag(CLI::App& command);
void add_generation_flags(CLI::App& command, GenerationOptions& options);
// Adds --system-prompt-file. Call it after add_generation_flags.
void add_system_file_flag(CLI::App& command, GenerationOptions& options);

}  // namespace onebit::cli
