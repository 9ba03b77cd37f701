#pragma once

// Turns a file into a Document, for the indexer.
//
// Both functions throw with the reason alone as the message. The code is kUnsupported or kBadInput
// if the reason holds until the file changes, and another code if a later try may succeed.

#include <string>
#include <string_view>

#include "rag/document.h"

namespace onebit::rag {

struct ReadOptions {
  std::string encoding;  // of text that is not Unicode and names none
  int nesting = 0;       // the number of mail messages around the file
};

// Reads a file, unless its first bytes or its size show that it cannot be indexed.
std::string load_document(const std::string& path);

// Chooses the reader by the first bytes and the extension of `name`. Any thread may call it.
Document parse_document(std::string_view name, std::string bytes, const ReadOptions& options);

}  // namespace onebit::rag
