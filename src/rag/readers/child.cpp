#include "rag/readers/child.h"

#include <algorithm>
#include <cerrno>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <new>
#include <string>

#include "base/fail.h"
#include "base/file.h"
#include "base/memory.h"
#include "base/process.h"
#include "os/file.h"

namespace onebit::rag {
namespace {

// Each limit has a base, a share for each byte of input, and a ceiling.
constexpr uint64_t kBaseMemory = uint64_t{64} << 20;
constexpr uint64_t kMemoryPerByte = 256;
constexpr uint64_t kMaxMemory = uint64_t{2} << 30;
constexpr size_t kBaseSeconds = 20;
constexpr size_t kBytesPerSecond = size_t{1} << 20;
constexpr size_t kMaxSeconds = 60;

// The child's exit statuses. With kRefused and kMayPass its output is the error's message.
enum Status { kParsed, kRefused, kMayPass, kOutOfMemory, kCannotWrite };

// Writer and Reader have the same interface, so that transfer() defines the format once. A vector
// or a string is its size, then its elements.
struct Writer {
  std::string bytes;

  void operator()(const auto& value) {
    bytes.append(reinterpret_cast<const char*>(&value), sizeof value);
  }
  void operator()(const std::string& text) {
    count(text);
    bytes += text;
  }
  void count(const auto& items) { (*this)(items.size()); }
};

struct Reader {
  std::string_view bytes;

  void copy(void* to, size_t size) {
    bytes.remove_prefix(bytes.copy(static_cast<char*>(to), size));
  }
  void operator()(auto& value) { copy(&value, sizeof value); }
  void operator()(std::string& text) {
    count(text);
    copy(text.data(), text.size());
  }
  void count(auto& items) {
    size_t size = 0;
    (*this)(size);
    items.resize(size);
  }
};

void transfer(auto& stream, Document& document) {
  stream(document.note);
  stream(document.titled_by_name);
  stream.count(document.titles);
  for (std::string& title : document.titles) stream(title);
  stream.count(document.sections);
  for (Place& place : document.sections) {
    stream(place.part);
    stream(place.unit);
  }
  stream.count(document.lines);
  for (Line& line : document.lines) {
    stream(line.text);
    stream(line.before);
    for (int* field :
         {&line.first, &line.last, &line.title, &line.section, &line.depth, &line.header})
      stream(*field);
  }
}

Status run_child(const std::function<Document()>& parse, std::FILE* output) {
  Status status = kParsed;
  Writer reply;
  try {
    Document document = parse();
    transfer(reply, document);
  } catch (const Error& error) {
    const bool lasts =
        error.code() == ErrorCode::kUnsupported || error.code() == ErrorCode::kBadInput;
    status = lasts ? kRefused : kMayPass;
    reply.bytes = error.what();
  } catch (const std::bad_alloc&) {
    return kOutOfMemory;
  }
  const size_t size = reply.bytes.size();
  const bool written = std::fwrite(reply.bytes.data(), 1, size, output) == size;
  return written && std::fflush(output) == 0 ? status : kCannotWrite;
}

}  // namespace

void* allocate_or_exit(size_t bytes) {
  void* block = std::malloc(std::max<size_t>(bytes, 1));
  if (block == nullptr) std::_Exit(kOutOfMemory);
  return block;
}

Document parse_in_child(const std::function<Document()>& parse, size_t bytes) {
  using enum ProgramEnd::Kind;
  const uint64_t memory = std::min(kBaseMemory + kMemoryPerByte * bytes, kMaxMemory);
  const size_t seconds = std::min(kBaseSeconds + bytes / kBytesPerSecond, kMaxSeconds);
  const os::Stream output = os::memory_file();
  if (!output) fail(ErrorCode::kIo, "cannot create a temporary file: {}", std::strerror(errno));
  const ProgramEnd end = try_function(
      [&] { return run_child(parse, output.get()); },
      {.output = output.get(), .max_seconds = static_cast<double>(seconds), .max_memory = memory});
  if (end.kind == kNotStarted && end.number == ENOSYS) return parse();
  if (end.kind == kNotStarted)
    fail(ErrorCode::kIo, "cannot start its reader: {}", std::strerror(end.number));
  if (end.kind == kTooSlow) fail(ErrorCode::kIo, "reading it took more than {} s", seconds);
  if (end.kind == kSignalled) {
    fail(ErrorCode::kIo, "its reader was ended by signal {}; it may use {} of memory", end.number,
         format_bytes(memory));
  }
  if (end.number == kOutOfMemory)
    fail(ErrorCode::kUnsupported, "reading it takes more than {} of memory", format_bytes(memory));
  if (end.number == kCannotWrite) fail(ErrorCode::kIo, "cannot write a temporary file");
  const MappedFile file(os::path_of(output.get()));
  Reader reply{{reinterpret_cast<const char*>(file.bytes().data()), file.bytes().size()}};
  if (end.number == kRefused) fail(ErrorCode::kUnsupported, "{}", reply.bytes);
  if (end.number == kMayPass) fail(ErrorCode::kIo, "{}", reply.bytes);
  if (!end.is_good()) fail(ErrorCode::kIo, "its reader ended with status {}", end.number);
  Document document;
  transfer(reply, document);
  return document;
}

}  // namespace onebit::rag
