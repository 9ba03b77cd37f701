#include "jinja/lexer.h"

#include <algorithm>
#include <charconv>

#include "base/log.h"
#include "jinja/text.h"
#include "os/encoding.h"

namespace onebit::jinja {
namespace {

constexpr std::string_view kDigits = "0123456789";
constexpr std::string_view kHexDigits = "0123456789abcdefABCDEF";

// Converts all line endings to \n and drops a final one, as Jinja2 does.
std::string normalize_lines(std::string_view source) {
  std::string text;
  for (size_t i = 0; i < source.size(); ++i) {
    if (source.substr(i, 2) != "\r\n") text += source[i] == '\r' ? '\n' : source[i];
  }
  if (text.ends_with('\n')) text.pop_back();
  return text;
}

class Lexer {
 public:
  explicit Lexer(std::string_view source) : source_(source) {}

  std::vector<Token> run() {
    while (at_ < source_.size()) {
      size_t open = source_.find('{', at_);
      while (open != kNotFound && !is_one_of(open + 1, "{%#")) open = source_.find('{', open + 1);
      read_text(open);
      if (open == kNotFound) break;
      const char type = source_[open + 1];
      if (const size_t end = match_tag(open, "raw"); end != kNotFound && source_[end] != '+') {
        read_raw(end);
        continue;
      }
      advance_to(after_opening(open));
      if (type == '#') {
        skip_comment();
      } else {
        read_code(type == '{');
      }
    }
    add(TokenKind::kEnd, "");
    return std::move(tokens_);
  }

 private:
  bool is_one_of(size_t at, std::string_view set) const {
    return at < source_.size() && set.find(source_[at]) != kNotFound;
  }
  bool has(size_t at, std::string_view text) const {
    return source_.substr(at, text.size()) == text;
  }
  size_t after_opening(size_t open) const { return open + (is_one_of(open + 2, "-+") ? 3 : 2); }
  void add(TokenKind kind, std::string_view text) {
    tokens_.push_back({kind, line_, std::string(text)});
  }

  void advance_to(size_t at) {
    line_ += static_cast<int>(std::ranges::count(source_.substr(at_, at - at_), '\n'));
    at_ = at;
  }

  // Emits the text before the tag at `open`, without the white space that the tag strips.
  void read_text(size_t open) {
    std::string_view text = source_.substr(at_, open - at_);
    if (open != kNotFound && is_one_of(open + 2, "-")) {
      text = text.substr(0, skip_space_back(text, text.size()));
    } else if (open != kNotFound && !is_one_of(open + 2, "+") && source_[open + 1] != '{') {
      const size_t line_start = text.rfind('\n') + 1;
      const bool starts_line = line_start > 0 || at_ == 0 || source_[at_ - 1] == '\n';
      if (starts_line && skip_space(text, line_start) == text.size())
        text = text.substr(0, line_start);
    }
    if (!text.empty()) add(TokenKind::kText, text);
    advance_to(std::min(open, source_.size()));
  }

  // If the delimiter `closing` is at `at`, returns where text resumes after it, and otherwise
  // kNotFound.
  size_t match_closing(size_t at, std::string_view closing) const {
    const bool is_tag = closing != "}}";
    if (is_one_of(at, "-") && has(at + 1, closing)) return skip_space(source_, at + 3);
    if (is_tag && is_one_of(at, "+") && has(at + 1, closing)) return at + 3;
    if (has(at, closing)) return at + (is_tag && is_one_of(at + 2, "\n") ? 3 : 2);
    return kNotFound;
  }

  // If the tag {% name %} starts at `open`, returns the position of its closing delimiter.
  size_t match_tag(size_t open, std::string_view name) const {
    if (!has(open, "{%")) return kNotFound;
    const size_t start = skip_space(source_, after_opening(open));
    if (!has(start, name)) return kNotFound;
    const size_t end = skip_space(source_, start + name.size());
    return match_closing(end, "%}") != kNotFound ? end : kNotFound;
  }

  void read_raw(size_t closing) {
    advance_to(source_[closing] == '-' ? match_closing(closing, "%}") : closing + 2);
    for (size_t open = at_; (open = source_.find("{%", open)) != kNotFound; ++open) {
      if (const size_t end = match_tag(open, "endraw"); end != kNotFound) {
        read_text(open);
        return advance_to(match_closing(end, "%}"));
      }
    }
    fail_at(line_, "'raw' has no 'endraw'");
  }

  void skip_comment() {
    const size_t end = source_.find("#}", at_);
    if (end == kNotFound) fail_at(line_, "a comment has no end");
    advance_to(match_closing(end > at_ && is_one_of(end - 1, "-+") ? end - 1 : end, "#}"));
  }

