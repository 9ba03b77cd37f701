#include "rag/index/schema.h"

#include <filesystem>
#include <set>

#include "base/fail.h"
#include "base/file.h"
#include "base/log.h"
#include "os/file.h"
#include "rag/keywords.h"

namespace onebit::rag {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kApplicationId = 0x31626974;  // "1bit"
constexpr uintmax_t kSqliteHeaderBytes = 100;

constexpr const char* kVersion1Tables = R"(
CREATE TABLE settings(name TEXT PRIMARY KEY, value NOT NULL);
CREATE TABLE files(id INTEGER PRIMARY KEY, path TEXT NOT NULL UNIQUE, name TEXT NOT NULL,
                   stamp TEXT NOT NULL, digest TEXT NOT NULL, skipped TEXT NOT NULL,
                   paged INTEGER NOT NULL);
CREATE TABLE chunks(id INTEGER PRIMARY KEY, file INTEGER NOT NULL, first INTEGER NOT NULL,
                    last INTEGER NOT NULL, title TEXT NOT NULL, text TEXT NOT NULL);
CREATE INDEX chunks_by_file ON chunks(file);
CREATE TABLE vectors(id INTEGER PRIMARY KEY, vector BLOB NOT NULL);
)";

constexpr const char* kVersion2Changes = R"(
CREATE TABLE folders(path TEXT PRIMARY KEY, frozen INTEGER NOT NULL);
CREATE TABLE exclusions(folder TEXT NOT NULL, position INTEGER NOT NULL,
                        argument TEXT NOT NULL, pattern TEXT NOT NULL);
)";

// Skipped files are forgotten, so that those which can now be read count as new: a frozen folder
// does not gain them.
constexpr const char* kVersion3Changes = R"(
ALTER TABLE exclusions ADD COLUMN removed INTEGER NOT NULL DEFAULT 0;
ALTER TABLE chunks ADD COLUMN part TEXT NOT NULL DEFAULT '';
ALTER TABLE chunks ADD COLUMN unit TEXT NOT NULL DEFAULT 'line';
UPDATE chunks SET unit = 'page' WHERE file IN (SELECT id FROM files WHERE paged);
ALTER TABLE files DROP COLUMN paged;
DELETE FROM files WHERE skipped != '';
DROP TABLE IF EXISTS words;
CREATE VIRTUAL TABLE words USING fts5(title, text, content='', tokenize='porter ascii');
CREATE TABLE sketches(block INTEGER PRIMARY KEY, data BLOB NOT NULL);
CREATE TRIGGER vector_added AFTER INSERT ON vectors
  BEGIN DELETE FROM sketches WHERE block = new.id >> 10; END;
CREATE TRIGGER vector_removed AFTER DELETE ON vectors
  BEGIN DELETE FROM sketches WHERE block = old.id >> 10; END;
)";

// Fills the table `folders` for an index of version 1, with every folder frozen (closed to new
// files). That version listed no folders, but each file's path is its folder, a slash and its name.
void recover_folders(const Database& database) {
  std::set<std::string> folders;
  for (Statement files(database, "SELECT path, name FROM files"); files.next();) {
    const std::string_view path = files.bytes(0);
    const fs::path folder(path.substr(0, path.size() - files.bytes(1).size()));
    folders.insert(folder.parent_path().generic_string());
  }
  Statement add(database, "INSERT INTO folders VALUES(?, 1)");
  for (const std::string& folder : folders) add.with(folder).next();
}

void prepare_file(const std::string& path, bool create) {
  std::error_code error;
  if (fs::is_directory(path, error))
    fail(ErrorCode::kBadInput, "{} is a folder, and an index is a file", path);
  if (fs::exists(path, error)) {
    // SQLite would take a file of one byte for an empty database, and write over it.
    if (const uintmax_t bytes = fs::file_size(path, error); bytes > 0 && bytes < kSqliteHeaderBytes)
      fail(ErrorCode::kBadInput, "{} is not an index: it is no SQLite file", path);
    return;
  }
  if (!create) {
    fail(ErrorCode::kNotFound, "there is no index at {}; make one with `onebit rag index DIR`",
         path);
  }
  create_private_folder(fs::path(path).parent_path().string());
  // Create the file with mode 0600 before SQLite does. On failure SQLite reports the cause.
  if (const os::Descriptor file = os::create_new(path, os::Readers::kOwner); file >= 0)
    os::close_file(file);
}

