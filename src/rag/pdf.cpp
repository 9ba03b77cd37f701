// Poppler's pdftotext reads PDF in a process of its own, so a damaged file can neither crash nor hang onebit.

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <csignal>
#include <cstring>

#include "base/fail.h"
#include "base/memory.h"
#include "rag/document.h"
#include "text/text_stream.h"
#include "text/utf8.h"

namespace onebit::rag {
namespace {

constexpr std::chrono::seconds kTimeLimit(60);
constexpr size_t kMostBytes = size_t{16} << 20;

// A running pdftotext, which ends with this object.
class Extractor {
 public:
  explicit Extractor(const std::string& path) {
    std::array<int, 2> ends{};
    if (pipe2(ends.data(), O_CLOEXEC) != 0) fail(ErrorCode::kIo, "cannot make a pipe: {}", std::strerror(errno));
    const std::string file = path.starts_with('/') ? path : "./" + path;  // never an option or a URL
    const char* arguments[] = {"pdftotext", "-q", "-enc", "UTF-8", "-eol", "unix", file.c_str(), "-", nullptr};
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
    posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    posix_spawn_file_actions_addclosefrom_np(&actions, STDERR_FILENO + 1);  // such as a server's sockets
    const int error = posix_spawnp(&child_, arguments[0], &actions, nullptr, const_cast<char**>(arguments), environ);
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);
    output_ = ends[0];
    if (error == 0) return;
    close(output_);
    fail(ErrorCode::kIo, "PDF needs pdftotext, from Poppler (the package poppler-utils): {}", std::strerror(error));
  }
  Extractor(const Extractor&) = delete;
  Extractor& operator=(const Extractor&) = delete;
  ~Extractor() {
    close(output_);
    if (child_ == 0) return;
    kill(child_, SIGKILL);
    waitpid(child_, nullptr, 0);
  }

  std::string text() {
    const auto deadline = std::chrono::steady_clock::now() + kTimeLimit;
    std::string text;
    std::array<char, 1 << 16> piece{};
    for (ssize_t count = -1; count != 0;) {
      if (std::chrono::steady_clock::now() > deadline)
        fail(ErrorCode::kIo, "pdftotext took more than {} s", kTimeLimit.count());
      if (text.size() > kMostBytes)
        fail(ErrorCode::kUnsupported, "it has more than {} of text", format_bytes(kMostBytes));
      pollfd ready{output_, POLLIN, 0};
      count = poll(&ready, 1, 1000) > 0 ? read(output_, piece.data(), piece.size()) : -1;
      if (count > 0) text.append(piece.data(), count);
    }
    int status = 0;
    while (waitpid(child_, &status, 0) < 0 && errno == EINTR) {
    }
    child_ = 0;
    if (WIFSIGNALED(status)) fail(ErrorCode::kIo, "pdftotext was ended by signal {}", WTERMSIG(status));
    if (status != 0) fail(ErrorCode::kBadInput, "pdftotext cannot read it: it is damaged, or locked with a password");
    return text;
  }

 private:
  pid_t child_ = 0;
  int output_ = -1;
};

}  // namespace

Document parse_pdf(const std::string& path) {
  const std::string text = to_nfc(valid_utf8(Extractor(path).text()));
  Document document;
  document.paged = true;
  int page = 1;
  int blank_pages = 0;
  for (size_t at = 0, end = 0; at < text.size(); at = end + 1) {
    end = std::min(text.find_first_of("\n\f", at), text.size());
    document.add(std::string_view(text).substr(at, end - at), page, page);
    if (text[end] != '\f') continue;
    blank_pages += document.lines.empty() || document.lines.back().last != page ? 1 : 0;
    document.separate(Break::kHeading);  // so a chunk has one page to cite
    ++page;
  }
  if (document.lines.empty()) fail(ErrorCode::kUnsupported, "it holds no text; a scanned PDF needs OCR first");
  if (blank_pages > 0) document.note = fmt::format("{} of its {} pages hold no text", blank_pages, page - 1);
  return document;
}

}  // namespace onebit::rag
