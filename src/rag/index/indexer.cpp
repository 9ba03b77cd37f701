#include "rag/index/indexer.h"

#include <algorithm>
#include <new>
#include <utility>

#include "base/fail.h"
#include "base/log.h"
#include "hub/digest.h"
#include "rag/index/vectors.h"
#include "rag/parsers.h"
#include "tokenizer/text_stream.h"

namespace onebit::rag {
namespace {

constexpr size_t kChunksPerCommit = 128;
constexpr size_t kFilesPerCommit = 512;
// Progress is counted in bytes of text. Re-embedding a stored chunk counts as this many.
constexpr uint64_t kTypicalChunkBytes = 700;

// A file's share of the progress. An empty file counts 1, so 100% comes only after the last file.
uint64_t work_of(const PendingFile& file) { return file.bytes + 1; }

class Indexer {
 public:
  Indexer(Store& store, const Encoder& encoder, const std::string& fingerprint,
          const IndexProgress& progress)
      : store_(store), encoder_(encoder), fingerprint_(fingerprint), progress_(progress) {}

  IndexReport run(const std::string& root) {
    Scan scan = scan_folder(store_, root, [&] { advance(0); });
    report_.unchanged = scan.unchanged;
    report_.skipped = std::move(scan.skipped);
    for (const std::string& warning : scan.warnings) warn(warning);
    remove(scan.gone);
    for (const std::string& folder : store_.missing_folders()) warn(missing_folder_warning(folder));

    const int64_t stale_chunks = chunks_to_embed_again(store_);
    if (stale_chunks > 0) {
      warn(fmt::format("the encoder has changed, so {} stored chunks are embedded again",
                       stale_chunks));
    }
    total_ = stale_chunks * kTypicalChunkBytes;
    for (const PendingFile& file : scan.pending) total_ += work_of(file);
    embed_again(store_, encoder_, fingerprint_, [&](int64_t chunks) {
      report_.chunks += chunks;
      advance(chunks * kTypicalChunkBytes);
    });

    for (const PendingFile& file : scan.pending) {
      advance(0);
      read(file);
      if (queue_.size() >= kChunksPerCommit || batch_.size() >= kFilesPerCommit) commit();
    }
    commit();
    std::ranges::sort(report_.skipped, {}, &Remark::file);
    return std::move(report_);
  }

 private:
  // A chunk of `batch_` that awaits its vector.
  struct Queued {
    size_t file;
    size_t chunk;
    uint64_t work;  // its share of the progress
  };

  void warn(const std::string& text) {
    log_warning(text);
    report_.warnings.push_back(text);
  }

  void remove(const std::vector<FileRecord>& gone) {
    std::vector<std::string> paths;
    for (const FileRecord& record : gone) {
      paths.push_back(record.path);
      report_.removed += record.skipped.empty() ? 1 : 0;
    }
    if (!paths.empty()) store_.remove(paths);
  }

  // Reads a file and sets its SHA-256 in `file`. If that differs from the indexed one, or the index
  // has no chunks of the file, it also parses and chunks it.
  void parse(const PendingFile& pending, IndexedFile& file) {
    FileRecord& record = file.record;
    std::string bytes = load_document(record.path);
    hub::Digest digest = hub::Digest::sha256();
    digest.add(bytes);
    record.digest = digest.finish();
    file.keeps_chunks = pending.has_chunks && pending.old_digest == record.digest;
    if (file.keeps_chunks) return;
    const Document document = parse_document(record.path, std::move(bytes));
    file.paged = document.paged;
    file.chunks = make_chunks(document, valid_utf8(record.name), encoder_);
    if (!document.note.empty()) report_.notes.push_back({record.name, document.note});
  }

  // Reads a file into batch_, for the next commit, and queues its chunks for embedding. A file that
  // cannot be read is recorded as skipped.
  void read(const PendingFile& pending) {
    IndexedFile& file = batch_.emplace_back(IndexedFile{pending.record});
    FileRecord& record = file.record;
    try {
      parse(pending, file);
    } catch (const Error& error) {
      record.skipped = error.what();
      const bool lasts_until_changed =
          error.code() == ErrorCode::kUnsupported || error.code() == ErrorCode::kBadInput;
      if (!lasts_until_changed) record.stamp.clear();
    } catch (const std::bad_alloc&) {
      record.skipped = "there is not enough memory to read it";
      record.stamp.clear();
    }
    if (!record.skipped.empty()) {
      report_.skipped.push_back({record.name, record.skipped});
      report_.removed += pending.has_chunks ? 1 : 0;
    } else if (file.keeps_chunks) {
      ++report_.unchanged;
    } else {
      ++(pending.has_chunks ? report_.changed : report_.added);
    }
    const size_t chunks = file.chunks.size();
    const uint64_t work_per_chunk = chunks == 0 ? 0 : pending.bytes / chunks;
    for (size_t i = 0; i < chunks; ++i) queue_.push_back({batch_.size() - 1, i, work_per_chunk});
    advance(work_of(pending) - work_per_chunk * chunks);
  }

  void embed(std::span<const Queued> chunks) {
    std::vector<std::string> inputs;
    uint64_t work = 0;
    for (const Queued& each : chunks) {
      const Chunk& chunk = batch_[each.file].chunks[each.chunk];
      inputs.push_back(encoder_.truncated(encoder_input(encoder_, chunk.title, chunk.text)));
      work += each.work;
    }
    const std::vector<Vector> vectors = encoder_.embed(inputs);
    for (size_t i = 0; i < chunks.size(); ++i)
      batch_[chunks[i].file].vectors.push_back(pack_vector(vectors[i]));
    advance(work);
  }

  void commit() {
    for (size_t at = 0; at < queue_.size(); at += kEmbeddingBatch)
      embed(std::span(queue_).subspan(at, std::min(kEmbeddingBatch, queue_.size() - at)));
    if (!batch_.empty()) store_.put(batch_, fingerprint_);
    report_.chunks += std::ssize(queue_);
    batch_.clear();
    queue_.clear();
  }

  void advance(uint64_t work) {
    done_ += work;
    if (progress_) progress_(done_, total_);
  }

  Store& store_;
  const Encoder& encoder_;
  const std::string& fingerprint_;
  const IndexProgress& progress_;
  std::vector<IndexedFile> batch_;  // the files of the next commit
  std::vector<Queued> queue_;
  uint64_t done_ = 0;
  uint64_t total_ = 0;
  IndexReport report_;
};

}  // namespace

IndexReport index_folder(Store& store, const std::string& root, const Encoder& encoder,
                         const std::string& fingerprint, const IndexProgress& progress) {
  IndexReport report;
  try {
    report = Indexer(store, encoder, fingerprint, progress).run(root);
  } catch (const std::exception&) {
    store.purge();  // erases the text of any files removed before the error
    throw;
  }
  store.purge();
  return report;
}

}  // namespace onebit::rag
