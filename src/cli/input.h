#pragma once

// The text that commands read: prompts from flags, files and pipes, and files of settings. All of
// it becomes UTF-8, whatever it was saved as, and a file that is not text is refused by its kind.

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace onebit::cli {

// Where a prompt comes from, as the flags give it.
struct PromptOptions {
  std::optional<std::string> text;  // -p
  std::vector<std::string> files;   // -f; "-" is standard input
  bool no_stdin = false;
};

enum class PromptStyle {
  // Line ends become \n, and a file's trailing ones are dropped. If there are several files, each
  // is headed by its name.
  kMessage,
  kPlain,  // line ends become \n
  kExact,  // line ends are kept
};

// Throws if a text that begins with `start` is too long. It is called on ever longer prefixes of a
// large input, so that an endless one is refused early. Small inputs are not passed to it.
using LengthCheck = std::function<void(std::string_view start)>;

// Piped standard input, each file and `options.text`, in that order, with a blank line between
// them. A PDF, an office document or an e-book gives its text, and in a message so does a file
// named as a web page, mail or a notebook. A pipe is read to its end, however long that takes.
std::string read_prompt(const PromptOptions& options, PromptStyle style,
                        const LengthCheck& check = {});

// A file that holds one chat message: plain text, without the line ends that end the file.
std::string read_message(const std::string& path);

// A plain text file such as a template, a grammar or a CSV, with \n for every line end. "-" is
// standard input. Throws if it is longer than `max_bytes`.
std::string read_plain_text(const std::string& path, size_t max_bytes);

class InputFile;

// The lines of a standard input that is not a terminal, each as soon as it has arrived.
class PipedLines {
 public:
  explicit PipedLines(LengthCheck check);
  ~PipedLines();

  // The next line without its line end, or nothing at the end of the input.
  std::optional<std::string> next();

 private:
  LengthCheck check_;
  std::unique_ptr<InputFile> input_;
  bool decoded_ = false;  // whether the buffer already holds the whole input as UTF-8
  size_t consumed_ = 0;   // bytes of the buffer that next() has returned
};

// `text` with each \r\n and lone \r replaced by \n.
std::string with_unix_line_ends(std::string_view text);

}  // namespace onebit::cli
