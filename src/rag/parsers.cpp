#include "rag/parsers.h"

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <utility>

#include "base/fail.h"
#include "base/file.h"
#include "base/memory.h"
#include "rag/extract.h"
#include "rag/pdf.h"
#include "tokenizer/text_stream.h"
#include "tokenizer/utf8.h"

namespace onebit::rag {
namespace {

constexpr size_t kMaxPdfBytes = size_t{256} << 20;

constexpr std::string_view kCodeExtensions =
    " .bash .c .cc .cjs .clj .cmake .cpp .cs .css .cu .cuh .cxx .dart .el .erl .ex .f90 .go .h .hh "
    ".hpp .hs .java .jl .js .json .jsx .kt .lua .m .mjs .ml .php .pl .proto .ps1 .py .pyi .r .rb "
    ".rs .scala .sh .sql .swift .toml .ts .tsx .vue .yaml .yml .zig ";

// The legacy encoding that an HTML page's <meta> names, or empty. A declared UTF-8 or UTF-16 gives
// empty too, since decode_text() recognises those from the bytes.
std::string declared_encoding(std::string_view html) {
  constexpr std::string_view kKey = "charset=";
  const std::string head = lower_ascii(html.substr(0, 1024));
  const size_t key = head.find(kKey);
  if (key == std::string::npos) return "";
  const size_t begin = head.find_first_not_of("\"' ", key + kKey.size());
  if (begin == std::string::npos) return "";
  const std::string name = head.substr(begin, head.find_first_of("\"' ;/>", begin) - begin);
  if (name.starts_with("utf")) return "";
  return name == "iso-8859-1" ? "windows-1252" : name;  // as browsers read it
}

// Converts line ends to \n, and drops ANSI colour codes, which would be indexed as part of the
// words of a log.
std::string cleaned(const std::string& text) {
  std::string out;
  for (size_t at = 0; at < text.size(); ++at) {
    if (text[at] == '\x1B' && text[at + 1] == '[') {
      at = std::min(text.find_first_not_of("0123456789;", at + 2), text.size());
      if (text[at] == '\n') out += '\n';
    } else if (text[at] != '\r') {
      out += text[at];
    } else if (text.compare(at + 1, 1, "\n") != 0 && text.compare(at + 1, 2, "\r\n") != 0) {
      out += '\n';
    }
  }
  return out;
}

}  // namespace

std::string load_document(const std::string& path) {
  std::ifstream file(std::filesystem::path(path), std::ios::binary);
  if (!file) fail(ErrorCode::kIo, "cannot open it: {}", std::strerror(errno));
  std::array<char, 4096> buffer{};
  const std::string_view start(buffer.data(), file.read(buffer.data(), buffer.size()).gcount());
  if (!is_pdf(start)) require_text(start);
  const size_t limit = is_pdf(start) ? kMaxPdfBytes : kMaxTextBytes;
  if (std::error_code error; std::filesystem::file_size(path, error) > limit && !error)
    fail(ErrorCode::kUnsupported, "it is larger than the limit of {}", format_bytes(limit));
  return read_file(path, limit);
}

Document parse_document(const std::string& path, std::string bytes) {
  const std::string extension = lower_ascii(std::filesystem::path(path).extension().string());
  const std::string start = lower_ascii(trimmed(std::string_view(bytes).substr(0, 100)));
  const bool pdf = is_pdf(bytes) || extension == ".pdf";
  const bool html = extension == ".html" || extension == ".htm" || extension == ".xhtml" ||
                    start.starts_with("<!doctype html");
  const bool code = kCodeExtensions.find(" " + extension + " ") != std::string_view::npos ||
                    start.starts_with("#!");
  const bool markdown = extension == ".md" || extension == ".markdown" || extension == ".mdx";

  const std::string declared = html ? declared_encoding(bytes) : "";
  Extracted extracted = pdf ? extract_pdf(bytes) : decode_text(std::move(bytes), declared);
  const std::string text = to_nfc(valid_utf8(pdf ? extracted.text : cleaned(extracted.text)));
  Document document = pdf    ? parse_pages(text)
                      : html ? parse_html(text)
                      : code ? parse_code(text)
                             : parse_prose(text, markdown);
  if (document.lines.empty()) fail(ErrorCode::kUnsupported, "it holds no text");
  document.note = std::move(extracted.note);
  return document;
}

}  // namespace onebit::rag
