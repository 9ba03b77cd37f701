// What stands in for the libraries in a build without ONEBIT_DOCUMENTS.

#include "base/fail.h"
#include "os/encoding.h"
#include "rag/keywords.h"
#include "rag/readers/decode.h"
#include "rag/readers/readers.h"
#include "tokenizer/text_stream.h"
#include "tokenizer/utf8.h"

namespace onebit::rag {
namespace {

[[noreturn]] void refuse(std::string_view kind) {
  fail(ErrorCode::kUnsupported,
       "this onebit was built without a reader of {} (ONEBIT_DOCUMENTS); save it as text or PDF",
       kind);
}

}  // namespace

void read_html(std::string_view /*text*/, Document& /*document*/, HtmlTitle /*title*/) {
  refuse("HTML");
}

void read_package(std::string_view /*bytes*/, Document& /*document*/) {
  refuse("office documents and e-books");
}

void read_mail(std::string_view /*bytes*/, const ReadOptions& /*options*/, Document& /*document*/) {
  refuse("mail");
}

std::string convert_to_utf8(std::string_view bytes, std::span<const std::string> encodings) {
  for (const std::string& name : encodings) {
    if (name == "UTF-8" && valid_prefix(bytes) == bytes.size()) break;
    std::optional<os::Decoded> decoded = os::to_utf8(std::string(bytes), name);
    if (decoded && !decoded->fault_at) return std::move(decoded->text);
  }
  return valid_utf8(bytes);
}

bool is_known_encoding(const std::string& name) { return os::to_utf8("", name).has_value(); }

// With no dictionary every character counts as a word, so a query is matched by pairs of them.
std::vector<std::string_view> dictionary_words(std::string_view run) {
  return unspaced_letters(run);
}

}  // namespace onebit::rag
