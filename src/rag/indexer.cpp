#include "rag/indexer.h"

#include <algorithm>
#include <cstring>
#include <filesystem>

#include "base/fail.h"
#include "hub/digest.h"
#include "os/file.h"
#include "rag/parsers.h"
#include "tokenizer/text_stream.h"

namespace onebit::rag {
namespace {

namespace fs = std::filesystem;
using Kind = os::FileStatus::Kind;

constexpr size_t kChunksPerCall = 64;
constexpr size_t kChunksPerCommit = 128;
constexpr size_t kFilesPerCommit = 512;

struct Found {
  FileRecord record;
  uint64_t bytes = 0;
};

// The time of the last change of status cannot be set back, as that of the last write can.
std::string stamp_of(const os::FileStatus& status) {
  return fmt::format("{} {}.{} {}.{}", status.bytes, status.modified.seconds,
                     status.modified.nanoseconds, status.changed.seconds,
                     status.changed.nanoseconds);
}

class Indexer {
 public:
  Indexer(Store& store, const std::string& folder, const Encoder& encoder,
          const IndexOptions& options)
      : store_(store),
        root_(real_folder(folder)),
        encoder_(encoder),
        options_(options),
        known_(store.files_under(root_)),
        gone_(known_) {
    std::error_code ignored;
    own_path_ = fs::canonical(store.database().path(), ignored).generic_string();
  }

  IndexReport run() {
    scan("");
    std::vector<std::string> paths;
    for (const auto& [path, record] : gone_) {
      paths.push_back(path);
      report_.removed += record.skipped.empty() ? 1 : 0;
    }
    if (!paths.empty()) store_.remove(paths);
    for (const Found& file : work_) total_ += file.bytes;
    for (Found& file : work_) {
      advance(0);
      read(std::move(file));
      if (inputs_.size() >= kChunksPerCommit || pending_.size() >= kFilesPerCommit) commit();
    }
    commit();
    std::ranges::sort(report_.skipped, {}, &Remark::file);
    return std::move(report_);
  }

 private:
  std::string path_of(const std::string& name) const {
    return name.empty() ? root_ : (fs::path(root_) / name).generic_string();
  }

  // Empty if it is to be read.
  std::string_view reason_to_pass(const std::string& name, const std::string& leaf,
                                  Kind kind) const {
    for (const std::string& pattern : options_.excluded) {
      if (os::matches_pattern(pattern, name) || os::matches_pattern(pattern, leaf))
        return "it is excluded";
    }
    if (leaf.starts_with('.')) return "it is hidden";
    if (leaf == "node_modules" || leaf == "__pycache__")
      return "it holds dependencies or generated files";
    if (kind == Kind::kLink) return "it is a symbolic link";
    return kind != Kind::kOther ? "" : "it is not a regular file";
  }

  // What cannot be looked at is not known to be gone, so its files stay in the index.
  void keep_unseen(const std::string& name, const std::string& cause) {
    if (name.empty()) fail(ErrorCode::kIo, "cannot list {}: {}", root_, cause);
    report_.skipped.push_back({name, "cannot look at it: " + cause});
    gone_.erase(path_of(name));
    gone_.erase(gone_.lower_bound(path_of(name) + "/"), gone_.lower_bound(path_of(name) + "0"));
  }

  void scan(const std::string& folder) {
    advance(0);
    std::error_code error;
    std::vector<std::string> leaves;
    for (fs::directory_iterator entry(path_of(folder), error);
         !error && entry != fs::directory_iterator(); entry.increment(error)) {
      leaves.push_back(entry->path().filename().string());
    }
    if (error) return keep_unseen(folder, error.message());
    std::ranges::sort(leaves);
    for (const std::string& leaf : leaves) {
      const std::string name = (fs::path(folder) / leaf).generic_string();
      const std::string path = path_of(name);
      if (path == own_path_ || path == own_path_ + "-journal") continue;
      if (const std::optional<os::FileStatus> status = os::link_status(path); !status) {
        keep_unseen(name, std::strerror(errno));
      } else if (const std::string_view reason = reason_to_pass(name, leaf, status->kind);
                 !reason.empty()) {
        report_.skipped.push_back({name, std::string(reason)});
      } else if (status->kind == Kind::kFolder) {
        scan(name);
      } else {
        consider({{path, name, stamp_of(*status)}, status->bytes + 1});
      }
    }
  }

