#include "cli/commands/peer_bench.h"

#include <cstdlib>
#include <cstring>

#include <cerrno>
#include "base/fail.h"
#include "base/file.h"
#include "base/log.h"
#include "base/process.h"
#include "os/file.h"

namespace onebit::cli {
namespace {

// Runs a program, and returns its standard output and error together. Throws if it fails.
std::string output_of(const std::vector<std::string>& arguments) {
  const os::Stream capture = os::temporary_file();
  if (!capture) fail(ErrorCode::kIo, "cannot create a temporary file: {}", std::strerror(errno));
  const ProgramEnd end =
      try_program(arguments, {.output = capture.get(), .errors = capture.get(), .apart = false});
  if (end.kind == ProgramEnd::Kind::kNotStarted)
    fail(ErrorCode::kIo, "cannot start {}: {}", arguments[0], std::strerror(end.number));
  const MappedFile file(os::path_of(capture.get()));
  std::string output(file.bytes().begin(), file.bytes().end());
  if (end.is_good()) return output;
  const std::string ending = output.substr(output.size() - std::min<size_t>(output.size(), 300));
  fail(ErrorCode::kIo, "{} failed; its output ended: {}", arguments[0], printable(ending, 400));
}

}  // namespace

// Some builds of llama-bench mix their log into the JSON, so this searches for the one key and does
// not parse.
double run_peer_bench(const std::vector<std::string>& arguments) {
  constexpr std::string_view kKey = "\"avg_ts\":";
  const std::string output = output_of(arguments);
  const size_t at = output.find(kKey);
  const double rate =
      at == std::string::npos ? 0 : std::strtod(output.c_str() + at + kKey.size(), nullptr);
  if (rate <= 0)
    fail(ErrorCode::kBadInput, "{} reported no avg_ts; is it a llama-bench?", arguments[0]);
  return rate;
}

}  // namespace onebit::cli
