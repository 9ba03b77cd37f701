#include "backends/streaming/direct_file.h"

#include <cerrno>
#include <cstring>

#include "base/fail.h"
#include "base/memory.h"
#include "os/file.h"

namespace onebit {

DirectFile::DirectFile(std::string path)
    : path_(std::move(path)), descriptor_(os::open_uncached(path_)), direct_(descriptor_ >= 0) {
  if (!direct_) descriptor_ = os::open_to_read(path_);
  if (descriptor_ < 0) fail(ErrorCode::kIo, "cannot open {}: {}", path_, std::strerror(errno));
}

DirectFile::~DirectFile() { os::close_file(descriptor_); }

const uint8_t* DirectFile::read(size_t offset, size_t bytes, uint8_t* buffer) const {
  const size_t start = offset / kAlignment * kAlignment;
  const size_t needed = offset + bytes - start;
  for (size_t done = 0; done < needed;) {
    const int64_t got =
        os::read_at(descriptor_, buffer + done, round_up(needed, kAlignment) - done, start + done);
    if (got <= 0)
      fail(ErrorCode::kIo, "cannot read an expert from {}: {}", path_,
           got == 0 ? "the file has been cut short" : std::strerror(errno));
    done += got;
  }
  if (!direct_) os::drop_cached(descriptor_, start, needed);
  return buffer + (offset - start);
}

}  // namespace onebit