  void consider(Found file) {
    gone_.erase(file.record.path);
    const auto known = known_.find(file.record.path);
    if (known == known_.end() || known->second.stamp != file.record.stamp)
      return work_.push_back(std::move(file));
    if (known->second.skipped.empty()) {
      ++report_.unchanged;
    } else {
      report_.skipped.push_back({file.record.name, known->second.skipped});
    }
  }

  void read(Found found) {
    IndexedFile& file = pending_.emplace_back(IndexedFile{std::move(found.record)});
    FileRecord& record = file.record;
    const auto known = known_.find(record.path);
    const bool had_chunks = known != known_.end() && known->second.skipped.empty();
    Document document;
    try {
      std::string bytes = load_document(record.path);
      hub::Digest digest = hub::Digest::sha256();
      digest.add(bytes);
      record.digest = digest.finish();
      file.keeps_chunks = had_chunks && known->second.digest == record.digest;
      if (!file.keeps_chunks) document = parse_document(record.path, std::move(bytes));
    } catch (const Error& error) {
      record.skipped = error.what();
      if (error.code() != ErrorCode::kUnsupported && error.code() != ErrorCode::kBadInput)
        record.stamp.clear();
      report_.skipped.push_back({record.name, record.skipped});
      report_.removed += had_chunks ? 1 : 0;
      return advance(found.bytes);
    }
    ++(file.keeps_chunks ? report_.unchanged : had_chunks ? report_.changed : report_.added);
    if (!document.note.empty()) report_.notes.push_back({record.name, document.note});
    file.paged = document.paged;
    file.chunks = make_chunks(document, valid_utf8(record.name), encoder_);
    const uint64_t share = file.chunks.empty() ? 0 : (found.bytes - 1) / file.chunks.size();
    for (Chunk& chunk : file.chunks) inputs_.push_back(std::move(chunk.input));
    shares_.resize(inputs_.size(), share);
    advance(found.bytes - share * file.chunks.size());
  }

  void commit() {
    std::vector<Vector> vectors;
    for (size_t at = 0; at < inputs_.size(); at += kChunksPerCall) {
      for (Vector& vector : encoder_.embed(
               std::span(inputs_).subspan(at, std::min(kChunksPerCall, inputs_.size() - at)))) {
        done_ += shares_[vectors.size()];
        vectors.push_back(std::move(vector));
      }
      advance(0);
    }
    auto next = vectors.begin();
    for (IndexedFile& file : pending_) {
      while (file.vectors.size() < file.chunks.size()) file.vectors.push_back(std::move(*next++));
    }
    if (!pending_.empty()) store_.put(pending_);
    report_.chunks += std::ssize(inputs_);
    pending_.clear();
    inputs_.clear();
    shares_.clear();
  }

  void advance(uint64_t bytes) {
    done_ += bytes;
    if (options_.progress) options_.progress(done_, total_);
  }

  Store& store_;
  const std::string root_;
  const Encoder& encoder_;
  const IndexOptions& options_;
  const std::map<std::string, FileRecord> known_;
  std::map<std::string, FileRecord> gone_;  // known, and not seen yet
  std::string own_path_;
  std::vector<Found> work_;
  std::vector<IndexedFile> pending_;
  std::vector<std::string> inputs_;  // of pending_'s chunks
  std::vector<uint64_t> shares_;     // of the progress, for each input
  uint64_t done_ = 0;
  uint64_t total_ = 0;
  IndexReport report_;
};

}  // namespace

std::string real_folder(const std::string& folder) {
  std::error_code error;
  const fs::path path = fs::canonical(folder, error);
  if (error) fail(ErrorCode::kNotFound, "cannot index {}: {}", folder, error.message());
  if (!fs::is_directory(path, error))
    fail(ErrorCode::kBadInput, "cannot index {}: it is not a folder", folder);
  return path.generic_string();
}

std::string lasting_name(const std::string& model) {
  std::error_code error;
  return fs::exists(model, error) ? fs::absolute(model, error).lexically_normal().string() : model;
}

IndexReport index_folder(Store& store, const std::string& folder, const Encoder& encoder,
                         const IndexOptions& options) {
  Indexer indexer(store, folder, encoder, options);
  const std::string probe = encoder.fitted(Store::probe_text());
  store.adopt_encoder(encoder, encoder.embed({&probe, 1}).front());
  return indexer.run();
}

}  // namespace onebit::rag
