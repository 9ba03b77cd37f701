#include "cli/chat/line_editor.h"

#ifdef ONEBIT_LINE_EDITING
#include <histedit.h>
#endif

#include <algorithm>
#include <array>
#include <atomic>
#include <clocale>
#include <cstdio>
#include <cstdlib>
#include <utility>

#include "base/error.h"
#include "cli/input.h"
#include "os/file.h"
#include "os/system.h"
#include "os/terminal.h"
#include "rag/extract.h"
#include "tokenizer/utf8.h"

namespace onebit::cli {
namespace {

// Bytes that arrive less than this far apart were pasted, not typed.
constexpr int kPasteGapMs = 15;

std::atomic<bool> interrupted = false;

}  // namespace

#ifdef ONEBIT_LINE_EDITING
namespace {

constexpr int kHistoryLines = 1000;
constexpr char kEscape = '\x1b';
constexpr std::string_view kPasteStart = "\x1b[200~";
constexpr std::string_view kPasteEnd = "\x1b[201~";

// Whether a byte is part of a text, and not an editing key.
bool is_text(char byte) {
  const auto code = static_cast<unsigned char>(byte);
  return (code >= ' ' && code != 0x7F) || byte == '\t' || byte == '\n' || byte == '\r' ||
         byte == '\f';
}

// Decodes a terminal's bytes. If they are not UTF-8, their encoding is detected as a file's is.
std::wstring to_wide(std::string bytes) {
  std::erase(bytes, '\0');
  try {
    if (valid_prefix(bytes) < bytes.size()) bytes = rag::decode_text(bytes).text;
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the bad bytes become U+FFFD below
  }
  const std::string text = with_unix_line_ends(bytes);
  std::wstring wide;
  Utf8Char next;
  for (std::string_view rest = text; !rest.empty(); rest.remove_prefix(next.size)) {
    next = first_char(rest);
    wide += next.code >= 0 ? static_cast<wchar_t>(next.code) : L'\uFFFD';
  }
  return wide;
}

// Splits a terminal's input into keys, which libedit interprets, and text, which it must not.
// Text is whatever lies between the marks of a bracketed paste or, on a terminal without those,
// any run of bytes that arrives at once.
class KeyReader {
 public:
  struct Input {
    wchar_t key = 0;  // used if `text` is empty
    std::wstring text;
    bool is_paste = false;  // `text` is certainly pasted: it was bracketed or has several lines
  };

  KeyReader() : file_(os::open_standard_input()) {}
  KeyReader(const KeyReader&) = delete;
  KeyReader& operator=(const KeyReader&) = delete;
  ~KeyReader() { os::close_file(file_); }

  // Returns nothing at the end of the input, or after Ctrl-C.
  std::optional<Input> next() {
    if (pending_.empty() && !read_burst()) return std::nullopt;
    if (pending_.starts_with(kPasteStart)) return bracketed_paste();
    if (pending_[0] == kEscape) sequence_left_ = escape_sequence_size();
    size_t size = sequence_left_ > 0 ? 0 : text_size();
    if (size <= 1 && pending_[0] != '\t' && (pending_[0] & 0x80) == 0) {
      sequence_left_ -= sequence_left_ > 0 ? 1 : 0;
      if (pending_.starts_with("\r\n")) take(1);
      return Input{.key = static_cast<wchar_t>(take(1)[0])};
    }
    size = std::max<size_t>(size, 1);
    sequence_left_ = 0;
    std::wstring text = to_wide(take(size));
    if (text.size() == 1 && text[0] > 0xFF) return Input{.key = text[0]};  // libedit inserts it
    const bool several_lines = text.find(L'\n') != std::wstring::npos;
    return Input{.text = std::move(text), .is_paste = several_lines};
  }

 private:
  // Waits for input, and appends it to pending_ until there is a pause.
  bool read_burst() {
    while (!os::terminal_has_input(1000)) {
      if (interrupted) {
        pending_.clear();
        return false;
      }
    }
    do {
      std::array<char, 4096> piece;
      const int64_t count = os::read_some(file_, piece.data(), piece.size());
      if (count <= 0) return false;
      pending_.append(piece.data(), count);
    } while (os::terminal_has_input(kPasteGapMs));
    return true;
  }

  std::optional<Input> bracketed_paste() {
    size_t end = 0;
    while ((end = pending_.find(kPasteEnd)) == std::string::npos) {
      if (!read_burst()) return std::nullopt;
    }
    const std::string marked = take(end + kPasteEnd.size());
    std::wstring text = to_wide(marked.substr(kPasteStart.size(), end - kPasteStart.size()));
    if (text.empty()) return next();
    return Input{.text = std::move(text), .is_paste = true};
  }

  // The length of the escape sequence at the front of pending_. ESC [ and ESC O run to a final
  // letter; any other ESC is Alt with the next key.
  size_t escape_sequence_size() const {
    if (pending_.size() < 3 || (pending_[1] != '[' && pending_[1] != 'O')) return 2;
    return std::min(pending_.find_first_not_of("0123456789;", 2), pending_.size()) + 1;
  }

  // The number of text bytes (not editing keys) at the front of pending_. A final line end is not
  // counted, since it is the Enter key.
  size_t text_size() const {
    std::string_view text(pending_.begin(), std::ranges::find_if_not(pending_, is_text));
    if (text.ends_with('\n')) text.remove_suffix(1);
    if (text.ends_with('\r')) text.remove_suffix(1);
    return text.size();
  }

  std::string take(size_t size) {
    std::string taken = pending_.substr(0, size);
    pending_.erase(0, size);
    return taken;
  }

