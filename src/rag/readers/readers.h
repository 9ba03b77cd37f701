#pragma once

// The reader of each kind of file. Each appends to a Document, and throws as parse_document() does.

#include <string>
#include <string_view>

#include "rag/document.h"
#include "rag/parse.h"

namespace onebit::rag {

// Prepares decoded text for a reader. Line ends become \n, and what would only be noise in a search
// is dropped: terminal colour codes and long stretches of Base64. Every line keeps its number.
std::string cleaned(std::string_view text);

// These take the result of cleaned().
void read_prose(std::string_view text, Document& document);
void read_code(std::string_view text, Document& document);
void read_markdown(std::string_view text, Document& document);
void read_delimited(std::string_view text, Document& document);  // CSV, with any usual separator
// It takes XHTML too. In an e-book or a message, <title> only repeats what is known.
enum class HtmlTitle { kKeep, kDrop };
void read_html(std::string_view text, Document& document, HtmlTitle title = HtmlTitle::kKeep);

void read_pages(std::string_view text, Document& document);  // a form feed ends each page
void read_notebook(std::string_view json, Document& document);

// An Office Open XML, OpenDocument or EPUB file, told apart by what the ZIP archive holds.
void read_package(std::string_view bytes, Document& document);
// One message, or a mailbox in the mbox format.
void read_mail(std::string_view bytes, const ReadOptions& options, Document& document);

// The character that a horizontal rule or underline such as "=====" repeats, or 0 for any other
// line.
char rule_of(std::string_view line);

}  // namespace onebit::rag
