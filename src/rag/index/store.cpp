#include "rag/index/store.h"

#include <algorithm>

#include "base/fail.h"
#include "base/log.h"
#include "rag/index/schema.h"
#include "tokenizer/utf8.h"

namespace onebit::rag {
namespace {

constexpr const char* kAddWords = "INSERT INTO words(rowid, title, text) VALUES(?, ?, ?)";

// Prepares text for the keyword index, with spaces around each character of a script that has none,
// such as Chinese. FTS5 needs the same text again to remove a chunk, so this function is part of
// the file format.
std::string spaced(std::string_view text) {
  std::string out;
  for (Utf8Char next; !text.empty(); text.remove_prefix(next.size)) {
    next = first_char(text);
    const char* space = is_unspaced(next.code) ? " " : "";
    out.append(space).append(text.substr(0, next.size)).append(space);
  }
  return out;
}

const Folder* find_folder(const std::vector<Folder>& folders, const std::string& path) {
  const auto found = std::ranges::find(folders, path, &Folder::path);
  return found == folders.end() ? nullptr : &*found;
}

}  // namespace

bool is_unspaced(int32_t code) {
  const bool kana = code >= 0x3040 && code <= 0x30FF;
  const bool han = (code >= 0x3400 && code <= 0x9FFF) || (code >= 0x20000 && code <= 0x323AF);
  const bool thai_or_lao = code >= 0xE01 && code <= 0xEFF;
  return kana || han || thai_or_lao;
}

Store::Store(const std::string& path, bool create) : database_(open_index(path, create)) {
  const bool just_migrated = setting("unpurged") == "0";
  if (just_migrated && database_.is_writable()) purge();
}

std::string Store::setting(std::string_view name) const {
  Statement query(database_, "SELECT value FROM settings WHERE name = ?");
  return std::string(query.with(name).next() ? query.bytes(0) : "");
}

void Store::set_setting(std::string_view name, std::string_view value) {
  if (setting(name) != value)
    Statement(database_, "REPLACE INTO settings VALUES(?, ?)").with(name, value).next();
}

Stats Store::stats() const {
  const Transaction snapshot(database_, Transaction::kRead);
  return {.files = database_.integer("SELECT count(*) FROM files WHERE skipped = ''"),
          .skipped = database_.integer("SELECT count(*) FROM files WHERE skipped != ''"),
          .chunks = database_.integer("SELECT count(*) FROM chunks"),
          .bytes = database_.integer("PRAGMA page_count") * database_.integer("PRAGMA page_size"),
          .dimensions = static_cast<int64_t>(setting("probe").size() / sizeof(float)),
          .encoder = encoder_name(),
          .folders = folders()};
}

std::vector<Folder> Store::folders() const {
  std::vector<Folder> all;
  Statement patterns(
      database_,
      "SELECT position, argument, pattern FROM exclusions WHERE folder = ? ORDER BY rowid");
  for (Statement rows(database_, "SELECT path, frozen FROM folders ORDER BY path"); rows.next();) {
    Folder& folder = all.emplace_back(Folder{rows.text(0), rows.integer(1) != 0});
    for (patterns.with(folder.path); patterns.next();) {
      if (folder.exclusions.empty() || patterns.integer(0) >= std::ssize(folder.exclusions))
        folder.exclusions.push_back({patterns.text(1)});
      folder.exclusions.back().patterns.push_back(patterns.text(2));
    }
  }
  return all;
}

std::vector<std::string> Store::missing_folders() const {
  std::vector<std::string> missing;
  Statement files(database_, "SELECT 1 FROM files WHERE path >= ? AND path < ? LIMIT 1");
  for (const Folder& folder : folders()) {
    if (!is_missing(folder.path)) continue;
    if (files.with(path_prefix(folder.path), path_limit(folder.path)).next())
      missing.push_back(folder.path);
  }
  return missing;
}

void Store::forget(const Folder& folder) {
  Statement(database_, "DELETE FROM folders WHERE path = ?").with(folder.path).next();
  Statement(database_, "DELETE FROM exclusions WHERE folder = ?").with(folder.path).next();
}

void Store::save(const Folder& folder) {
  forget(folder);
  Statement(database_, "INSERT INTO folders VALUES(?, ?)").with(folder.path, folder.frozen).next();
  Statement add(database_, "INSERT INTO exclusions VALUES(?, ?, ?, ?)");
  int64_t position = 0;
  for (const Exclusion& exclusion : folder.exclusions) {
    for (const std::string& pattern : exclusion.patterns)
      add.with(folder.path, position, exclusion.argument, pattern).next();
    ++position;
  }
}

// Handles an indexed folder that was moved, with a symbolic link left in its place. If its new
// location overlaps `path`, its files and exclusions are recorded under that location.
void Store::follow_moves(const std::string& path) {
  for (const Folder& folder : folders()) {
    Folder moved = folder;
    moved.path = real_path(folder.path);
    const bool overlaps = is_within(moved.path, path) || is_within(path, moved.path);
    if (moved.path == folder.path || !overlaps) continue;
    Statement rename(database_, "UPDATE OR IGNORE files SET path = ? WHERE path = ?");
    for (const auto& [file, record] : files_under(folder.path)) {
      const std::string name = file.substr(path_prefix(folder.path).size());
      rename.with(path_prefix(moved.path) + name, file).next();
      erase(file);  // the old row remains only if the index had the file under both paths
    }
    const std::vector<Folder> all = folders();
    if (const Folder* listed = find_folder(all, moved.path)) {
      moved.exclusions.insert(moved.exclusions.end(), listed->exclusions.begin(),
                              listed->exclusions.end());
      moved.frozen = moved.frozen || listed->frozen;
    }
    forget(folder);
    save(moved);
  }
}

void Store::name_folder(const std::string& path, std::span<const std::string> excludes,
                        bool replace) {
  Transaction transaction(database_, Transaction::kWrite);
  follow_moves(path);
  const std::vector<Folder> all = folders();
  require_included(all, path);
  const Folder* listed = find_folder(all, path);
  Folder folder{path};
  if (listed != nullptr && !replace) folder.exclusions = listed->exclusions;
  for (const std::string& argument : excludes) folder.exclude(argument);
  if (listed == nullptr || *listed != folder) save(folder);
  transaction.commit();
}

void Store::ensure_folder(const std::string& path) {
  Transaction transaction(database_, Transaction::kWrite);
  follow_moves(path);
  if (innermost(folders(), path) == nullptr) save({path});
  transaction.commit();
}

FolderRemoval Store::remove_folder(const std::string& folder) {
  Transaction transaction(database_, Transaction::kWrite);
  FolderRemoval removal{real_path(folder)};
  follow_moves(removal.path);
  std::vector<Folder> outside = folders();
  const bool is_listed = find_folder(outside, removal.path) != nullptr;
  for (const Folder& each : outside) {
    if (is_within(each.path, removal.path)) forget(each);
  }
  std::erase_if(outside, [&](const Folder& each) { return is_within(each.path, removal.path); });
  const Folder* enclosing = innermost(outside, removal.path);
  const std::map<std::string, FileRecord> files = files_under(removal.path);
  const bool on_disk = !is_missing(removal.path);
  if (!is_listed && (enclosing == nullptr || (files.empty() && !on_disk))) {
    fail(ErrorCode::kNotFound, "{} is not an indexed folder; `onebit rag stats` lists them",
         printable(removal.path, 300));
  }
  for (const auto& [path, record] : files) {
    erase(path);
    removal.files += record.skipped.empty() ? 1 : 0;
  }
  // Exclude the removed folder from the indexed folder around it, whose next indexing would
  // otherwise bring it back.
  if (enclosing != nullptr && on_disk) {
    Folder changed = *enclosing;
    const std::string name = removal.path.substr(path_prefix(changed.path).size());
    const std::string pattern = "/" + escape_glob(name) + "/";
    changed.exclusions.push_back({pattern, {pattern}});
    save(changed);
    removal.excluded_from = changed.path;
  }
  mark_unpurged();
  transaction.commit();
  return removal;
}

std::map<std::string, FileRecord> Store::files_under(const std::string& folder) const {
  Statement rows(
      database_,
      "SELECT path, name, stamp, digest, skipped FROM files WHERE path >= ? AND path < ?");
  std::map<std::string, FileRecord> files;
  for (rows.with(path_prefix(folder), path_limit(folder)); rows.next();)
    files[rows.text(0)] = {rows.text(0), rows.text(1), rows.text(2), rows.text(3), rows.text(4)};
  return files;
}

// Records that deleted text may remain in the file, for purge() to erase. The setting is a counter,
// so that purge() can tell whether another process has removed more since it began.
void Store::mark_unpurged() {
  database_.execute(
      "INSERT INTO settings VALUES('unpurged', 1) "
      "ON CONFLICT(name) DO UPDATE SET value = value + 1");
}

void Store::erase(const std::string& path) {
  Statement find(database_, "SELECT id FROM files WHERE path = ?");
  if (!find.with(path).next()) return;
  const int64_t file = find.integer(0);
  Statement chunks(database_, "SELECT id, title, text FROM chunks WHERE file = ?");
  Statement words(database_,
                  "INSERT INTO words(words, rowid, title, text) VALUES('delete', ?, ?, ?)");
  for (chunks.with(file); chunks.next();)
    words.with(chunks.integer(0), spaced(chunks.bytes(1)), spaced(chunks.bytes(2))).next();
  for (const char* sql : {"DELETE FROM vectors WHERE id IN (SELECT id FROM chunks WHERE file = ?)",
                          "DELETE FROM chunks WHERE file = ?", "DELETE FROM files WHERE id = ?"}) {
    Statement(database_, sql).with(file).next();
  }
  mark_unpurged();
}

void Store::put(std::span<const IndexedFile> files, std::string_view fingerprint) {
  Transaction transaction(database_, Transaction::kWrite);
  require_fingerprint(fingerprint);
  const std::vector<Folder> all = folders();
  ExclusionFilter filter(all);
  Statement restamp(database_, "UPDATE files SET stamp = ? WHERE path = ? AND digest = ?");
  // A file that is skipped again, such as a PDF without Poppler, is updated in place. Erasing its
  // row would cause a needless purge on every run.
  Statement skip_again(database_,
                       "UPDATE files SET stamp = ?, digest = ?, skipped = ? "
                       "WHERE path = ? AND skipped != ''");
  Statement add_file(database_, "INSERT INTO files VALUES(NULL, ?, ?, ?, ?, ?, ?)");
  Statement add_chunk(database_, "INSERT INTO chunks VALUES(NULL, ?, ?, ?, ?, ?)");
  Statement add_vector(database_, "INSERT INTO vectors VALUES(?, ?)");
  Statement add_words(database_, kAddWords);
  for (const IndexedFile& file : files) {
    const FileRecord& record = file.record;
    if (innermost(all, record.path) == nullptr || filter.match_path(record.path, false) != nullptr)
      continue;
    if (file.keeps_chunks) {
      restamp.with(record.stamp, record.path, record.digest).next();
      continue;
    }
    if (!record.skipped.empty()) {
      skip_again.with(record.stamp, record.digest, record.skipped, record.path).next();
      if (database_.changed_rows() > 0) continue;
    }
    erase(record.path);
    add_file.with(record.path, record.name, record.stamp, record.digest, record.skipped, file.paged)
        .next();
    const int64_t file_id = database_.last_row();
    for (size_t i = 0; i < file.chunks.size(); ++i) {
      const Chunk& chunk = file.chunks[i];
      add_chunk.with(file_id, chunk.first, chunk.last, chunk.title, chunk.text).next();
      const int64_t id = database_.last_row();
      add_vector.with(id, Blob{file.vectors[i]}).next();
      add_words.with(id, spaced(chunk.title), spaced(chunk.text)).next();
    }
  }
  transaction.commit();
}

void Store::require_fingerprint(std::string_view fingerprint) const {
  if (setting("fingerprint") == fingerprint) return;
  fail(ErrorCode::kIo, "another process has changed the encoder of the index {}; try again",
       database_.path());
}

void Store::remove(std::span<const std::string> paths) {
  Transaction transaction(database_, Transaction::kWrite);
  for (const std::string& path : paths) erase(path);
  transaction.commit();
}

// FTS5 removes a chunk by writing its words again, as tombstones, which even its 'optimize' may
// keep. So the keyword index is rebuilt. VACUUM then drops the stale copies of rows that SQLite
// leaves in the unused parts of its pages, which secure_delete misses.
void Store::purge() {
  if (setting("unpurged").empty()) return;
  Transaction transaction(database_, Transaction::kWrite);
  const std::string removals = setting("unpurged");
  database_.execute("INSERT INTO words(words) VALUES('delete-all')");
  Statement add_words(database_, kAddWords);
  for (Statement chunks(database_, "SELECT id, title, text FROM chunks"); chunks.next();)
    add_words.with(chunks.integer(0), spaced(chunks.bytes(1)), spaced(chunks.bytes(2))).next();
  transaction.commit();
  // The checkpoint matters only if the user has turned on SQLite's write-ahead log.
  database_.execute("VACUUM; PRAGMA wal_checkpoint(TRUNCATE)");
  Statement(database_,
            "DELETE FROM settings WHERE name = 'unpurged' AND value = CAST(? AS INTEGER)")
      .with(removals)
      .next();
}

}  // namespace onebit::rag
