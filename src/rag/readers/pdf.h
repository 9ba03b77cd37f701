#pragma once

// Reads PDF with Poppler's pdftotext. It runs in a process of its own, with limits on time and
// memory, so a damaged file can neither crash nor hang onebit.

#include <string_view>

#include "rag/extract.h"

namespace onebit::rag {

// Returns a PDF's text, with a form feed after each page. Throws kUnsupported if it has no text or
// too much, kBadInput if it is damaged or locked, and kIo if a later try may succeed.
Extracted extract_pdf(std::string_view bytes);

}  // namespace onebit::rag
