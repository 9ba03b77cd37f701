#include "rag/index/schema.h"

#include <filesystem>
#include <set>

#include "base/fail.h"
#include "base/file.h"
#include "base/log.h"
#include "os/file.h"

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
CREATE VIRTUAL TABLE words USING fts5(title, text, content='',
                                      tokenize='porter unicode61 remove_diacritics 2');
)";

// Creates the tables that are new in version 2, in the SQLite schema "main" or "temp".
void add_folder_tables(const Database& database, std::string_view schema) {
  database.execute(fmt::format(R"(
CREATE TABLE {0}.folders(path TEXT PRIMARY KEY, frozen INTEGER NOT NULL);
CREATE TABLE {0}.exclusions(folder TEXT NOT NULL, position INTEGER NOT NULL,
                            argument TEXT NOT NULL, pattern TEXT NOT NULL);
)",
                               schema));
}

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
  add_folder_tables(database, "main");
  if (version == 1) {
    recover_folders(database);
    // Version 1 left the words of removed documents in the file. This setting makes Store's
    // constructor erase them, with purge().
    database.execute("INSERT INTO settings VALUES('unpurged', 0)");
  }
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
  if (version == 1 && !database.is_writable()) {
    add_folder_tables(database, "temp");  // temporary tables let a read-only index be searched
    recover_folders(database);
  } else if (version < kIndexVersion) {
    upgrade(database);
  }
  return database;
}

}  // namespace onebit::rag
