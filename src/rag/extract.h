#pragma once

// Turns the bytes of a file or a pipe into UTF-8 text, for the indexer and for prompts. An error's
// message is the reason alone ("it is binary"), to which the caller adds the file's name.

#include <cstddef>
#include <string>
#include <string_view>

namespace onebit::rag {

// The most text that is indexed from one file, or extracted from one document.
constexpr size_t kMaxTextBytes = size_t{16} << 20;

struct Extracted {
  std::string text;
  std::string note;  // for the user: the encoding that was detected, or pages that hold no text
};

// Converts plain text to UTF-8 and drops its byte-order mark. Nothing else changes, not even stray
// bad bytes in UTF-8. `declared` is the encoding that the file names for itself, which is used if
// the bytes are not Unicode. Throws kUnsupported, naming the kind of file, for what is not text,
// and kBadInput for bytes that are invalid in their encoding.
Extracted decode_text(std::string bytes, const std::string& declared = {});

// Throws as decode_text() does if `start`, the first bytes of a file, shows that it is not text.
void require_text(std::string_view start);

// Whether these first bytes, at least 8, begin a container of text: PDF or an office document.
bool is_packaged_document(std::string_view start);

// Returns the text of a PDF, with a form feed after each page, or else decode_text() of the bytes.
// An office document throws kUnsupported. The code kIo means that a later try may succeed.
Extracted extract_text(const std::string& bytes);

bool is_pdf(std::string_view start);

}  // namespace onebit::rag
