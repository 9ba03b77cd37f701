// Tells what kind a file is, and passes it to the reader of that kind.

#include "rag/extract.h"

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <mutex>
#include <utility>

#include "base/fail.h"
#include "base/file.h"
#include "base/memory.h"
#include "rag/parse.h"
#include "rag/readers/child.h"
#include "rag/readers/decode.h"
#include "rag/readers/pdf.h"
#include "rag/readers/readers.h"

namespace onebit::rag {
namespace {

// For kinds whose bytes are mostly pictures or attachments rather than text.
constexpr size_t kMaxContainerBytes = size_t{256} << 20;

constexpr std::string_view kCodeExtensions =
    " .bash .c .cc .cjs .clj .cmake .cpp .cs .css .cu .cuh .cxx .dart .el .erl .ex .f90 .go .h .hh "
    ".hpp .hs .java .jl .js .json .jsx .kt .lua .m .mjs .ml .php .pl .proto .ps1 .py .pyi .r .rb "
    ".rs .scala .sh .sql .swift .toml .ts .tsx .vue .yaml .yml .zig ";
constexpr std::string_view kPackageExtensions =
    " .docx .docm .dotx .xlsx .xlsm .xltx .pptx .pptm .ppsx .potx .odt .ott .ods .ots .odp .otp "
    ".epub ";

// Those from kHtml on need a reader even for a prompt.
enum class Kind { kProse, kCode, kMarkdown, kDelimited, kHtml, kNotebook, kMail, kPackage, kPdf };

// GMime takes locks of its own, which a child process would inherit if it were forked while another
// thread decodes text. Parsing one file at a time also bounds the readers' memory.
std::mutex parsing;

std::string extension_of(std::string_view name) {
  const size_t dot = name.find_last_of("./");
  return dot == std::string_view::npos || name[dot] == '/' ? "" : lower_ascii(name.substr(dot));
}

bool is_among(const std::string& extension, std::string_view list) {
  return list.find(" " + extension + " ") != std::string_view::npos;
}

// Whether these bytes begin as mail programs store a message or a mailbox, often with no extension.
bool begins_as_mail(std::string_view start) {
  const std::string head = lower_ascii(start.substr(0, 4096));
  if (head.starts_with("from ")) {
    std::string_view rest = head;
    const std::string_view first = take_line(rest);
    const size_t colon = first.find(':');
    const bool has_time =
        colon != std::string_view::npos && first[colon - 1] >= '0' && first[colon - 1] <= '9';
    const std::string_view field = take_line(rest);
    return has_time && field.find(':') < field.find(' ');
  }
  return head.starts_with("return-path:") || head.starts_with("received:") ||
         head.starts_with("delivered-to:") || head.starts_with("mime-version:");
}

Kind kind_of(std::string_view name, std::string_view start) {
  const std::string extension = extension_of(name);
  if (is_pdf(start) || extension == ".pdf") return Kind::kPdf;
  if (is_zip(start) || is_among(extension, kPackageExtensions)) return Kind::kPackage;
  if (is_among(extension, " .eml .mbox .mbx .mht .mhtml ")) return Kind::kMail;
  if (extension == ".ipynb") return Kind::kNotebook;
  if (is_among(extension, " .csv .tsv .tab .psv ")) return Kind::kDelimited;
  if (is_among(extension, " .md .markdown .mdx ")) return Kind::kMarkdown;
  if (is_among(extension, " .html .htm .xhtml .xht ")) return Kind::kHtml;
  if (is_among(extension, kCodeExtensions) || start.starts_with("#!")) return Kind::kCode;
  if (!is_among(extension, " .log .rst .txt ") && begins_as_mail(start)) return Kind::kMail;
  const bool html = lower_ascii(trimmed(start.substr(0, 100))).starts_with("<!doctype html");
  return html ? Kind::kHtml : Kind::kProse;
}

size_t max_bytes(Kind kind) { return kind > Kind::kHtml ? kMaxContainerBytes : kMaxTextBytes; }

// Throws if the first bytes or the size show that a file of this kind cannot be read.
void require_readable(Kind kind, std::string_view start, uint64_t size) {
  if (kind != Kind::kPdf && kind != Kind::kMail && !is_zip(start)) require_text(start);
  if (size > max_bytes(kind))
    fail(ErrorCode::kUnsupported, "it is larger than the limit of {}",
         format_bytes(max_bytes(kind)));
}

Document parse_text(Kind kind, std::string bytes, const ReadOptions& options) {
  const std::string declared = kind == Kind::kHtml ? declared_encoding(bytes) : "";
  Extracted decoded = decode_text(std::move(bytes), declared.empty() ? options.encoding : declared);
  Document document;
  if (declared.empty()) document.note = std::move(decoded.note);
  if (kind == Kind::kNotebook) {
    read_notebook(decoded.text, document);
    return document;
  }
  const std::string text = cleaned(decoded.text);
  if (kind == Kind::kHtml) read_html(text, document);
  if (kind == Kind::kMarkdown) read_markdown(text, document);
  if (kind == Kind::kDelimited) read_delimited(text, document);
  if (kind == Kind::kCode) read_code(text, document);
  if (kind == Kind::kProse) read_prose(text, document);
  return document;
}

Document parse_here(Kind kind, std::string bytes, const ReadOptions& options) {
  Document document;
  if (kind == Kind::kPdf) {
    Extracted pages = extract_pdf(bytes);
    read_pages(pages.text, document);
    document.note = std::move(pages.note);
  } else if (kind == Kind::kPackage) {
    read_package(bytes, document);
  } else if (kind == Kind::kMail) {
    read_mail(bytes, options, document);
  } else {
    document = parse_text(kind, std::move(bytes), options);
  }
  if (document.lines.empty()) fail(ErrorCode::kUnsupported, "it holds no text");
  return document;
}

}  // namespace

std::string load_document(const std::string& path) {
  std::ifstream file(std::filesystem::path(path), std::ios::binary);
  if (!file) fail(ErrorCode::kIo, "cannot open it: {}", std::strerror(errno));
  std::array<char, 4096> buffer{};
  const std::string_view start(buffer.data(), file.read(buffer.data(), buffer.size()).gcount());
  const std::string extension = extension_of(path);
  if (is_zip(start) && !extension.empty() && !is_among(extension, kPackageExtensions))
    fail(ErrorCode::kUnsupported, "it is binary (a ZIP archive)");
  const Kind kind = kind_of(path, start);
  std::error_code error;
  const uintmax_t size = std::filesystem::file_size(path, error);
  require_readable(kind, start, error ? 0 : size);
  return read_file(path, max_bytes(kind));
}

Document parse_document(std::string_view name, std::string bytes, const ReadOptions& options) {
  const Kind kind = kind_of(name, bytes);
  require_readable(kind, std::string_view(bytes).substr(0, 4096), bytes.size());
  const auto parse = [&] { return parse_here(kind, std::move(bytes), options); };
  if (options.nesting > 0 || kind == Kind::kPdf) return parse();
  const std::lock_guard lock(parsing);
  if (kind == Kind::kProse || kind == Kind::kCode) return parse();
  // A compressed file's size says little about the memory that it needs.
  const bool may_expand = kind == Kind::kPackage || kind == Kind::kMail;
  return parse_in_child(parse, may_expand ? kMaxContainerBytes : bytes.size());
}

bool needs_reader(std::string_view name, std::string_view start) {
  return name.empty() ? is_pdf(start) || is_zip(start) : kind_of(name, start) >= Kind::kHtml;
}

Extracted extract_text(std::string_view name, std::string bytes) {
  const Kind kind = kind_of(name, bytes);
  if (kind == Kind::kPdf) {
    Extracted pages = extract_pdf(bytes);
    std::erase(pages.text, '\f');  // page breaks, each of which follows a line end
    return pages;
  }
  std::unique_lock lock(parsing);
  const ReadOptions options{legacy_encoding()};
  if (kind < Kind::kHtml) {
    Extracted decoded = decode_text(std::move(bytes), options.encoding);
    if (kind == Kind::kMarkdown) decoded.text = cleaned(decoded.text);
    return decoded;
  }
  lock.unlock();
  const Document document = parse_document(name, std::move(bytes), options);
  return {document.text(), document.note};
}

}  // namespace onebit::rag
