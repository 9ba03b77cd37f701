#pragma once

// Splits a Jinja template into tokens.

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"

namespace onebit::jinja {

enum class TokenKind : uint8_t {
  kText,
  kOpenPrint,  // {{
  kClosePrint,
  kOpenTag,  // {%
  kCloseTag,
  kName,
  kString,
  kInteger,
  kFloat,
  kOperator,
  kEnd,
};

struct Token {
  TokenKind kind = TokenKind::kEnd;
  int line = 0;
  std::string text;  // a string's escapes are resolved, and a number has no underscores
};

// Drops comments, and applies white space control ('-', '+', trim_blocks and lstrip_blocks). The
// last token is kEnd.
std::vector<Token> tokenize(std::string_view source);

// Throws an Error whose message starts with the template's line number.
[[noreturn]] void fail_at(int line, std::string_view message,
                          ErrorCode code = ErrorCode::kBadInput);

}  // namespace onebit::jinja
