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

// Without retrieval there is no detection of encodings, so prompts must be Unicode text.
namespace onebit::rag {

Extracted decode_text(std::string bytes, const std::string& /*declared*/) {
  if (bytes.starts_with("\xFF\xFE") || bytes.starts_with("\xFE\xFF")) {
    os::Decoded decoded = os::utf16_to_utf8(bytes);
    if (decoded.fault_at) fail(ErrorCode::kBadInput, "it is not valid UTF-16");
    return {std::move(decoded.text)};
  }
  if (bytes.find('\0') != std::string::npos || is_packaged_document(bytes))
    fail(ErrorCode::kUnsupported, "it is not text");
  if (valid_prefix(bytes) < bytes.size())
    fail(ErrorCode::kBadInput, "it is not UTF-8, and other encodings need a build with ONEBIT_RAG");
  if (bytes.starts_with("\xEF\xBB\xBF")) bytes.erase(0, 3);
  return {std::move(bytes)};
}

bool is_packaged_document(std::string_view start) { return start.starts_with("%PDF-"); }

Extracted extract_text(const std::string& /*bytes*/) {
  fail(ErrorCode::kUnsupported, "it is a PDF, which needs a build with ONEBIT_RAG");
}

}  // namespace onebit::rag
