#include "rag/database.h"

#include <sqlite3.h>

#include <filesystem>

#include "base/fail.h"

namespace onebit::rag {

Database::Database(std::string path, bool create)
    : path_(std::move(path)), handle_(nullptr, sqlite3_close_v2) {
  constexpr int kWaitMilliseconds = 30'000;  // for another process's transaction
  const std::string file =
      (std::filesystem::path(".") / path_).string();  // never a URI or ":memory:"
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

void Database::execute(const char* sql) const {
  check(sqlite3_exec(handle_.get(), sql, nullptr, nullptr, nullptr));
}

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
  // NOLINTNEXTLINE(performance-no-int-to-ptr): SQLite's constant
  database_.check(
      sqlite3_bind_text64(handle_.get(), index, data, text.size(), SQLITE_TRANSIENT, SQLITE_UTF8));
}

void Statement::bind(int index, Blob blob) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  database_.check(sqlite3_bind_blob64(handle_.get(), index, blob.bytes.data(), blob.bytes.size(),
                                      SQLITE_TRANSIENT));
}

bool Statement::next() {
  const int status = sqlite3_step(handle_.get());
  database_.check(status);
  return status == SQLITE_ROW;
}

int64_t Statement::integer(int column) const { return sqlite3_column_int64(handle_.get(), column); }

std::string_view Statement::bytes(int column) const {
  const auto* data = static_cast<const char*>(sqlite3_column_blob(handle_.get(), column));
  return {data, static_cast<size_t>(sqlite3_column_bytes(handle_.get(), column))};
}

Transaction::Transaction(const Database& database, bool writes) : database_(database) {
  database.execute(writes ? "BEGIN IMMEDIATE" : "BEGIN");
}

Transaction::~Transaction() {
  sqlite3* handle = database_.handle_.get();
  if (sqlite3_get_autocommit(handle) == 0)
    sqlite3_exec(handle, "ROLLBACK", nullptr, nullptr, nullptr);
}

}  // namespace onebit::rag
