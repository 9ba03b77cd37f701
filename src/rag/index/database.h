#pragma once

// A thin wrapper of SQLite that owns its handles and throws Error.

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

struct sqlite3;
struct sqlite3_stmt;

namespace onebit::rag {

// Bytes to bind as a BLOB rather than as text.
struct Blob {
  std::string_view bytes;
};

class Database {
 public:
  Database(std::string path, bool create);

  const std::string& path() const { return path_; }
  // The real paths of the database and of the journals that SQLite may keep beside it.
  std::vector<std::string> files() const;
  bool is_writable() const;
  // Continues with a private, temporary copy of the file, for one that cannot be written.
  void switch_to_copy();

  void execute(const std::string& sql) const;  // runs any number of statements
  int64_t integer(const char* sql) const;      // the first value that a query gives, or 0
  int64_t last_row() const;                    // the rowid of the latest insert
  int64_t changed_rows() const;                // the rows that the latest statement changed

 private:
  friend class Statement;
  friend class Transaction;

  void check(int status) const;  // throws if this SQLite result code is an error

  std::string path_;
  std::unique_ptr<sqlite3, int (*)(sqlite3*)> handle_;
  bool is_copy_ = false;
};

class Statement {
 public:
  Statement(const Database& database, const char* sql);

  // Resets the statement, and binds copies of these values to its parameters.
  template <class... Values>
  Statement& with(const Values&... values) {
    restart();
    int index = 0;
    (bind(++index, values), ...);
    return *this;
  }

  // Runs to the next row. Returns false after the last, and for a statement that gives none.
  bool next();
  int64_t integer(int column) const;
  double real(int column) const;
  std::string_view bytes(int column) const;  // valid until the next row
  std::string text(int column) const { return std::string(bytes(column)); }

 private:
  void restart();
  void bind(int index, int64_t value);
  void bind(int index, std::string_view text);
  void bind(int index, Blob blob);

  const Database& database_;
  std::unique_ptr<sqlite3_stmt, int (*)(sqlite3_stmt*)> handle_;
};

// A transaction that rolls back on destruction unless it was committed. In kRead mode it gives a
// consistent snapshot of the database.
class Transaction {
 public:
  enum Mode { kRead, kWrite };

  Transaction(const Database& database, Mode mode);
  Transaction(const Transaction&) = delete;
  Transaction& operator=(const Transaction&) = delete;
  ~Transaction();

  void commit() { database_.execute("COMMIT"); }

 private:
  const Database& database_;
};

}  // namespace onebit::rag
