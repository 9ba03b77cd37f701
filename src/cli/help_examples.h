#pragma once

// The examples that each command's help begins with.

#include <string_view>

namespace onebit::cli {

struct HelpExample {
  std::string_view command;
  std::string_view line;
};

// clang-format off
inline constexpr HelpExample kHelpExamples[] = {
    {"onebit", "onebit list --catalogue"},
    {"onebit", "onebit run bonsai-1.7b"},
    {"onebit", "onebit run bonsai-1.7b 'Why is the sky blue?'"},
    {"onebit", "onebit help serve"},
    {"onebit run", "onebit run bonsai-8b 'Why is the sky blue?'"},
    {"onebit run", "onebit run llama3.2:3b"},
    {"onebit run", "git diff | onebit run bonsai-8b 'Review this change.' --temp 0"},
    {"onebit run", "onebit run bonsai-8b -f lease.pdf 'When is the rent due?'"},
    {"onebit chat", "onebit chat bonsai-8b"},
    {"onebit chat", "onebit chat qwen3:4b --system 'Answer in French.' -c 8192"},
    {"onebit serve", "onebit serve"},
    {"onebit serve", "onebit serve bonsai-8b -c 32768 --port 8080"},
    {"onebit serve", "onebit serve bonsai-8b --host 0.0.0.0 --api-key-file keys.txt"},
    {"onebit list", "onebit ls"},
    {"onebit list", "onebit list --catalogue --memory-budget 8G"},
    {"onebit pull", "onebit pull bonsai-8b"},
    {"onebit pull", "onebit pull unsloth/Qwen3-8B-GGUF:Q6_K --dry-run"},
    {"onebit rm", "onebit rm bonsai-8b"},
    {"onebit rm", "onebit rm --all unsloth/Qwen3-8B-GGUF"},
    {"onebit ps", "onebit ps"},
    {"onebit ps", "onebit ps --port 11434 --json"},
    {"onebit info", "onebit show bonsai-8b"},
    {"onebit info", "onebit info model.gguf -c 8192 --plan"},
    {"onebit rag", "onebit rag index ~/notes"},
    {"onebit rag", "onebit rag ask 'When does the lease end?'"},
    {"onebit rag index", "onebit rag index ~/notes --exclude private"},
    {"onebit rag index", "onebit rag index --watch"},
    {"onebit rag search", "onebit rag search 'notice period' -k 3"},
    {"onebit rag ask", "onebit rag ask 'When does the lease end?' -m bonsai-8b"},
    {"onebit rag rm", "onebit rag rm ~/notes"},
    {"onebit rag stats", "onebit rag stats --json"},
    {"onebit convert", "onebit convert HuggingFaceTB/SmolLM2-135M-Instruct -o smol.gguf --type Q8_0"},
    {"onebit convert", "onebit convert bonsai-8b -o bonsai.1bp"},
    {"onebit tokenize", "onebit tokenize model.gguf -p 'Hello' --no-bos"},
    {"onebit prefill", "onebit tokenize model.gguf -f long.txt | onebit prefill model.gguf -o long.state"},
    {"onebit bench", "onebit bench bonsai-8b"},
    {"onebit bench", "onebit bench model.gguf -p 512 -n 128 -d 0,4096 -np 1,8 -o json"},
    {"onebit eval", "onebit eval perplexity model.gguf -f wiki.test.raw"},
    {"onebit eval perplexity", "onebit eval perplexity model.gguf -f wiki.test.raw -c 2048"},
    {"onebit eval kld", "onebit eval kld model-Q4_K.gguf --reference model-F16.gguf -f wiki.test.raw"},
    {"onebit eval choice", "onebit eval choice model.gguf -f questions.jsonl --limit 200"},
    {"onebit eval needle", "onebit eval needle model.gguf -c 8192"},
    {"onebit archs", "onebit archs"},
    {"onebit archs", "onebit archs --census --limit 1000"},
    {"onebit doctor", "onebit doctor"},
    {"onebit doctor", "onebit doctor --gate bonsai-8b --device gpu"},
    {"onebit help", "onebit help run"},
    {"onebit help", "onebit help rag index"},
};
// clang-format on

}  // namespace onebit::cli
