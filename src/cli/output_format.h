#pragma once

#include "chat/conversation.h"
#include "cli/flags/options.h"

namespace onebit::cli {

// What --grammar, --json-schema or their files ask for.
inline OutputFormat output_format(const GenerationOptions& options) {
  using Kind = OutputFormat::Kind;
  constexpr size_t kMaxBytes = size_t{4} << 20;
  if (!options.grammar.empty()) return {Kind::kGrammar, options.grammar};
  if (!options.grammar_file.empty())
    return {Kind::kGrammar, read_plain_text(options.grammar_file, kMaxBytes)};
  if (!options.json_schema.empty()) return {Kind::kJsonSchema, options.json_schema};
  if (options.json_schema_file.empty()) return {};
  return {Kind::kJsonSchema, read_plain_text(options.json_schema_file, kMaxBytes)};
}

}  // namespace onebit::cli
