#include "hub/remote/download.h"

#include <cerrno>
#include <cstring>
#include <fstream>
#include <utility>

#include "base/fail.h"
#include "base/log.h"
#include "base/memory.h"
#include "hub/digest.h"
#include "os/file.h"

namespace onebit::hub {
namespace {

Digest new_digest(const RemoteFile& file) {
  return file.hash.size() == 64 ? Digest::sha256() : Digest::git_blob(file.size);
}

// Hashes the file at `path` into `digest`. Returns the number of bytes read.
uint64_t add_file(Digest& digest, const fs::path& path, const RemoteFile& file,
                  const ProgressFn& progress) {
  const std::string task = "Checking " + file.path;
  const uint64_t total = size_or_zero(path);
  std::ifstream in(path, std::ios::binary);
  std::string piece(size_t{1} << 20, '\0');
  uint64_t done = 0;
  while (in.read(piece.data(), std::ssize(piece)).gcount() > 0) {
    digest.add({piece.data(), static_cast<size_t>(in.gcount())});
    done += in.gcount();
    if (progress) progress({task, done, total, true, file.hash});
  }
  return done;
}

// The bytes downloaded so far, with their running hash.
class PartialFile {
 public:
  PartialFile(fs::path path, const RemoteFile& file, const ProgressFn& progress)
      : path_(std::move(path)), file_(file), digest_(new_digest(file)) {
    size_ = add_file(digest_, path_, file, progress);
    descriptor_ = os::open_to_write(path_.string());
    check(descriptor_ >= 0);
  }
  PartialFile(const PartialFile&) = delete;
  PartialFile& operator=(const PartialFile&) = delete;
  ~PartialFile() {
    os::close_file(descriptor_);
    if (size_ == 0) os::remove_file(path_.string());
  }

  uint64_t size() const { return size_; }

  void clear() {
    check(os::make_empty(descriptor_));
    digest_ = new_digest(file_);
    size_ = 0;
  }

  void append(std::string_view bytes) {
    while (!bytes.empty()) {
      const int64_t count = os::write_at(descriptor_, bytes.data(), bytes.size(), size_);
      check(count > 0);
      digest_.add(bytes.substr(0, count));
      bytes.remove_prefix(count);
      size_ += count;
    }
  }

  std::string finish_hash() { return digest_.finish(); }

  void commit(const fs::path& target) {
    check(os::flush_to_disk(descriptor_) && os::replace_file(path_.string(), target.string()));
  }

 private:
  void check(bool good) const {
    if (!good) fail(ErrorCode::kIo, "cannot write {}: {}", path_.string(), std::strerror(errno));
  }

  fs::path path_;
  const RemoteFile& file_;
  Digest digest_;
  uint64_t size_ = 0;
  os::Descriptor descriptor_ = -1;
};

// One request for the rest of the file.
Response fetch_rest(const Settings& settings, const std::string& url, const RemoteFile& file,
                    PartialFile& partial, const ProgressFn& progress) {
  const std::string task = "Downloading " + file.path;
  bool first = true;
  const auto receive = [&](const Response& head, std::string_view piece) {
    if (std::exchange(first, false)) {
      const std::string range = head.header("content-range");
      if (head.status != 206) {
        partial.clear();  // the server ignored the range
      } else if (!range.starts_with(fmt::format("bytes {}-", partial.size()))) {
        const uint64_t asked = partial.size();
        partial.clear();
        fail(ErrorCode::kIo,
             "asked for {} from byte {}, the server sent '{}'; the download was discarded",
             file.path, asked, printable(range));
      }
    }
    if (piece.size() > file.size - partial.size()) {
      partial.clear();
      fail(ErrorCode::kIo,
           "{} is longer than the {} bytes that the Hub lists; the download was discarded",
           file.path, file.size);
    }
    partial.append(piece);
    if (progress) progress({task, partial.size(), file.size, true, file.hash});
  };
  Response response =
      send(settings, {.url = url, .first_byte = partial.size(), .receive = receive});
  if (response.status == 416) partial.clear();
  if (response.ok() && partial.size() < file.size) {
    response.failure = fmt::format("it ended after {} of {} bytes", partial.size(), file.size);
    response.transient = true;
  }
  response.transient |= response.status == 416;
  return response;
}

// Requests the missing bytes until the file is whole. An attempt that gets further than any before
// it restores the allowance of retries.
void fill(const Settings& settings, const std::string& url, const RemoteFile& file,
          PartialFile& partial, const ProgressFn& progress) {
  Retries retries(settings);
  for (uint64_t furthest = partial.size(); partial.size() < file.size;) {
    Response response = fetch_rest(settings, url, file, partial, progress);
    if (partial.size() == file.size) return;
    if (partial.size() > furthest) retries.reset();
    furthest = std::max(furthest, partial.size());
    if (retries.wait(response)) continue;
    if (!response.failure.empty() && partial.size() > 0)
      response.failure += "; run the command again to resume";
    fail_request(settings, response, file.path, file.size);
  }
}

}  // namespace

fs::path partial_path(const fs::path& blob) { return blob.string() + ".incomplete"; }

bool verify(const fs::path& blob, const RemoteFile& file, const ProgressFn& progress) {
  Digest digest = new_digest(file);
  return add_file(digest, blob, file, progress) == file.size && digest.finish() == file.hash;
}

void download(const Settings& settings, const std::string& url, const RemoteFile& file,
              const fs::path& blob, const ProgressFn& progress) {
  PartialFile partial(partial_path(blob), file, progress);
  if (partial.size() > file.size) partial.clear();
  if (partial.size() > 0)
    log_info(fmt::format("Resuming {} after {}", file.path, format_bytes(partial.size())));
  for (bool resumed = partial.size() > 0;; resumed = false) {
    fill(settings, url, file, partial, progress);
    const std::string hash = partial.finish_hash();
    if (hash == file.hash) break;
    partial.clear();
    if (!resumed) {
      fail(ErrorCode::kIo,
           "{} arrived damaged and was discarded: its {} is {}, but the Hub lists {}", file.path,
           hash.size() == 64 ? "SHA-256" : "git SHA-1", hash, file.hash);
    }
    log_warning(
        fmt::format("the part of {} fetched earlier was damaged; starting again", file.path));
  }
  partial.commit(blob);
}

}  // namespace onebit::hub
