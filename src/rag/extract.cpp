#include "rag/extract.h"

#include <uchardet.h>

#include <memory>
#include <optional>
#include <utility>

#include "base/fail.h"
#include "base/log.h"
#include "os/encoding.h"
#include "rag/pdf.h"
#include "tokenizer/utf8.h"

namespace onebit::rag {
namespace {

using namespace std::string_view_literals;

bool is_office_document(std::string_view start) {
  return start.starts_with("PK\x03\x04") || start.starts_with("\xD0\xCF\x11\xE0") ||
         start.starts_with("{\\rtf");
}

// "UTF-16" or "UTF-32" if the bytes begin with that byte-order mark; otherwise empty.
std::string wide_encoding(std::string_view bytes) {
  if (bytes.starts_with("\xFF\xFE\0\0"sv) || bytes.starts_with("\0\0\xFE\xFF"sv)) return "UTF-32";
  return bytes.starts_with("\xFF\xFE") || bytes.starts_with("\xFE\xFF") ? "UTF-16" : "";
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

// Whether valid multi-byte characters outnumber bad sequences four to one. A UTF-8 file with a few
// damaged bytes must not be taken for a legacy encoding.
bool is_mostly_utf8(std::string_view bytes) {
  int64_t good = 0;
  int64_t bad = 0;
  for (Utf8Char next; !bytes.empty(); bytes.remove_prefix(next.size)) {
    next = first_char(bytes);
    good += next.code >= 0x80 ? 1 : 0;
    bad += next.code < 0 ? 1 : 0;
  }
  return good >= 4 * bad;
}

// Guesses the legacy encoding of bytes that are not UTF-8. The default is Windows-1252.
std::string detected_encoding(std::string_view bytes) {
  const std::unique_ptr<uchardet, void (*)(uchardet_t)> detector(uchardet_new(), uchardet_delete);
  uchardet_handle_data(detector.get(), bytes.data(), bytes.size());
  uchardet_data_end(detector.get());
  const std::string name = uchardet_get_charset(detector.get());
  return name.empty() || name == "ISO-8859-1" || name == "UTF-8" ? "WINDOWS-1252" : name;
}

std::string to_utf8(std::string bytes, const std::string& encoding) {
  std::optional<os::Decoded> decoded = os::to_utf8(std::move(bytes), encoding);
  if (!decoded) {
    fail(ErrorCode::kUnsupported, "its encoding, {}, is unknown here; save it as UTF-8",
         printable(encoding));
  }
  if (decoded->fault_at) {
    fail(ErrorCode::kBadInput, "it is neither UTF-8 nor, at byte {}, {}; save it as UTF-8",
         *decoded->fault_at, printable(encoding));
  }
  return std::move(decoded->text);
}

}  // namespace

bool is_pdf(std::string_view start) { return start.starts_with("%PDF-"); }

bool is_packaged_document(std::string_view start) {
  return is_pdf(start) || is_office_document(start);
}

void require_text(std::string_view start) {
  if (is_pdf(start)) fail(ErrorCode::kUnsupported, "it is a PDF, not plain text");
  if (is_office_document(start)) {
    fail(ErrorCode::kUnsupported,
         "it is an archive or an office document; export it as text, HTML or PDF");
  }
  if (wide_encoding(start).empty() && start.find('\0') != std::string_view::npos)
    refuse_binary(start);
}

Extracted decode_text(std::string bytes, const std::string& declared) {
  require_text(bytes);
  Extracted result;
  std::string encoding = wide_encoding(bytes);
  if (encoding.empty() && !is_mostly_utf8(bytes)) {
    encoding = declared.empty() ? detected_encoding(bytes) : declared;
    if (declared.empty()) result.note = "it is not UTF-8; read as " + encoding;
  }
  result.text = encoding.empty() ? std::move(bytes) : to_utf8(std::move(bytes), encoding);
  if (result.text.find('\0') != std::string::npos) fail(ErrorCode::kUnsupported, "it is binary");
  if (result.text.starts_with("\xEF\xBB\xBF")) result.text.erase(0, 3);
  return result;
}

Extracted extract_text(const std::string& bytes) {
  if (is_pdf(bytes)) return extract_pdf(bytes);
  return decode_text(bytes);
}

}  // namespace onebit::rag
