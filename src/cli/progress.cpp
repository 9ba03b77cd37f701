#include "cli/progress.h"

#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <memory>
#include <utility>

#include "base/log.h"
#include "base/memory.h"
#include "os/terminal.h"

namespace onebit::cli {
namespace {

using Clock = std::chrono::steady_clock;

size_t terminal_columns() {
  const int columns = os::terminal_columns();
  return columns > 0 ? columns : 80;
}

class Bar {
 public:
  ~Bar() { clear(); }  // so that a failed task's error starts on a clean line

  void show(const Progress& progress) {
    const Clock::time_point now = Clock::now();
    if (progress.task != task_ || progress.done < start_done_) {
      task_ = progress.task;
      start_ = now;
      start_done_ = progress.done;
      drawn_ = {};
    }
    if (progress.done >= progress.total) {
      clear();
    } else if (now - drawn_ >= std::chrono::milliseconds(100)) {
      drawn_ = now;
      visible_ = true;
      std::fputs(fmt::format("\r\x1b[K{}\r", line(progress, now)).c_str(), stderr);
    }
  }

 private:
  void clear() {
    if (std::exchange(visible_, false)) std::fputs("\r\x1b[K", stderr);
  }

  std::string line(const Progress& progress, Clock::time_point now) const {
    const double share = static_cast<double>(progress.done) / static_cast<double>(progress.total);
    std::string figures = fmt::format("{:3}%", static_cast<int>(share * 100));
    if (progress.in_bytes) figures += " of " + format_bytes(progress.total);
    const double seconds = std::chrono::duration<double>(now - start_).count();
    if (seconds >= 0.5 && progress.done > start_done_) {
      const double rate = static_cast<double>(progress.done - start_done_) / seconds;
      const auto left =
          static_cast<uint64_t>(static_cast<double>(progress.total - progress.done) / rate);
      if (progress.in_bytes)
        figures += fmt::format(", {}/s", format_bytes(static_cast<uint64_t>(rate)));
      figures += fmt::format(", {}:{:02} left", left / 60, left % 60);
    }
    // The line is cut to the terminal's width, since one that wraps cannot be redrawn.
    constexpr size_t kFigures = 42;
    constexpr size_t kCells = 12;
    constexpr size_t kFixed = kFigures + kCells + 8;
    const size_t columns = terminal_columns();
    if (columns < kFixed + 10) return figures.substr(0, columns - 1);
    return fmt::format("{} [{:<{}}] {}", printable(task_, columns - kFixed),
                       std::string(static_cast<size_t>(share * kCells), '#'), kCells,
                       figures.substr(0, kFigures));
  }

  std::string task_;
  Clock::time_point start_;
  Clock::time_point drawn_;
  uint64_t start_done_ = 0;
  bool visible_ = false;
};

}  // namespace

ProgressFn progress_bar() {
  if (!os::is_terminal(stderr)) return {};
  return [bar = std::make_shared<Bar>()](const Progress& progress) { bar->show(progress); };
}

std::function<void(uint64_t done, uint64_t total)> task_progress(std::string name) {
  return [task = std::move(name), bar = progress_bar(), logged = Clock::now(), ended = false](
             uint64_t done, uint64_t total) mutable {
    if (bar) return bar({task, done, total, false});
    if (total == 0 || ended || (done < total && Clock::now() - logged < std::chrono::seconds(5)))
      return;
    logged = Clock::now();
    ended = done == total;
    log_info(fmt::format("{}: {}%", task, done * 100 / total));
  };
}

}  // namespace onebit::cli