  void read_code(bool prints) {
    const std::string_view closing = prints ? "}}" : "%}";
    const int first_line = line_;
    add(prints ? TokenKind::kOpenPrint : TokenKind::kOpenTag, prints ? "{{" : "{%");
    for (int brackets = 0;;) {
      advance_to(skip_space(source_, at_));
      if (at_ == source_.size())
        fail_at(first_line, fmt::format("a tag or a bracket is not closed by '{}'", closing));
      if (const size_t end = match_closing(at_, closing); end != kNotFound && brackets <= 0) {
        add(prints ? TokenKind::kClosePrint : TokenKind::kCloseTag, closing);
        return advance_to(end);
      }
      if (is_one_of(at_, "([{")) ++brackets;
      if (is_one_of(at_, ")]}")) --brackets;
      if (is_one_of(at_, kDigits)) {
        read_number();
      } else if (is_one_of(at_, "'\"")) {
        read_string();
      } else {
        read_name_or_operator();
      }
    }
  }

  size_t skip_digits(size_t at, std::string_view digits) const {
    while (is_one_of(at, digits) || (is_one_of(at, "_") && is_one_of(at + 1, digits))) ++at;
    return at;
  }

  void read_number() {
    const size_t whole = skip_digits(at_, kDigits);
    size_t end = whole;
    if (source_[at_ - 1] != '.') {  // in a.0.1, "0.1" is two indices and not a float
      if (is_one_of(end, ".") && is_one_of(end + 1, kDigits)) end = skip_digits(end + 1, kDigits);
      const size_t exponent = end + (is_one_of(end + 1, "+-") ? 2 : 1);
      if (is_one_of(end, "eE") && is_one_of(exponent, kDigits))
        end = skip_digits(exponent, kDigits);
    }
    const bool is_float = end != whole;
    if (!is_float && source_[at_] == '0') {
      end = is_one_of(at_ + 1, "xXoObB") ? skip_digits(at_ + 2, kHexDigits) : skip_digits(at_, "0");
    }
    add(is_float ? TokenKind::kFloat : TokenKind::kInteger, source_.substr(at_, end - at_));
    std::erase(tokens_.back().text, '_');
    at_ = end;
  }

  void read_string() {
    std::string text;
    size_t at = at_ + 1;
    while (at + 1 < source_.size() && source_[at] != source_[at_]) {
      if (source_[at] == '\\') {
        at = read_escape(at + 1, text);
      } else {
        text += source_[at++];
      }
    }
    if (!is_one_of(at, source_.substr(at_, 1))) fail_at(line_, "a string has no closing quote");
    add(TokenKind::kString, text);
    advance_to(at + 1);
  }

  // Decodes the escape sequence after a backslash at `at` - 1 into `text`. Returns its end.
  size_t read_escape(size_t at, std::string& text) const {
    const char letter = source_[at];
    if (letter == '\n') return at + 1;
    if (const size_t known = std::string_view("\\'\"abfnrtv").find(letter); known != kNotFound) {
      text += "\\'\"\a\b\f\n\r\t\v"[known];
      return at + 1;
    }
    if (letter == 'N' || decode_char(source_, at) >= 0x80) {
      fail_at(line_,
              "a backslash before N, or before a character that is not ASCII, is not supported",
              ErrorCode::kUnsupported);
    }
    const bool octal = is_one_of(at, "01234567");
    if (!octal && !is_one_of(at, "xuU")) {
      text += '\\';
      return at;
    }
    const size_t count = octal ? 3 : (letter == 'x' ? 2 : (letter == 'u' ? 4 : 8));
    const std::string_view digits = source_.substr(octal ? at : at + 1, count);
    uint32_t code = 0;
    const size_t used =
        std::from_chars(digits.data(), digits.data() + digits.size(), code, octal ? 8 : 16).ptr -
        digits.data();
    if ((!octal && used != count) || code > 0x10FFFF || (code >= 0xD800 && code <= 0xDFFF)) {
      fail_at(line_, "an escape in a string names no character");
    }
    os::append_utf8(code, text);
    return at + used + (octal ? 0 : 1);
  }

  void read_name_or_operator() {
    size_t end = at_;
    while (end < source_.size() && (source_[end] == '_' || is_one_of(end, kDigits) ||
                                    is_letter(decode_char(source_, end)))) {
      end = next_char(source_, end);
    }
    const bool is_name = end != at_;
    if (!is_name) {
      end = next_char(source_, at_);
      if (!is_one_of(at_, "+-*/%~[](){}=<>.:|,") && !has(at_, "!=")) {
        fail_at(line_, fmt::format("unexpected character '{}'",
                                   printable(source_.substr(at_, end - at_))));
      }
      if (has(at_, "**") || has(at_, "//") || (is_one_of(at_, "=!<>") && is_one_of(at_ + 1, "=")))
        ++end;
    }
    add(is_name ? TokenKind::kName : TokenKind::kOperator, source_.substr(at_, end - at_));
    at_ = end;
  }

  std::string_view source_;
  size_t at_ = 0;
  int line_ = 1;
  std::vector<Token> tokens_;
};

}  // namespace

std::vector<Token> tokenize(std::string_view source) {
  return Lexer(normalize_lines(source)).run();
}

void fail_at(int line, std::string_view message, ErrorCode code) {
  fail(code, "template line {}: {}", line, message);
}

}  // namespace onebit::jinja
