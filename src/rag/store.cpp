#include "rag/store.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <filesystem>
#include <numeric>

#include "base/fail.h"
#include "base/log.h"
#include "base/memory.h"
#include "tokenizer/utf8.h"

namespace onebit::rag {
namespace {

constexpr int64_t kApplicationId = 0x31626974;  // "1bit"
constexpr double kMinProbeCosine = 0.995;

constexpr const char* kSchema = R"(
CREATE TABLE settings(name TEXT PRIMARY KEY, value NOT NULL);
CREATE TABLE files(id INTEGER PRIMARY KEY, path TEXT NOT NULL UNIQUE, name TEXT NOT NULL, stamp TEXT NOT NULL,
                   digest TEXT NOT NULL, skipped TEXT NOT NULL, paged INTEGER NOT NULL);
CREATE TABLE chunks(id INTEGER PRIMARY KEY, file INTEGER NOT NULL, first INTEGER NOT NULL, last INTEGER NOT NULL,
                    title TEXT NOT NULL, text TEXT NOT NULL);
CREATE INDEX chunks_by_file ON chunks(file);
CREATE TABLE vectors(id INTEGER PRIMARY KEY, vector BLOB NOT NULL);
CREATE VIRTUAL TABLE words USING fts5(title, text, content='', tokenize='porter unicode61 remove_diacritics 2');
)";

int64_t number(const Database& database, const char* sql) {
  Statement query(database, sql);
  return query.next() ? query.integer(0) : 0;
}

std::string prepared_path(const std::string& path, bool create) {
  std::error_code ignored;
  if (create)
    std::filesystem::create_directories(std::filesystem::path(path).parent_path(), ignored);
  if (std::filesystem::is_directory(path, ignored))
    fail(ErrorCode::kBadInput, "{} is a folder, and an index is a file", path);
  if (!create && !std::filesystem::exists(path, ignored)) {
    fail(ErrorCode::kNotFound, "there is no index at {}; make one with `onebit rag index DIR`",
         path);
  }
  return path;
}

// What the keyword index is given. Removing a chunk must give it the same again, so this is part of
// the format.
std::string spaced(std::string_view text) {
  std::string out;
  for (Utf8Char next; !text.empty(); text.remove_prefix(next.size)) {
    next = first_char(text);
    const char* space = is_unspaced(next.code) ? " " : "";
    out.append(space).append(text.substr(0, next.size)).append(space);
  }
  return out;
}

}  // namespace

bool is_unspaced(int32_t code) {
  return (code >= 0x3040 && code <= 0x30FF) || (code >= 0x3400 && code <= 0x9FFF) ||
         (code >= 0xE01 && code <= 0xEFF) ||
         (code >= 0x20000 && code <= 0x323AF);  // kana, Chinese, Thai and Lao
}

std::string pack_vector(const Vector& vector) {
  float largest = 0;
  for (const float value : vector) largest = std::max(largest, std::abs(value));
  const float scale = largest > 0 ? largest / 127 : 1;
  std::string bytes(sizeof scale + round_up(vector.size(), kVectorBlock), '\0');
  std::memcpy(bytes.data(), &scale, sizeof scale);
  for (size_t i = 0; i < vector.size(); ++i)
    bytes[sizeof scale + i] = static_cast<char>(std::lround(vector[i] / scale));
  return bytes;
}

Store::Store(const std::string& path, bool create)
    : database_(prepared_path(path, create), create) {
  // What is removed from the index is overwritten, as far as SQLite can.
  database_.execute(
      "PRAGMA mmap_size = 2147418112; PRAGMA secure_delete = ON; PRAGMA trusted_schema = OFF");
  Transaction transaction(database_, create);
  const bool blank = number(database_, "SELECT count(*) FROM sqlite_schema") == 0;
  if (blank && !create)
    fail(ErrorCode::kNotFound, "the index {} is empty; fill it with `onebit rag index DIR`", path);
  if (blank) {
    database_.execute(kSchema);
    database_.execute(fmt::format("PRAGMA application_id = {}; PRAGMA user_version = {}",
                                  kApplicationId, kVersion)
                          .c_str());
  }
  if (number(database_, "PRAGMA application_id") != kApplicationId) {
    fail(ErrorCode::kBadInput, "{} is not an index: it is another program's database", path);
  }
  if (const int64_t version = number(database_, "PRAGMA user_version"); version != kVersion) {
    fail(ErrorCode::kUnsupported,
         "the index {} has schema version {}, and this onebit reads version {}", path, version,
         kVersion);
  }
  transaction.commit();
}

