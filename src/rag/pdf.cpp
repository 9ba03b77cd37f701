// Poppler's pdftotext reads PDF in a process of its own, so a damaged file can neither crash nor
// hang onebit.

#include <algorithm>
#include <cstring>

#include <cerrno>
#include <filesystem>
#include "base/fail.h"
#include "base/file.h"
#include "base/memory.h"
#include "base/process.h"
#include "os/file.h"
#include "rag/document.h"
#include "tokenizer/text_stream.h"
#include "tokenizer/utf8.h"

namespace onebit::rag {
namespace {

constexpr double kMaxSeconds = 60;
constexpr size_t kMaxBytes = size_t{16} << 20;

std::string extract_text(const std::string& path) {
  using enum ProgramEnd::Kind;
  const os::Stream output = os::memory_file();
  if (!output) fail(ErrorCode::kIo, "cannot create a temporary file: {}", std::strerror(errno));
  const std::string file =
      (std::filesystem::path(".") / path).string();  // never an option or a URL
  const ProgramEnd end = try_program(
      {"pdftotext", "-q", "-enc", "UTF-8", "-eol", "unix", file, "-"},
      {.output = output.get(), .max_bytes = kMaxBytes, .max_seconds = kMaxSeconds, .apart = false});
  if (end.kind == kNotStarted)
    fail(ErrorCode::kIo, "PDF needs pdftotext, from Poppler (the package poppler-utils): {}",
         std::strerror(end.number));
  if (end.kind == kTooSlow) fail(ErrorCode::kIo, "pdftotext took more than {} s", kMaxSeconds);
  const MappedFile text(os::path_of(output.get()));
  if (text.bytes().size() > kMaxBytes)
    fail(ErrorCode::kUnsupported, "it has more than {} of text", format_bytes(kMaxBytes));
  if (end.kind == kSignalled) fail(ErrorCode::kIo, "pdftotext was ended by signal {}", end.number);
  if (!end.is_good())
    fail(ErrorCode::kBadInput,
         "pdftotext cannot read it: it is damaged, or locked with a password");
  return {text.bytes().begin(), text.bytes().end()};
}

}  // namespace

Document parse_pdf(const std::string& path) {
  const std::string text = to_nfc(valid_utf8(extract_text(path)));
  Document document;
  document.paged = true;
  int page = 1;
  int blank_pages = 0;
  for (size_t at = 0, end = 0; at < text.size(); at = end + 1) {
    end = std::min(text.find_first_of("\n\f", at), text.size());
    document.add(std::string_view(text).substr(at, end - at), page, page);
    if (text[end] != '\f') continue;
    blank_pages += document.lines.empty() || document.lines.back().last != page ? 1 : 0;
    document.separate(Break::kHeading);  // so a chunk has one page to cite
    ++page;
  }
  if (document.lines.empty())
    fail(ErrorCode::kUnsupported, "it holds no text; a scanned PDF needs OCR first");
  if (blank_pages > 0)
    document.note = fmt::format("{} of its {} pages hold no text", blank_pages, page - 1);
  return document;
}

}  // namespace onebit::rag
