#pragma once

// Turns the bytes of a file or a pipe into UTF-8 text, for prompts. An error's message is the
// reason alone ("it is binary"), to which the caller adds the file's name.

#include <string>
#include <string_view>

namespace onebit::rag {

struct Extracted {
  std::string text;
  std::string note;  // for the user, such as that it was not UTF-8, or that pages hold no text
};

// Converts plain text to UTF-8 and drops its byte-order mark. Text that is not Unicode is read as
// `encoding`, which by default is legacy_encoding(). Throws kUnsupported, naming the kind of file,
// for what is not text. Only one thread may call it at a time.
Extracted decode_text(std::string bytes, const std::string& encoding = {});

// The encoding of text that is not Unicode and names none: $ONEBIT_ENCODING, or Windows-1252.
// Throws kUsage if that is unknown.
std::string legacy_encoding();

// Whether a file is a document whose text a reader must extract, such as a PDF, a Word file or
// mail. `start` is its first bytes, at least 8. `name` may be empty, as for a pipe.
bool needs_reader(std::string_view name, std::string_view start);

// Returns the text of a file as the index's readers give it. Plain text, source code, CSV and
// Markdown keep their markup. Any thread may call it. The code kIo means that a later try may
// succeed.
Extracted extract_text(std::string_view name, std::string bytes);

}  // namespace onebit::rag
