#pragma once

// The parts of decode_text() that the readers use too.

#include <span>
#include <string>
#include <string_view>

namespace onebit::rag {

// Converts text to UTF-8 from the first of `encodings` in which it is valid, or else from the one
// in which it has the fewest invalid bytes. Unknown names are passed over.
std::string convert_to_utf8(std::string_view bytes, std::span<const std::string> encodings);

bool is_known_encoding(const std::string& name);

// The legacy encoding that an HTML page's <meta> or XML declaration names, or empty.
std::string declared_encoding(std::string_view html);

// The name of a declared encoding that gives what browsers and mail programs show. It is empty for
// ASCII, UTF-8 and Latin-1, which are declared for all sorts of text.
std::string effective_encoding(std::string_view declared);

// Throws kUnsupported, naming the kind of file, if its first bytes show that it is not plain text.
void require_text(std::string_view start);

inline bool is_pdf(std::string_view start) { return start.starts_with("%PDF-"); }
inline bool is_zip(std::string_view start) { return start.starts_with("PK\x03\x04"); }

}  // namespace onebit::rag
