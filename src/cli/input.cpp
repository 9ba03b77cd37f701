#include "cli/input.h"

#include <algorithm>
#include <array>
#include <cerrno>
#include <chrono>
#include <condition_variable>
#include <cstring>
#include <filesystem>
#include <mutex>
#include <thread>
#include <utility>

#include "base/fail.h"
#include "base/log.h"
#include "base/memory.h"
#include "os/file.h"
#include "os/terminal.h"
#include "rag/extract.h"
#include "tokenizer/utf8.h"

namespace onebit::cli {
namespace {

constexpr size_t kMaxPromptBytes = size_t{256} << 20;
constexpr size_t kFirstCheckBytes = size_t{16} << 10;
constexpr size_t kMaxPathShown = 400;
constexpr auto kNoticeDelay = std::chrono::seconds(2);
constexpr auto kRetryDelay = std::chrono::milliseconds(10);

// Logs `line` unless the returned thread is destroyed within kNoticeDelay.
std::jthread log_if_slow(std::string line) {
  return std::jthread([notice = std::move(line)](const std::stop_token& stop) {
    std::mutex mutex;
    std::unique_lock lock(mutex);
    std::condition_variable_any().wait_for(lock, stop, kNoticeDelay, [] { return false; });
    if (!stop.stop_requested()) log_info(notice);
  });
}

}  // namespace

// A file or a pipe, read into a buffer a piece at a time.
class InputFile {
 public:
  // With `by_name`, a file's extension may make it a document, such as a web page or mail.
  InputFile(const std::string& path, size_t max_bytes, bool by_name = false)
      : is_stdin_(path == "-"),
        document_name_(by_name && !is_stdin_ ? path : ""),
        name_(is_stdin_ ? "standard input" : printable(path, kMaxPathShown)),
        max_bytes_(max_bytes),
        file_(is_stdin_ ? os::open_standard_input() : os::open_to_read(path)) {
    if (file_ < 0 && !is_stdin_) fail_to("open");
  }
  InputFile(const InputFile&) = delete;
  InputFile& operator=(const InputFile&) = delete;
  ~InputFile() { os::close_file(file_); }

  std::string bytes;

  // Appends to `bytes`, waiting for a pipe's writer. Returns false at the end of the input.
  bool read_piece() {
    std::array<char, 1 << 16> piece;
    int64_t count = 0;
    // A parent process may have left its pipe non-blocking.
    while ((count = os::read_some(file_, piece.data(), piece.size())) < 0 && errno == EAGAIN)
      std::this_thread::sleep_for(kRetryDelay);
    // A closed standard input counts as empty.
    if (count < 0 && is_stdin_ && errno == EBADF) return false;
    if (count < 0) fail_to("read");
    bytes.append(piece.data(), count);
    if (bytes.size() > max_bytes_) {
      fail(ErrorCode::kBadInput, "{} is longer than the limit of {}", name_,
           format_bytes(max_bytes_));
    }
    return count > 0;
  }

  // Passes the buffer's text to `check` each time that the buffer has grown by half.
  void check_growth(const LengthCheck& check) {
    if (!check || bytes.size() < next_check_ || rag::needs_reader(document_name_, bytes)) return;
    next_check_ = bytes.size() + bytes.size() / 2;
    std::string start;
    try {
      // UTF-8 that ends inside a character would be taken for a legacy encoding.
      const bool wide = bytes.find('\0') != std::string::npos;
      start =
          extracted(wide ? bytes : std::string(truncate_utf8(bytes, bytes.size() - 1)), true).text;
    } catch (const Error& error) {
      if (error.code() == ErrorCode::kBadInput) return;  // the buffer may end inside a character
      fail(error.code(), "{}: {}", name_, error.what());
    }
    check(with_unix_line_ends(start));
  }

  void read_rest(const LengthCheck& check = {}) {
    while (read_piece()) check_growth(check);
  }

  // Converts bytes of this input to UTF-8. Unless `takes_documents`, a PDF or the like is an error.
  std::string to_text(std::string raw, bool takes_documents = false) const {
    try {
      rag::Extracted result = extracted(std::move(raw), takes_documents);
      if (!result.note.empty()) log_info(fmt::format("{}: {}", name_, result.note));
      return std::move(result.text);
    } catch (const Error& error) {
      fail(error.code(), "{}: {}", name_, error.what());
    }
  }

 private:
  rag::Extracted extracted(std::string raw, bool takes_documents) const {
    return takes_documents && (!document_name_.empty() || rag::needs_reader("", raw))
               ? rag::extract_text(document_name_, std::move(raw))
               : rag::decode_text(std::move(raw));
  }

  [[noreturn]] void fail_to(std::string_view action) const {
    const int cause = errno;
    fail(cause == ENOENT ? ErrorCode::kNotFound : ErrorCode::kIo, "cannot {} {}: {}", action, name_,
         std::strerror(cause));
  }

