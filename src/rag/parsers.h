#pragma once

// Turns a file into a Document, with the parser for its kind.

#include <string>
#include <string_view>

#include "rag/document.h"

namespace onebit::rag {

// load_document() and parse_document() throw with the reason alone as the message. The code is
// kUnsupported or kBadInput if the reason holds until the file changes, and another code if a later
// try may succeed.

// Reads a file, unless its first bytes or its size show that it cannot be indexed.
std::string load_document(const std::string& path);
// Chooses the parser by the first bytes and the extension of `path`.
Document parse_document(const std::string& path, std::string bytes);

// The parser for each kind of file. `text` is valid UTF-8, with \n for every line end.
Document parse_prose(std::string_view text, bool markdown);
Document parse_code(std::string_view text);
Document parse_pages(std::string_view text);  // a form feed ends each page
Document parse_html(const std::string& text);

}  // namespace onebit::rag
