#include "rag/readers/decode.h"

#include <array>
#include <utility>

#include "base/fail.h"
#include "base/log.h"
#include "os/encoding.h"
#include "os/system.h"
#include "rag/document.h"
#include "rag/extract.h"

namespace onebit::rag {
namespace {

using namespace std::string_view_literals;

// The bytes of a code unit if the text begins with the byte-order mark of UTF-16 or UTF-32; else 1.
int unit_bytes(std::string_view bytes) {
  if (bytes.starts_with("\xFF\xFE\0\0"sv) || bytes.starts_with("\0\0\xFE\xFF"sv)) return 4;
  return bytes.starts_with("\xFF\xFE") || bytes.starts_with("\xFE\xFF") ? 2 : 1;
}

[[noreturn]] void refuse_binary(std::string_view bytes) {
  constexpr std::pair<std::string_view, std::string_view> kSignatures[] = {
      {"\x89PNG", "a PNG image"},
      {"\xFF\xD8\xFF", "a JPEG image"},
      {"GIF8", "a GIF image"},
      {"RIFF", "WebP, WAV or AVI media"},
      {"ID3", "MP3 audio"},
      {"OggS", "Ogg audio"},
      {"fLaC", "FLAC audio"},
      {"\x1F\x8B", "a gzip archive"},
      {"GGUF", "a GGUF model"},
      {"\177ELF", "an ELF program"},
      {"SQLite format 3", "an SQLite database"}};
  for (const auto& [signature, kind] : kSignatures) {
    if (bytes.starts_with(signature)) fail(ErrorCode::kUnsupported, "it is binary ({})", kind);
  }
  fail(ErrorCode::kUnsupported, "it is binary, or UTF-16 without a byte-order mark");
}

}  // namespace

void require_text(std::string_view start) {
  if (is_pdf(start)) fail(ErrorCode::kUnsupported, "it is a PDF, not plain text");
  if (is_zip(start))
    fail(ErrorCode::kUnsupported, "it is an archive or an office document, not plain text");
  // Office keeps an encrypted .docx in the container of its older formats.
  if (start.starts_with("\xD0\xCF\x11\xE0")) {
    fail(ErrorCode::kUnsupported,
         "it is locked with a password, or in an older format of Office; save it as .docx, .xlsx, "
         ".pptx or .eml, with no password");
  }
  if (start.starts_with("{\\rtf")) fail(ErrorCode::kUnsupported, "it is RTF; save it as .docx");
  if (unit_bytes(start) == 1 && start.find('\0') != std::string_view::npos) refuse_binary(start);
}

std::string effective_encoding(std::string_view declared) {
  const std::string name = lower_ascii(declared);
  const bool says_little = name == "utf-8" || name == "utf8" || name == "us-ascii" ||
                           name == "iso-8859-1" || name == "latin1";
  return says_little || name.empty() || !is_known_encoding(name) ? "" : name;
}

std::string declared_encoding(std::string_view html) {
  const std::string head = lower_ascii(html.substr(0, 1024));
  for (const std::string_view key : {"charset="sv, " encoding="sv}) {
    const size_t at = head.find(key);
    const size_t begin =
        at == std::string::npos ? at : head.find_first_not_of("\"' ", at + key.size());
    if (begin == std::string::npos) continue;
    const std::string name = head.substr(begin, head.find_first_of("\"' ;/>", begin) - begin);
    if (name == "iso-8859-1") return "windows-1252";  // as browsers read it
    // A declaration that can be read as ASCII is not in UTF-16.
    return name.starts_with("utf") ? "" : effective_encoding(name);
  }
  return "";
}

std::string legacy_encoding() {
  std::string name = os::variable("ONEBIT_ENCODING");
  if (name.empty()) return "windows-1252";
  if (!is_known_encoding(name))
    fail(ErrorCode::kUsage, "ONEBIT_ENCODING is '{}', which is no known encoding", printable(name));
  return name;
}

Extracted decode_text(std::string bytes, const std::string& encoding) {
  require_text(bytes);
  Extracted result;
  if (const int unit = unit_bytes(bytes); unit > 1) {
    os::Decoded decoded = unit == 2 ? os::utf16_to_utf8(bytes) : os::utf32_to_utf8(bytes);
    if (decoded.fault_at)
      fail(ErrorCode::kBadInput, "it is not valid UTF-{} at byte {}", 8 * unit, *decoded.fault_at);
    if (decoded.text.find('\0') != std::string::npos) fail(ErrorCode::kUnsupported, "it is binary");
    result.text = std::move(decoded.text);
  } else {
    const bool marked = bytes.starts_with("\xEF\xBB\xBF");
    if (marked) bytes.erase(0, 3);
    const std::array<std::string, 2> names{"UTF-8",
                                           encoding.empty() ? legacy_encoding() : encoding};
    result.text = convert_to_utf8(bytes, std::span(names).first(marked ? 1 : 2));
    if (result.text != bytes) {
      result.note = marked ? "it has bytes that are not UTF-8"
                           : fmt::format("it is not UTF-8, so it is taken for {} (ONEBIT_ENCODING)",
                                         names[1]);
    }
  }
  if (result.text.starts_with("\xEF\xBB\xBF")) result.text.erase(0, 3);
  return result;
}

}  // namespace onebit::rag
