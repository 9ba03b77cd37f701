#pragma once

// The flags that several commands share. Each fills options that must live as long as the command.

#include <CLI/CLI.hpp>

#include "cli/flags/options.h"

namespace onebit::cli {

constexpr int kMaxTokens = 1 << 30;

// A subcommand that takes a MODEL.
CLI::App& add_command(CLI::App& app, const std::string& name, const std::string& summary,
                      ModelOptions& options, const std::function<void()>& work);

void add_device_flags(CLI::App& command, ModelOptions& options);
// Speculation, the prompt cache on disk, and reading prompts elsewhere. It comes after
// add_device_flags, and what it says takes effect through open_model().
void add_reuse_flags(CLI::App& command, ModelOptions& options);
// -f and --no-stdin.
void add_prompt_source_flags(CLI::App& command, PromptOptions& options);
// Those, and -p.
void add_prompt_flags(CLI::App& command, PromptOptions& options);
// For a command that may fetch a model. add_command() adds it by itself.
void add_offline_flag(CLI::App& command);
void add_generation_flags(CLI::App& command, GenerationOptions& options);
// It comes after add_generation_flags.
void add_system_file_flag(CLI::App& command, GenerationOptions& options);

}  // namespace onebit::cli
