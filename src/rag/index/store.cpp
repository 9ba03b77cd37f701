#include "rag/index/store.h"

#include <algorithm>
#include <filesystem>

#include "base/fail.h"
#include "base/log.h"
#include "os/system.h"
#include "rag/extract.h"
#include "rag/index/schema.h"
#include "rag/index/sketches.h"
#include "rag/keywords.h"

namespace onebit::rag {
namespace {

// The name, as an anchored .gitignore pattern, of what is at `path` within an indexed folder.
std::string pattern_for(const Folder& folder, const std::string& path) {
  std::error_code error;
  return "/" + escape_glob(path.substr(path_prefix(folder.path).size())) +
         (std::filesystem::is_directory(path, error) ? "/" : "");
}

const Folder* find_folder(const std::vector<Folder>& folders, const std::string& path) {
  const auto found = std::ranges::find(folders, path, &Folder::path);
  return found == folders.end() ? nullptr : &*found;
}

}  // namespace

Store::Store(const std::string& path, bool create) : database_(open_index(path, create)) {
  const bool just_migrated = setting("unpurged") == "0";
  if (!just_migrated || !database_.is_writable()) return;
  update_sketches(database_);
  purge();
}

std::string Store::setting(std::string_view name) const {
  Statement query(database_, "SELECT value FROM settings WHERE name = ?");
  return std::string(query.with(name).next() ? query.bytes(0) : "");
}

void Store::set_setting(std::string_view name, std::string_view value) {
  if (setting(name) != value)
    Statement(database_, "REPLACE INTO settings VALUES(?, ?)").with(name, value).next();
}

Place place_at(const Statement& row, int column) {
  return {row.text(column), row.text(column + 1), static_cast<int>(row.integer(column + 2)),
          static_cast<int>(row.integer(column + 3))};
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
  Statement patterns(database_,
                     "SELECT position, argument, pattern, removed FROM exclusions WHERE folder = ? "
                     "ORDER BY rowid");
  for (Statement rows(database_, "SELECT path, frozen FROM folders ORDER BY path"); rows.next();) {
    Folder& folder = all.emplace_back(Folder{rows.text(0), rows.integer(1) != 0});
    for (patterns.with(folder.path); patterns.next();) {
      if (folder.exclusions.empty() || patterns.integer(0) >= std::ssize(folder.exclusions))
        folder.exclusions.push_back({patterns.text(1), {}, patterns.integer(3) != 0});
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
    if (files.with(path_prefix(folder.path), path_limit(folder.path)).next() ||
        has_file(folder.path))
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
  Statement add(database_, "INSERT INTO exclusions VALUES(?, ?, ?, ?, ?)");
  int64_t position = 0;
  for (const Exclusion& exclusion : folder.exclusions) {
    for (const std::string& pattern : exclusion.patterns)
      add.with(folder.path, position, exclusion.argument, pattern, exclusion.removed).next();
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
      rename
          .with(file == folder.path
                    ? moved.path
                    : path_prefix(moved.path) + file.substr(path_prefix(folder.path).size()),
                file)
          .next();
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

void Store::follow_all_moves() {
  Transaction transaction(database_, Transaction::kWrite);
  for (const Folder& folder : folders()) {
    if (const std::string path = real_path(folder.path); path != folder.path) follow_moves(path);
  }
  transaction.commit();
}

void Store::name_folder(const std::string& path, std::span<const std::string> excludes,
                        bool replace) {
  Transaction transaction(database_, Transaction::kWrite);
  follow_moves(path);
  std::vector<Folder> all = folders();
  for (Folder& outer : all) {
    if (outer.path == path || !is_within(path, outer.path)) continue;
    const std::string pattern = pattern_for(outer, path);
    if (std::erase(outer.exclusions, Exclusion{pattern, {pattern}, true}) > 0) save(outer);
  }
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

std::vector<FolderRemoval> Store::remove_paths(std::span<const std::string> paths) {
  Transaction transaction(database_, Transaction::kWrite);
  std::vector<std::string> real;
  for (const std::string& path : paths) real.push_back(real_path(path));
  std::vector<FolderRemoval> removals;
  for (auto path = real.begin(); path != real.end(); ++path) {
    const auto covers = [&](const std::string& other) {
      return other == *path ? &other < &*path : is_within(*path, other);
    };
    if (std::ranges::none_of(real, covers)) removals.push_back(remove_path(*path));
  }
  transaction.commit();
  return removals;
}

FolderRemoval Store::remove_path(const std::string& path) {
  FolderRemoval removal{path};
  follow_moves(path);
  std::vector<Folder> outside = folders();
  const bool is_listed = find_folder(outside, path) != nullptr;
  std::string inside;
  for (const Folder& each : outside) {
    if (!is_within(each.path, path)) continue;
    if (inside.empty()) inside = each.path;
    forget(each);
  }
  std::erase_if(outside, [&](const Folder& each) { return is_within(each.path, path); });
  const Folder* enclosing = innermost(outside, path);
  const std::map<std::string, FileRecord> files = files_under(path);
  const bool on_disk = !is_missing(path);
  if (!is_listed && (enclosing == nullptr || (files.empty() && !on_disk))) {
    fail(ErrorCode::kNotFound,
         "{} is not an indexed folder or in one{}; `onebit rag stats` lists them",
         printable(path, 300), inside.empty() ? "" : ", though it holds " + printable(inside, 300));
  }
  for (const auto& [file, record] : files) {
    erase(file);
    removal.files += record.skipped.empty() ? 1 : 0;
  }
  // Exclude it from the indexed folder around it, whose next indexing would otherwise bring it
  // back.
  std::error_code error;
  if (enclosing != nullptr && on_disk &&
      ExclusionFilter(outside).match_path(path, std::filesystem::is_directory(path, error)) ==
          nullptr) {
    Folder changed = *enclosing;
    const std::string pattern = pattern_for(changed, path);
    changed.exclusions.push_back({pattern, {pattern}, true});
    save(changed);
    removal.excluded_from = changed.path;
  }
  if (is_listed || !inside.empty()) mark_unpurged();  // for their paths and exclusions
  return removal;
}

bool Store::has_file(const std::string& path) const {
  return Statement(database_, "SELECT 1 FROM files WHERE path = ?").with(path).next();
}

IndexedFile Store::stored_file(const std::string& path) const {
  IndexedFile file;
  Statement rows(database_,
                 "SELECT title, text, part, unit, first, last, vector FROM files "
                 "JOIN chunks ON file = files.id JOIN vectors ON vectors.id = chunks.id "
                 "WHERE path = ? ORDER BY chunks.id");
  for (rows.with(path); rows.next();) {
    file.chunks.push_back({rows.text(0), rows.text(1), place_at(rows, 2)});
    file.vectors.push_back(rows.text(6));
  }
  return file;
}

std::string Store::adopt_encoding() {
  const std::string stored = setting("encoding");
  if (os::variable("ONEBIT_ENCODING").empty()) return stored.empty() ? legacy_encoding() : stored;
  std::string encoding = legacy_encoding();
  if (encoding == stored) return encoding;
  Transaction transaction(database_, Transaction::kWrite);
  set_setting("encoding", encoding);
  read_files_again(database_);
  transaction.commit();
  return encoding;
}

std::map<std::string, FileRecord> Store::files_under(const std::string& folder) const {
  Statement rows(database_,
                 "SELECT path, name, stamp, digest, skipped FROM files "
                 "WHERE (path >= ? AND path < ?) OR path = ?");
  std::map<std::string, FileRecord> files;
  for (rows.with(path_prefix(folder), path_limit(folder), folder); rows.next();)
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
    words.with(chunks.integer(0), keyword_text(chunks.bytes(1)), keyword_text(chunks.bytes(2)))
        .next();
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
  Statement restamp(database_,
                    "UPDATE files SET stamp = ?, digest = ? WHERE path = ? AND digest = ?");
  // A file that is skipped again, such as a PDF without Poppler, is updated in place. Erasing its
  // row would cause a needless purge on every run.
  Statement skip_again(database_,
                       "UPDATE files SET stamp = ?, digest = ?, skipped = ? "
                       "WHERE path = ? AND skipped != ''");
  Statement add_file(database_, "INSERT INTO files VALUES(NULL, ?, ?, ?, ?, ?)");
  Statement add_chunk(database_, "INSERT INTO chunks VALUES(NULL, ?, ?, ?, ?, ?, ?, ?)");
  Statement add_vector(database_, "INSERT INTO vectors VALUES(?, ?)");
  Statement add_words(database_, kAddWords);
  for (const IndexedFile& file : files) {
    const FileRecord& record = file.record;
    if (innermost(all, record.path) == nullptr || filter.match_path(record.path, false) != nullptr)
      continue;
    if (file.keeps_chunks_of) {
      restamp.with(record.stamp, record.digest, record.path, *file.keeps_chunks_of).next();
      continue;
    }
    if (!record.skipped.empty()) {
      skip_again.with(record.stamp, record.digest, record.skipped, record.path).next();
      if (database_.changed_rows() > 0) continue;
    }
    erase(record.path);
    add_file.with(record.path, record.name, record.stamp, record.digest, record.skipped).next();
    const int64_t file_id = database_.last_row();
    for (size_t i = 0; i < file.chunks.size(); ++i) {
      const Chunk& chunk = file.chunks[i];
      const Place& place = chunk.place;
      add_chunk
          .with(file_id, place.first, place.last, chunk.title, chunk.text, place.part, place.unit)
          .next();
      const int64_t id = database_.last_row();
      add_vector.with(id, Blob{file.vectors[i]}).next();
      add_words.with(id, keyword_text(chunk.title), keyword_text(chunk.text)).next();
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
  if (removals != "0") rebuild_keywords(database_);  // a migration has just done that
  transaction.commit();
  // The checkpoint matters only if the user has turned on SQLite's write-ahead log.
  database_.execute("VACUUM; PRAGMA wal_checkpoint(TRUNCATE)");
  Statement(database_,
            "DELETE FROM settings WHERE name = 'unpurged' AND value = CAST(? AS INTEGER)")
      .with(removals)
      .next();
}

}  // namespace onebit::rag
