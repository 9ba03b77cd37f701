#include "cli/peer_bench.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <memory>

#include "base/fail.h"
#include "base/file.h"
#include "base/log.h"

namespace onebit::cli {
namespace {

// Both of its output streams, once it has ended well.
std::string output_of(std::vector<std::string>& arguments) {
  const std::unique_ptr<FILE, int (*)(FILE*)> capture(std::tmpfile(), std::fclose);
  if (!capture) fail(ErrorCode::kIo, "cannot create a temporary file: {}", std::strerror(errno));
  std::vector<char*> argv(arguments.size() + 1);
  for (size_t i = 0; i < arguments.size(); ++i) argv[i] = arguments[i].data();

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, fileno(capture.get()), STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&actions, fileno(capture.get()), STDERR_FILENO);
  pid_t child = 0;
  const int error = posix_spawnp(&child, argv[0], &actions, nullptr, argv.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) fail(ErrorCode::kIo, "cannot start {}: {}", arguments[0], std::strerror(error));

  int status = 0;
  waitpid(child, &status, 0);
  const std::string output = read_file(fmt::format("/dev/fd/{}", fileno(capture.get())));
  if (status == 0) return output;
  const std::string ending = output.substr(output.size() - std::min<size_t>(output.size(), 300));
  fail(ErrorCode::kIo, "{} failed; its output ended: {}", arguments[0], printable(ending, 400));
}

}  // namespace

// Some builds mix their log into the JSON, so the one figure is looked for rather than the whole parsed.
double run_peer_bench(std::vector<std::string> arguments) {
  constexpr std::string_view kKey = "\"avg_ts\":";
  const std::string output = output_of(arguments);
  const size_t at = output.find(kKey);
  const double rate = at == std::string::npos ? 0 : std::strtod(output.c_str() + at + kKey.size(), nullptr);
  if (rate <= 0) fail(ErrorCode::kBadInput, "{} reported no avg_ts; is it a llama-bench?", arguments[0]);
  return rate;
}

}  // namespace onebit::cli