  const bool is_stdin_;
  const std::string document_name_;
  const std::string name_;
  const size_t max_bytes_;
  const os::Descriptor file_;
  size_t next_check_ = kFirstCheckBytes;
};

namespace {

std::string read_document(const std::string& path, PromptStyle style, const LengthCheck& check) {
  InputFile input(path, kMaxPromptBytes, style == PromptStyle::kMessage);
  input.read_rest(check);
  return input.to_text(std::move(input.bytes), true);
}

bool names_stdin(const std::string& path) {
  std::error_code unknown;
  return path == "-" || std::filesystem::equivalent(path, os::path_of(stdin), unknown);
}

// Editors differ in how they end a file, which must not change a message's tokens.
void drop_final_line_ends(std::string& text) { text.erase(text.find_last_not_of('\n') + 1); }

void warn_if_empty(const std::string& text, const std::string& path) {
  if (text.empty() && path != "-")
    log_warning(fmt::format("{} is empty", printable(path, kMaxPathShown)));
}

void append_paragraph(std::string_view paragraph, std::string& text) {
  if (paragraph.empty()) return;
  while (!text.empty() && !text.ends_with("\n\n")) text += '\n';
  text += paragraph;
}

}  // namespace

std::string read_prompt(const PromptOptions& options, PromptStyle style, const LengthCheck& check) {
  const bool has_pipe = !options.no_stdin && !os::is_terminal(stdin);
  const bool has_flags = options.text || !options.files.empty();
  if (!has_pipe && !has_flags)
    fail(ErrorCode::kUsage, "no text given: use -p TEXT, -f FILE or standard input");

  std::string prompt;
  const auto append_file = [&](const std::string& path, bool headed) {
    const auto check_with_earlier_parts = [&](std::string_view start) {
      check(prompt + std::string(start));
    };
    std::string text =
        read_document(path, style, check ? LengthCheck(check_with_earlier_parts) : check);
    if (style != PromptStyle::kExact) text = with_unix_line_ends(text);
    if (style == PromptStyle::kMessage) drop_final_line_ends(text);
    warn_if_empty(text, path);
    append_paragraph(headed ? fmt::format("File {}:\n{}", path, text) : text, prompt);
  };
  if (has_pipe && std::ranges::none_of(options.files, names_stdin)) {
    const std::jthread notice = log_if_slow(fmt::format(
        "waiting for standard input to end{}", has_flags ? "; --no-stdin leaves it unread" : ""));
    append_file("-", false);
  }
  const bool headed = style == PromptStyle::kMessage && options.files.size() > 1;
  for (const std::string& path : options.files) append_file(path, headed && path != "-");
  append_paragraph(options.text.value_or(""), prompt);
  if (check && prompt.size() >= kFirstCheckBytes) check(prompt);
  return prompt;
}

std::string read_message(const std::string& path) {
  std::string text = read_plain_text(path, kMaxPromptBytes);
  drop_final_line_ends(text);
  warn_if_empty(text, path);
  return text;
}

std::string read_plain_text(const std::string& path, size_t max_bytes) {
  InputFile input(path, max_bytes);
  input.read_rest();
  return with_unix_line_ends(input.to_text(std::move(input.bytes)));
}

PipedLines::PipedLines(LengthCheck check)
    : check_(std::move(check)), input_(std::make_unique<InputFile>("-", kMaxPromptBytes)) {
  // UTF-16 cannot be split into lines before it is decoded, and a regular file's encoding is told
  // better from the whole of it. Any other input is decoded a line at a time.
  std::string& bytes = input_->bytes;
  input_->read_piece();
  const std::optional<os::FileStatus> status = os::status(stdin);
  decoded_ = (status && status->kind == os::FileStatus::Kind::kRegular) ||
             bytes.find('\0') != std::string::npos || rag::needs_reader("", bytes);
  if (!decoded_) return;
  input_->read_rest();
  bytes = with_unix_line_ends(input_->to_text(std::move(bytes)));
}

PipedLines::~PipedLines() = default;

std::optional<std::string> PipedLines::next() {
  std::string& bytes = input_->bytes;
  size_t end = bytes.find('\n', consumed_);
  while (end == std::string::npos && !decoded_) {
    bytes.erase(0, std::exchange(consumed_, 0));
    input_->check_growth(check_);
    const size_t searched = bytes.size();
    if (!input_->read_piece()) break;
    end = bytes.find('\n', searched);
  }
  if (consumed_ >= bytes.size()) return std::nullopt;
  end = std::min(end, bytes.size());
  std::string line = bytes.substr(consumed_, end - consumed_);
  consumed_ = end + 1;
  if (line.ends_with('\r')) line.pop_back();
  if (!decoded_) line = input_->to_text(std::move(line));
  if (check_ && line.size() >= kFirstCheckBytes) check_(line);
  return line;
}

std::string with_unix_line_ends(std::string_view text) {
  std::string result;
  result.reserve(text.size());
  for (size_t i = 0; i < text.size(); ++i) {
    if (text[i] != '\r') {
      result += text[i];
    } else if (text.substr(i + 1, 1) != "\n") {
      result += '\n';
    }
  }
  return result;
}

}  // namespace onebit::cli