std::string Store::setting(std::string_view name) const {
  Statement query(database_, "SELECT value FROM settings WHERE name = ?");
  return std::string(query.with(name).next() ? query.bytes(0) : "");
}

Stats Store::stats() const {
  const Transaction snapshot(database_, false);
  return {.files = number(database_, "SELECT count(*) FROM files WHERE skipped = ''"),
          .skipped = number(database_, "SELECT count(*) FROM files WHERE skipped != ''"),
          .chunks = number(database_, "SELECT count(*) FROM chunks"),
          .bytes = number(database_, "PRAGMA page_count") * number(database_, "PRAGMA page_size"),
          .dimensions = static_cast<int64_t>(setting("probe").size() / sizeof(float)),
          .encoder = encoder_name()};
}

std::string Store::probe_text() { return "Seven boats left the harbour at dawn."; }

void Store::check_encoder(const Encoder& encoder, const Vector& probe) const {
  const std::string stored = setting("probe");
  if (stored.empty()) return;
  if (Vector own(probe.size()); stored.size() == own.size() * sizeof(float)) {
    std::memcpy(own.data(), stored.data(), stored.size());
    if (std::inner_product(own.begin(), own.end(), probe.begin(), 0.0) >= kMinProbeCosine) return;
  }
  fail(ErrorCode::kBadInput,
       "the index {} was made with the encoder {}, and {} gives other vectors; use that encoder, "
       "or another store",
       database_.path(), printable(encoder_name(), 300), encoder.name);
}

void Store::adopt_encoder(const Encoder& encoder, const Vector& probe) {
  Transaction transaction(database_, true);
  check_encoder(encoder, probe);
  const Blob bytes{{reinterpret_cast<const char*>(probe.data()), probe.size() * sizeof(float)}};
  Statement(database_, "INSERT OR IGNORE INTO settings VALUES('probe', ?)").with(bytes).next();
  if (encoder_name() != encoder.name)
    Statement(database_, "REPLACE INTO settings VALUES('encoder', ?)").with(encoder.name).next();
  transaction.commit();
}

std::map<std::string, FileRecord> Store::files_under(const std::string& folder) const {
  const std::string stem = folder.substr(0, folder.size() - (folder.ends_with('/') ? 1 : 0));
  Statement query(
      database_,
      "SELECT path, name, stamp, digest, skipped FROM files WHERE path > ? AND path < ?");
  query.with(stem + "/", stem + "0");  // the character after the slash
  std::map<std::string, FileRecord> files;
  while (query.next()) {
    const auto text = [&](int column) { return std::string(query.bytes(column)); };
    files[text(0)] = {text(0), text(1), text(2), text(3), text(4)};
  }
  return files;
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
}

void Store::put(std::span<const IndexedFile> files) {
  Transaction transaction(database_, true);
  Statement restamp(database_, "UPDATE files SET stamp = ? WHERE path = ? AND digest = ?");
  Statement add_file(database_, "INSERT INTO files VALUES(NULL, ?, ?, ?, ?, ?, ?)");
  Statement add_chunk(database_, "INSERT INTO chunks VALUES(NULL, ?, ?, ?, ?, ?)");
  Statement add_vector(database_, "INSERT INTO vectors VALUES(?, ?)");
  Statement add_words(database_, "INSERT INTO words(rowid, title, text) VALUES(?, ?, ?)");
  for (const IndexedFile& file : files) {
    const FileRecord& record = file.record;
    if (file.keeps_chunks) {
      restamp.with(record.stamp, record.path, record.digest).next();
      continue;
    }
    erase(record.path);
    add_file.with(record.path, record.name, record.stamp, record.digest, record.skipped, file.paged)
        .next();
    const int64_t file_id = database_.last_row();
    for (size_t i = 0; i < file.chunks.size(); ++i) {
      const Chunk& chunk = file.chunks[i];
      add_chunk.with(file_id, chunk.first, chunk.last, chunk.title, chunk.text).next();
      const int64_t id = database_.last_row();
      add_vector.with(id, Blob{pack_vector(file.vectors[i])}).next();
      add_words.with(id, spaced(chunk.title), spaced(chunk.text)).next();
    }
  }
  transaction.commit();
}

void Store::remove(std::span<const std::string> paths) {
  Transaction transaction(database_, true);
  for (const std::string& path : paths) erase(path);
  transaction.commit();
}

}  // namespace onebit::rag
