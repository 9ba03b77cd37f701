// The `rag` command and the decoding of prompts, for a build without ONEBIT_RAG.

#include <CLI/CLI.hpp>

#include "base/fail.h"
#include "cli/commands/commands.h"
#include "os/encoding.h"
#include "rag/extract.h"
#include "tokenizer/utf8.h"

namespace onebit::cli {

void add_rag_commands(CLI::App& app) {
  app.add_subcommand("rag", "Not in this build")->prefix_command()->callback([] {
    fail(ErrorCode::kUnsupported, "this onebit was built without retrieval (ONEBIT_RAG)");
  });
}

}  // namespace onebit::cli

// Without retrieval there are no readers, so prompts must be Unicode text.
namespace onebit::rag {

Extracted decode_text(std::string bytes, const std::string& /*encoding*/) {
  if (bytes.starts_with("\xFF\xFE") || bytes.starts_with("\xFE\xFF")) {
    os::Decoded decoded = os::utf16_to_utf8(bytes);
    if (decoded.fault_at) fail(ErrorCode::kBadInput, "it is not valid UTF-16");
    return {std::move(decoded.text)};
  }
  if (bytes.find('\0') != std::string::npos || needs_reader("", bytes))
    fail(ErrorCode::kUnsupported, "it is not text");
  if (valid_prefix(bytes) < bytes.size())
    fail(ErrorCode::kBadInput, "it is not UTF-8, and other encodings need a build with ONEBIT_RAG");
  if (bytes.starts_with("\xEF\xBB\xBF")) bytes.erase(0, 3);
  return {std::move(bytes)};
}

bool needs_reader(std::string_view /*name*/, std::string_view start) {
  return start.starts_with("%PDF-") || start.starts_with("PK\x03\x04");
}

Extracted extract_text(std::string_view name, std::string bytes) {
  if (!needs_reader(name, bytes)) return decode_text(std::move(bytes));
  fail(ErrorCode::kUnsupported, "it is a PDF or an office document, which needs ONEBIT_RAG");
}

}  // namespace onebit::rag