// Removes group and other permissions from the database and its journals. Later journals are
// private too, since SQLite gives them the permissions of the database.
void make_private(const Database& database) {
  constexpr fs::perms kOthers = fs::perms::group_all | fs::perms::others_all;
  for (const std::string& file : database.files()) {
    std::error_code error;
    const fs::file_status status = fs::status(file, error);
    if (error || (status.permissions() & kOthers) == fs::perms::none) continue;
    fs::permissions(file, kOthers, fs::perm_options::remove, error);
    if (error)
      log_warning(fmt::format("cannot make {} private: {}", printable(file, 300), error.message()));
  }
}

// Returns the schema version, or 0 for an empty database, and throws for one that this program
// cannot read.
int64_t checked_version(const Database& database) {
  if (database.integer("SELECT count(*) FROM sqlite_schema") == 0) return 0;
  if (database.integer("PRAGMA application_id") != kApplicationId) {
    fail(ErrorCode::kBadInput, "{} is not an index: it is another program's database",
         database.path());
  }
  const int64_t version = database.integer("PRAGMA user_version");
  if (version < 1 || version > kIndexVersion) {
    fail(ErrorCode::kUnsupported,
         "the index {} has schema version {}, and this onebit reads versions 1 to {}",
         database.path(), version, kIndexVersion);
  }
  return version;
}

void upgrade(const Database& database) {
  Transaction transaction(database, Transaction::kWrite);
  const int64_t version = checked_version(database);  // another process may have migrated it
  if (version == kIndexVersion) return;
  if (version == 0) database.execute(kVersion1Tables);
  if (version <= 1) {
    database.execute(kVersion2Changes);
    recover_folders(database);
  }
  database.execute(kVersion3Changes);
  rebuild_keywords(database);
  read_files_again(database);
  // Version 1 left the words of removed documents in the file. This setting makes Store's
  // constructor erase them, with purge().
  if (version > 0) database.execute("REPLACE INTO settings VALUES('unpurged', 0)");
  database.execute(fmt::format("PRAGMA application_id = {}; PRAGMA user_version = {}",
                               kApplicationId, kIndexVersion));
  transaction.commit();
}

}  // namespace

Database open_index(const std::string& path, bool create) {
  prepare_file(path, create);
  Database database(path, create);
  database.execute(
      "PRAGMA mmap_size = 2147418112; PRAGMA secure_delete = ON; PRAGMA trusted_schema = OFF");
  const int64_t version = [&] {
    const Transaction snapshot(database, Transaction::kRead);
    return checked_version(database);
  }();
  if (version == 0 && !create)
    fail(ErrorCode::kNotFound, "the index {} is empty; fill it with `onebit rag index DIR`", path);
  make_private(database);
  if (version == kIndexVersion) return database;
  const bool read_only = version > 0 && !database.is_writable();
  if (read_only) {
    log_warning(fmt::format(
        "the index {} is of an earlier version and read-only, so a copy is migrated each time",
        printable(path, 300)));
    database.switch_to_copy();
  }
  upgrade(database);
  if (read_only) database.execute("PRAGMA query_only = ON");
  return database;
}

void rebuild_keywords(const Database& database) {
  database.execute("INSERT INTO words(words) VALUES('delete-all')");
  Statement add(database, kAddWords);
  for (Statement chunks(database, "SELECT id, title, text FROM chunks"); chunks.next();)
    add.with(chunks.integer(0), keyword_text(chunks.bytes(1)), keyword_text(chunks.bytes(2)))
        .next();
}

// A PDF's text depends on no encoding or reader of ours, and would be lost if Poppler had gone.
void read_files_again(const Database& database) {
  database.execute("UPDATE files SET stamp = '', digest = '' WHERE path NOT LIKE '%.pdf'");
}

}  // namespace onebit::rag
