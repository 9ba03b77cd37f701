#include "rag/index/indexer.h"

#include <algorithm>
#include <iterator>
#include <map>
#include <new>
#include <utility>

#include "base/fail.h"
#include "base/log.h"
#include "hub/digest.h"
#include "rag/index/sketches.h"
#include "rag/index/vectors.h"
#include "rag/parse.h"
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
          const IndexOptions& options)
      : store_(store), encoder_(encoder), fingerprint_(fingerprint), options_(options) {}

  IndexReport run(std::span<const std::string> roots) {
    reading_.encoding = store_.adopt_encoding();
    absolute_names_ = roots.size() > 1;
    const std::vector<PendingFile> pending = scan(roots);
    for (const std::string& folder : store_.missing_folders()) warn(missing_folder_warning(folder));

    const int64_t stale_chunks = chunks_to_embed_again(store_);
    if (stale_chunks > 0) {
      warn(fmt::format("the encoder has changed, so {} stored chunks are embedded again",
                       stale_chunks));
    }
    total_ = stale_chunks * kTypicalChunkBytes;
    for (const PendingFile& file : pending) total_ += work_of(file);
    embed_again(store_, encoder_, fingerprint_, [&](int64_t chunks) {
      report_.chunks += chunks;
      advance(chunks * kTypicalChunkBytes);
    });

    for (const PendingFile& file : pending) {
      advance(0);
      read(file);
      if (held_chunks_ >= kChunksPerCommit || batch_.size() >= kFilesPerCommit) commit();
    }
    commit();
    update_sketches(store_.database());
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

  // Removes the files that are gone, and returns those to read.
  std::vector<PendingFile> scan(std::span<const std::string> roots) {
    std::vector<PendingFile> pending;
    std::vector<FileRecord> gone;
    for (const std::string& root : roots) {
      const auto covers = [&](const std::string& other) {
        return other == root ? &other < &root : is_within(root, other);
      };
      if (std::ranges::any_of(roots, covers)) continue;
      Scan found = scan_folder(store_, root, [&] { advance(0); });
      report_.unchanged += found.unchanged;
      for (Remark& remark : found.skipped) {
        if (absolute_names_)
          remark.file = store_.has_file(root) ? root : path_prefix(root) + remark.file;
        report_.skipped.push_back(std::move(remark));
      }
      for (const std::string& warning : found.warnings) warn(warning);
      std::ranges::move(found.pending, std::back_inserter(pending));
      std::ranges::move(found.gone, std::back_inserter(gone));
    }
    remove(gone);
    return pending;
  }

  const std::string& name_of(const FileRecord& record) const {
    return absolute_names_ ? record.path : record.name;
  }

  void warn(const std::string& text) {
    options_.warn(text);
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
    if (pending.has_chunks && pending.old_digest == record.digest) {
      file.keeps_chunks_of = pending.old_digest;
      return;
    }
    const Document document = parse_document(record.path, std::move(bytes), reading_);
    file.chunks = make_chunks(document, valid_utf8(record.name), encoder_);
    if (!document.note.empty()) report_.notes.push_back({name_of(record), document.note});
  }

  // Gives a parsed file's chunks the vectors that the index has for the same texts, and leaves the
  // others empty.
  void reuse_vectors(const PendingFile& pending, IndexedFile& file) const {
    file.vectors.resize(file.chunks.size());
    if (!pending.has_chunks || file.chunks.empty()) return;
    const IndexedFile old = store_.stored_file(file.record.path);
    if (old.chunks == file.chunks) {
      file.chunks.clear();
      file.keeps_chunks_of = pending.old_digest;
      return;
    }
    using Texts = std::pair<std::string_view, std::string_view>;
    std::map<Texts, size_t> known;
    for (size_t i = 0; i < old.chunks.size(); ++i)
      known.emplace(Texts(old.chunks[i].title, old.chunks[i].text), i);
    for (size_t i = 0; i < file.chunks.size(); ++i) {
      const auto found = known.find({file.chunks[i].title, file.chunks[i].text});
      if (found != known.end()) file.vectors[i] = old.vectors[found->second];
    }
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
    reuse_vectors(pending, file);
    if (!record.skipped.empty()) {
      report_.skipped.push_back({name_of(record), record.skipped});
      report_.removed += pending.has_chunks ? 1 : 0;
    } else if (file.keeps_chunks_of) {
      ++report_.unchanged;
    } else {
      ++(pending.has_chunks ? report_.changed : report_.added);
    }
    const size_t chunks = file.chunks.empty() ? 0 : std::ranges::count(file.vectors, "");
    const uint64_t work_per_chunk = chunks == 0 ? 0 : pending.bytes / chunks;
    for (size_t i = 0; i < file.chunks.size(); ++i) {
      if (file.vectors[i].empty()) queue_.push_back({batch_.size() - 1, i, work_per_chunk});
    }
    held_chunks_ += file.chunks.size();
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
      batch_[chunks[i].file].vectors[chunks[i].chunk] = pack_vector(vectors[i]);
    advance(work);
  }

  void commit() {
    for (size_t at = 0; at < queue_.size(); at += kEmbeddingBatch)
      embed(std::span(queue_).subspan(at, std::min(kEmbeddingBatch, queue_.size() - at)));
    if (!batch_.empty()) store_.put(batch_, fingerprint_);
    report_.chunks += std::ssize(queue_);
    batch_.clear();
    queue_.clear();
    held_chunks_ = 0;
  }

  void advance(uint64_t work) {
    done_ += work;
    if (options_.progress) options_.progress(done_, total_);
  }

  Store& store_;
  const Encoder& encoder_;
  const std::string& fingerprint_;
  const IndexOptions& options_;
  ReadOptions reading_;
  bool absolute_names_ = false;     // for files in the report
  std::vector<IndexedFile> batch_;  // the files of the next commit
  size_t held_chunks_ = 0;          // in batch_
  std::vector<Queued> queue_;
  uint64_t done_ = 0;
  uint64_t total_ = 0;
  IndexReport report_;
};

}  // namespace

IndexReport index_paths(Store& store, std::span<const std::string> roots, const Encoder& encoder,
                        const std::string& fingerprint, const IndexOptions& options) {
  IndexReport report;
  try {
    report = Indexer(store, encoder, fingerprint, options).run(roots);
  } catch (const std::exception&) {
    if (options.purges) store.purge();  // erases the text of any files removed before the error
    throw;
  }
  if (options.purges) store.purge();
  return report;
}

}  // namespace onebit::rag