  const os::Descriptor file_;
  std::string pending_;
  size_t sequence_left_ = 0;  // bytes of an escape sequence that libedit has yet to get
};

}  // namespace

// The line editor: libedit, fed by a KeyReader. Pasted text is passed as a Tab key, which is bound
// to insert_text().
class LineEditor::Terminal {
 public:
  Terminal() : history_(history_winit()) {
    // libedit can draw only the characters that the locale can hold.
    if (std::setlocale(LC_CTYPE, "") == nullptr || MB_CUR_MAX == 1)
      std::setlocale(LC_CTYPE, "C.UTF-8");
    editor_ = el_init("onebit", stdin, stderr, stderr);
    history_w(history_, &event_, H_SETSIZE, kHistoryLines);
    el_wset(editor_, EL_HIST, history_w, history_);
    el_set(editor_, EL_EDITOR, "emacs");
    el_set(editor_, EL_SIGNAL, 1);
    el_source(editor_, nullptr);
    el_set(editor_, EL_CLIENTDATA, this);
    el_set(editor_, EL_PROMPT, &prompt_of);
    el_wset(editor_, EL_GETCFN, &read_key);
    el_wset(editor_, EL_ADDFN, L"insert-text", L"Insert pasted text", &insert_text);
    el_set(editor_, EL_BIND, "^I", "insert-text", nullptr);
    // Line ends arrive untranslated while editing (-d) and between lines (-x). The terminal also
    // stays out of canonical mode between lines, where it would cut what is pasted at 4,095 bytes.
    el_set(editor_, EL_SETTY, "-d", "-icrnl", "-inlcr", nullptr);
    el_set(editor_, EL_SETTY, "-x", "-icrnl", "-icanon", "-echo", nullptr);
  }
  Terminal(const Terminal&) = delete;
  Terminal& operator=(const Terminal&) = delete;
  ~Terminal() {
    el_end(editor_);
    history_wend(history_);
  }

  std::optional<InputLine> read_line(const char* prompt) {
    prompt_ = prompt;
    ends_in_paste_ = false;
    first_paste_.clear();
    set_bracketed_paste(true);
    int count = 0;
    const wchar_t* read = el_wgets(editor_, &count);
    set_bracketed_paste(false);
    if (read == nullptr || count <= 0) return std::nullopt;
    std::wstring wide(read, count);
    if (wide.ends_with(L'\n')) wide.pop_back();
    if (!wide.empty()) history_w(history_, &event_, H_ENTER, wide.c_str());
    InputLine line{.starts_in_paste = !first_paste_.empty() && wide.starts_with(first_paste_),
                   .ends_in_paste = ends_in_paste_};
    for (const wchar_t code : wide) append_utf8(code, line.text);
    return line;
  }

  void remember(const std::string& line) {
    history_w(history_, &event_, H_ENTER, to_wide(line).c_str());
  }

 private:
  static Terminal& of(EditLine* editor) {
    void* self = nullptr;
    el_get(editor, EL_CLIENTDATA, &self);
    return *static_cast<Terminal*>(self);
  }

  static const char* prompt_of(EditLine* editor) { return of(editor).prompt_; }

  static int read_key(EditLine* editor, wchar_t* key) {
    Terminal& self = of(editor);
    std::optional<KeyReader::Input> input = self.keys_.next();
    if (!input) return 0;
    const bool is_enter = input->key == L'\r' || input->key == L'\n';
    if (!is_enter) self.ends_in_paste_ = input->is_paste;
    if (input->is_paste && self.first_paste_.empty()) self.first_paste_ = input->text;
    *key = input->text.empty() ? input->key : L'\t';
    self.text_ = std::move(input->text);
    return 1;
  }

  static unsigned char insert_text(EditLine* editor, wint_t /*key*/) {
    return el_winsertstr(editor, of(editor).text_.c_str()) == 0 ? CC_REFRESH : CC_ERROR;
  }

  // Asks the terminal to put kPasteStart and kPasteEnd around pasted text.
  static void set_bracketed_paste(bool on) {
    if (os::is_terminal(stderr) && os::variable("TERM") != "dumb")
      std::fputs(on ? "\x1b[?2004h" : "\x1b[?2004l", stderr);
  }

  EditLine* editor_ = nullptr;
  HistoryW* history_;
  HistEventW event_{};
  KeyReader keys_;
  const char* prompt_ = "";
  std::wstring text_;           // what insert_text() inserts
  std::wstring first_paste_;    // of the line being edited
  bool ends_in_paste_ = false;  // the last input before Enter was pasted
};

bool LineEditor::recalls_lines() { return true; }
#else
// The editor of a build without libedit, which has only the terminal's own line editing.
class LineEditor::Terminal {
 public:
  static std::optional<InputLine> read_line(const char* prompt) {
    std::fputs(prompt, stderr);
    std::optional<std::string> text = os::read_terminal_line();
    if (!text) return std::nullopt;
    InputLine line{*text};
    while (os::terminal_has_input(kPasteGapMs) && (text = os::read_terminal_line())) {
      line.text += '\n' + *text;
      line.ends_in_paste = true;
    }
    return line;
  }

  static void remember(const std::string& /*line*/) {}
};

bool LineEditor::recalls_lines() { return false; }
#endif

LineEditor::LineEditor() : terminal_(std::make_unique<Terminal>()) {}
LineEditor::~LineEditor() = default;

std::optional<InputLine> LineEditor::read_line(const char* prompt) {
  std::optional<InputLine> line = terminal_->read_line(prompt);
  if (!line) std::fputc('\n', stderr);
  return line;
}

void LineEditor::remember(const std::string& line) { terminal_->remember(line); }

void catch_interrupts() {
  os::on_interrupt([] { interrupted = true; });
}

bool take_interrupt() { return interrupted.exchange(false); }

}  // namespace onebit::cli
