#include "rag/readers/pdf.h"

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <string>

#include "base/fail.h"
#include "base/file.h"
#include "base/memory.h"
#include "base/process.h"
#include "os/file.h"
#include "rag/document.h"

namespace onebit::rag {
namespace {

constexpr double kMaxSeconds = 60;
constexpr uint64_t kMaxMemoryBytes = uint64_t{1} << 30;

std::string run_pdftotext(std::string_view bytes) {
  using enum ProgramEnd::Kind;
  const os::Stream input = os::memory_file();
  const os::Stream output = os::memory_file();
  if (!input || !output ||
      std::fwrite(bytes.data(), 1, bytes.size(), input.get()) != bytes.size() ||
      std::fflush(input.get()) != 0 || std::fseek(input.get(), 0, SEEK_SET) != 0) {
    fail(ErrorCode::kIo, "cannot create a temporary file: {}", std::strerror(errno));
  }
  const ProgramEnd end = try_program({"pdftotext", "-q", "-enc", "UTF-8", "-eol", "unix", "-", "-"},
                                     {.input = input.get(),
                                      .output = output.get(),
                                      .max_bytes = kMaxTextBytes,
                                      .max_seconds = kMaxSeconds,
                                      .apart = false,
                                      .max_memory = kMaxMemoryBytes});
  if (end.kind == kNotStarted) {
    fail(ErrorCode::kIo, "PDF needs pdftotext, from Poppler (the package poppler-utils): {}",
         std::strerror(end.number));
  }
  if (end.kind == kTooSlow) fail(ErrorCode::kIo, "pdftotext took more than {} s", kMaxSeconds);
  const MappedFile text(os::path_of(output.get()));
  check_text_size(text.bytes().size());
  if (end.kind == kSignalled) {
    fail(ErrorCode::kIo, "pdftotext was ended by signal {}; it may use {} of memory", end.number,
         format_bytes(kMaxMemoryBytes));
  }
  if (!end.is_good()) {
    fail(ErrorCode::kBadInput,
         "pdftotext cannot read it: it is damaged, or locked with a password");
  }
  return {text.bytes().begin(), text.bytes().end()};
}

}  // namespace

Extracted extract_pdf(std::string_view bytes) {
  Extracted result{run_pdftotext(bytes)};
  const std::string_view text = result.text;
  int pages = 0;
  int blank_pages = 0;
  for (size_t at = 0, end = 0; at < text.size(); at = end + 1) {
    end = std::min(text.find('\f', at), text.size());
    ++pages;
    blank_pages += trimmed(text.substr(at, end - at)).empty() ? 1 : 0;
  }
  if (blank_pages == pages)
    fail(ErrorCode::kUnsupported, "it holds no text; a scanned PDF needs OCR first");
  if (blank_pages > 0)
    result.note = fmt::format("{} of its {} pages hold no text", blank_pages, pages);
  return result;
}

}  // namespace onebit::rag
