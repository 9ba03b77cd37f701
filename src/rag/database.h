#pragma once

// SQLite, with exceptions.

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

struct sqlite3;
struct sqlite3_stmt;

namespace onebit::rag {

struct Blob {
  std::string_view bytes;
};

class Database {
 public:
  Database(std::string path, bool create);

  const std::string& path() const { return path_; }
  void execute(const char* sql) const;  // any number of statements
  int64_t last_row() const;
  void check(int status) const;

 private:
  friend class Statement;
  friend class Transaction;

  std::string path_;
  std::unique_ptr<sqlite3, int (*)(sqlite3*)> handle_;
};

class Statement {
 public:
  Statement(const Database& database, const char* sql);

  // Starts it anew with these values, which are copied, for its question marks.
  template <class... Values>
  Statement& with(const Values&... values) {
    restart();
    int index = 0;
    (bind(++index, values), ...);
    return *this;
  }

  bool next();  // false after the last row, and for a statement that gives none
  int64_t integer(int column) const;
  std::string_view bytes(int column) const;  // until the next row

 private:
  void restart();
  void bind(int index, int64_t value);
  void bind(int index, std::string_view text);
  void bind(int index, Blob blob);

  const Database& database_;
  std::unique_ptr<sqlite3_stmt, int (*)(sqlite3_stmt*)> handle_;
};

// Rolls back unless it was committed. One that only reads sees one state of the database
// throughout.
class Transaction {
 public:
  Transaction(const Database& database, bool writes);
  Transaction(const Transaction&) = delete;
  Transaction& operator=(const Transaction&) = delete;
  ~Transaction();

  void commit() { database_.execute("COMMIT"); }

 private:
  const Database& database_;
};

}  // namespace onebit::rag
