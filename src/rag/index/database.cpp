#include "rag/index/database.h"

#include <sqlite3.h>

#include <filesystem>
#include <utility>

#include "base/fail.h"
#include "os/file.h"

namespace onebit::rag {
namespace {

// NOLINTNEXTLINE(performance-no-int-to-ptr): SQLite's constant
const sqlite3_destructor_type kCopyValue = SQLITE_TRANSIENT;

}  // namespace

Database::Database(std::string path, bool create)
    : path_(std::move(path)), handle_(nullptr, sqlite3_close_v2) {
  constexpr int kWaitMilliseconds = 30'000;  // how long to wait for another process's lock
  // A leading "./" keeps SQLite from reading the name as a URI or as ":memory:".
  const std::string file = (std::filesystem::path(".") / path_).string();
  sqlite3* handle = nullptr;
  const int flags = SQLITE_OPEN_READWRITE | SQLITE_OPEN_NOMUTEX | (create ? SQLITE_OPEN_CREATE : 0);
  const int status = sqlite3_open_v2(file.c_str(), &handle, flags, nullptr);
  handle_.reset(handle);
  check(status);
  sqlite3_busy_timeout(handle, kWaitMilliseconds);
}

void Database::check(int status) const {
  if (status == SQLITE_OK || status == SQLITE_ROW || status == SQLITE_DONE) return;
  if (status == SQLITE_NOTADB)
    fail(ErrorCode::kBadInput, "{} is not an index: it is no SQLite file", path_);
  fail(ErrorCode::kIo, "the index {}: {}", path_, sqlite3_errmsg(handle_.get()));
}

void Database::execute(const std::string& sql) const {
  check(sqlite3_exec(handle_.get(), sql.c_str(), nullptr, nullptr, nullptr));
}

std::vector<std::string> Database::files() const {
  std::error_code error;
  const std::string file = std::filesystem::weakly_canonical(path_, error).generic_string();
  return {file, file + "-journal", file + "-wal", file + "-shm"};
}

// SQLite creates a journal beside the database for each write, so the folder must be writable too.
bool Database::is_writable() const {
  const std::filesystem::path folder = std::filesystem::path(files().front()).parent_path();
  return !is_copy_ && sqlite3_db_readonly(handle_.get(), "main") == 0 &&
         os::may(os::Use::kReadAndWrite, folder.string());
}

void Database::switch_to_copy() {
  sqlite3* handle = nullptr;
  const int status =
      sqlite3_open_v2("", &handle, SQLITE_OPEN_READWRITE | SQLITE_OPEN_NOMUTEX, nullptr);
  const auto original = std::exchange(handle_, {handle, sqlite3_close_v2});
  is_copy_ = true;
  check(status);
  sqlite3_backup* backup = sqlite3_backup_init(handle, "main", original.get(), "main");
  if (backup == nullptr) check(SQLITE_ERROR);
  const int copied = sqlite3_backup_step(backup, -1);
  check(sqlite3_backup_finish(backup));
  check(copied);
}

int64_t Database::integer(const char* sql) const {
  Statement query(*this, sql);
  return query.next() ? query.integer(0) : 0;
}

int64_t Database::changed_rows() const { return sqlite3_changes(handle_.get()); }

int64_t Database::last_row() const { return sqlite3_last_insert_rowid(handle_.get()); }

Statement::Statement(const Database& database, const char* sql)
    : database_(database), handle_(nullptr, sqlite3_finalize) {
  sqlite3_stmt* handle = nullptr;
  database.check(sqlite3_prepare_v2(database.handle_.get(), sql, -1, &handle, nullptr));
  handle_.reset(handle);
}

void Statement::restart() { sqlite3_reset(handle_.get()); }

void Statement::bind(int index, int64_t value) {
  database_.check(sqlite3_bind_int64(handle_.get(), index, value));
}

void Statement::bind(int index, std::string_view text) {
  const char* data = text.empty() ? "" : text.data();  // a null pointer would bind NULL
  database_.check(
      sqlite3_bind_text64(handle_.get(), index, data, text.size(), kCopyValue, SQLITE_UTF8));
}

void Statement::bind(int index, Blob blob) {
  database_.check(
      sqlite3_bind_blob64(handle_.get(), index, blob.bytes.data(), blob.bytes.size(), kCopyValue));
}

bool Statement::next() {
  const int status = sqlite3_step(handle_.get());
  database_.check(status);
  return status == SQLITE_ROW;
}

int64_t Statement::integer(int column) const { return sqlite3_column_int64(handle_.get(), column); }

double Statement::real(int column) const { return sqlite3_column_double(handle_.get(), column); }

std::string_view Statement::bytes(int column) const {
  const auto* data = static_cast<const char*>(sqlite3_column_blob(handle_.get(), column));
  return {data, static_cast<size_t>(sqlite3_column_bytes(handle_.get(), column))};
}

Transaction::Transaction(const Database& database, Mode mode) : database_(database) {
  database.execute(mode == kWrite ? "BEGIN IMMEDIATE" : "BEGIN");
}

Transaction::~Transaction() {
  sqlite3* handle = database_.handle_.get();
  if (sqlite3_get_autocommit(handle) == 0)
    sqlite3_exec(handle, "ROLLBACK", nullptr, nullptr, nullptr);
}

}  // namespace onebit::rag
