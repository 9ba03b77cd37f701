#include "stream/direct_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>

#include "base/fail.h"
#include "base/memory.h"

namespace onebit {

DirectFile::DirectFile(std::string path)
    : path_(std::move(path)),
      descriptor_(open(path_.c_str(), O_RDONLY | O_CLOEXEC | O_DIRECT)),
      direct_(descriptor_ >= 0) {
  if (!direct_) descriptor_ = open(path_.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor_ < 0) fail(ErrorCode::kIo, "cannot open {}: {}", path_, std::strerror(errno));
}

DirectFile::~DirectFile() { close(descriptor_); }

const uint8_t* DirectFile::read(size_t offset, size_t bytes, uint8_t* buffer) const {
  const size_t start = offset / kAlignment * kAlignment;
  const size_t needed = offset + bytes - start;
  for (size_t done = 0; done < needed;) {
    const ssize_t got =
        pread(descriptor_, buffer + done, round_up(needed, kAlignment) - done, static_cast<off_t>(start + done));
    if (got < 0 && errno == EINTR) continue;
    if (got <= 0)
      fail(ErrorCode::kIo, "cannot read an expert from {}: {}", path_,
           got == 0 ? "the file has been cut short" : std::strerror(errno));
    done += got;
  }
  if (!direct_) posix_fadvise(descriptor_, static_cast<off_t>(start), static_cast<off_t>(needed), POSIX_FADV_DONTNEED);
  return buffer + (offset - start);
}

}  // namespace onebit
