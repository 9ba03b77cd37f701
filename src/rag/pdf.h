#pragma once

// Reads PDF with Poppler's pdftotext. It runs in a process of its own, with limits on time and
// memory, so a damaged file can neither crash nor hang onebit.

#include <string_view>

#include "rag/extract.h"

namespace onebit::rag {

// A form feed follows each page. Throws as extract_text() does.
Extracted extract_pdf(std::string_view bytes);

}  // namespace onebit::rag
