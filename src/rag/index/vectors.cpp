#include "rag/index/vectors.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>
#include <set>

#include "base/fail.h"
#include "base/log.h"
#include "base/memory.h"

namespace onebit::rag {
namespace {

constexpr size_t kVectorBlock = 64;  // vectors are padded to a multiple of this many elements
constexpr float kInt8Max = 127;
constexpr float kInt16Max = 32767;

// The index stores the vector of this sentence, the probe, to recognise its encoder. The sentence
// is therefore part of the file format.
constexpr std::string_view kProbeText = "Seven boats left the harbour at dawn.";
constexpr double kMinProbeCosine = 0.995;
constexpr int64_t kSampledChunks = 4;
constexpr double kMinSampleCosine = 0.99;

// The dot product of kVectorBlock elements. The fixed length lets the compiler vectorise the loop,
// and keeps the sum within 32 bits.
int32_t dot_block(const int16_t* query, const int8_t* stored) {
  int32_t sum = 0;
  for (size_t i = 0; i < kVectorBlock; ++i) sum += query[i] * int16_t{stored[i]};
  return sum;
}

Vector embed_probe(const Encoder& encoder) {
  const std::string text = encoder.truncated(kProbeText);
  return encoder.embed({&text, 1}).front();
}

bool probe_agrees(const std::string& stored, const Vector& probe) {
  Vector own(probe.size());
  if (stored.size() != own.size() * sizeof(float)) return false;
  std::memcpy(own.data(), stored.data(), stored.size());
  return std::inner_product(own.begin(), own.end(), probe.begin(), 0.0) >= kMinProbeCosine;
}

// Whether `encoder` reproduces the stored vectors of a few chunks from across the index.
bool samples_agree(const Store& store, const Encoder& encoder) {
  const Database& database = store.database();
  const int64_t last_id = database.integer("SELECT max(id) FROM vectors");
  std::vector<std::string> inputs;
  std::vector<std::string> stored;
  for (int64_t i = 0; i < kSampledChunks; ++i) {
    Statement row(database,
                  "SELECT title, text, vector FROM chunks JOIN vectors USING(id) WHERE id > ? "
                  "ORDER BY id LIMIT 1");
    if (!row.with(last_id * i / kSampledChunks).next()) continue;
    std::string input = encoder_input(encoder, row.bytes(0), row.bytes(1));
    // How a long title is shortened depends on the encoder's maximum sequence length, which may
    // have changed. So only a chunk with its whole title is sure to give the same input as when it
    // was embedded.
    const bool whole_title = input.find(row.bytes(0)) == encoder.document_prefix.size();
    if (!whole_title || !encoder.fits(input)) continue;
    inputs.push_back(std::move(input));
    stored.push_back(row.text(2));
  }
  if (inputs.empty()) return true;
  const std::vector<Vector> vectors = encoder.embed(inputs);
  for (size_t i = 0; i < vectors.size(); ++i) {
    if (!(QueryVector(vectors[i]).cosine(stored[i]) >= kMinSampleCosine)) return false;
  }
  return true;
}

// Returns true if the model that built the index has changed under the same name, and throws if
// `encoder` is another model. `probe` is its vector for kProbeText, and `fingerprint` its hash. A
// file of another name, such as another quantisation, is accepted if it gives the same vectors for
// kProbeText and a few stored chunks. Under the same name any change to the weights counts, since a
// few texts cannot show that the rest are unaffected. An index of version 1 has no fingerprint.
bool has_changed(const Store& store, const Encoder& encoder, const Vector& probe,
                 const std::string& fingerprint) {
  const std::string stored_probe = store.setting("probe");
  if (stored_probe.empty()) return false;
  const std::string stored_fingerprint = store.setting("fingerprint");
  const bool same_name = store.encoder_name() == encoder.name;
  const bool same_weights = stored_fingerprint == fingerprint;
  if (same_name && !same_weights && !stored_fingerprint.empty()) return true;
  if (probe_agrees(stored_probe, probe) && (same_weights || samples_agree(store, encoder)))
    return false;
  if (same_name) return true;
  fail(ErrorCode::kBadInput,
       "the index {} was made with the encoder {}, and {} gives other vectors; use that encoder, "
       "or another store",
       store.database().path(), printable(store.encoder_name(), 300), encoder.name);
}

// The ids of the files that have a chunk longer than the encoder's maximum sequence length.
std::set<int64_t> files_past_window(const Store& store, const Encoder& encoder) {
  std::set<int64_t> files;
  for (Statement rows(store.database(), "SELECT file, title, text FROM chunks"); rows.next();) {
    if (!encoder.fits(encoder_input(encoder, rows.bytes(1), rows.bytes(2))))
      files.insert(rows.integer(0));
  }
  return files;
}

}  // namespace

size_t padded_length(size_t length) { return round_up(length, kVectorBlock); }

Vector unpack_vector(std::string_view packed) {
  float scale = 0;
  packed.remove_prefix(packed.copy(reinterpret_cast<char*>(&scale), sizeof scale));
  Vector vector(packed.size());
  for (size_t i = 0; i < vector.size(); ++i)
    vector[i] = scale * static_cast<float>(static_cast<int8_t>(packed[i]));
  return vector;
}

std::string pack_vector(const Vector& vector) {
  float max_abs = 0;
  for (const float value : vector) max_abs = std::max(max_abs, std::abs(value));
  const float scale = max_abs > 0 ? max_abs / kInt8Max : 1;
  std::string bytes(sizeof scale + padded_length(vector.size()), '\0');
  std::memcpy(bytes.data(), &scale, sizeof scale);
  for (size_t i = 0; i < vector.size(); ++i)
    bytes[sizeof scale + i] = static_cast<char>(std::lround(vector[i] / scale));
  return bytes;
}

QueryVector::QueryVector(const Vector& vector) : values_(padded_length(vector.size())) {
  for (size_t i = 0; i < vector.size(); ++i)
    values_[i] = static_cast<int16_t>(std::lround(vector[i] * kInt16Max));
}

double QueryVector::cosine(std::string_view packed) const {
  float scale = 0;
  if (packed.size() != sizeof scale + values_.size()) return NAN;
  std::memcpy(&scale, packed.data(), sizeof scale);
  const auto* stored = reinterpret_cast<const int8_t*>(packed.data() + sizeof scale);
  int64_t sum = 0;
  for (size_t at = 0; at < values_.size(); at += kVectorBlock)
    sum += dot_block(&values_[at], stored + at);
  return static_cast<double>(sum) * scale / kInt16Max;
}

void check_encoder(const Store& store, const Encoder& encoder) {
  const Vector probe = embed_probe(encoder);
  const bool same_files = store.setting("encoder_stamp") == encoder.stamp();
  if (has_changed(store, encoder, probe,
                  same_files ? store.setting("fingerprint") : encoder.fingerprint()) ||
      !store.setting("reembedding").empty()) {
    fail(ErrorCode::kBadInput,
         "the encoder {} has changed since the index {} was made with it; run `onebit rag index` "
         "to embed the passages again",
         encoder.name, store.database().path());
  }
}

std::string adopt_encoder(Store& store, const Encoder& encoder) {
  if (encoder.window < kMinWindow) {
    fail(ErrorCode::kUsage, "the encoder's window is {} tokens; indexing needs {}", encoder.window,
         kMinWindow);
  }
  const Vector probe = embed_probe(encoder);
  const std::string stamp = encoder.stamp();  // taken first, so that a change meanwhile shows
  std::string fingerprint = encoder.fingerprint();
  const Database& database = store.database();
  Transaction transaction(database, Transaction::kWrite);
  const bool changed = has_changed(store, encoder, probe, fingerprint);
  if (changed) {
    database.execute("DELETE FROM vectors");
    store.set_setting("reembedding", "1");
  }
  if (changed || store.setting("probe").empty()) {
    const Blob bytes{{reinterpret_cast<const char*>(probe.data()), probe.size() * sizeof(float)}};
    Statement(database, "REPLACE INTO settings VALUES('probe', ?)").with(bytes).next();
  }
  const std::string window = std::to_string(encoder.window);
  if (changed || store.setting("window") != window) {
    Statement read_again(database, "UPDATE files SET stamp = '', digest = '' WHERE id = ?");
    for (const int64_t file : files_past_window(store, encoder)) read_again.with(file).next();
  }
  store.set_setting("encoder", encoder.name);
  store.set_setting("fingerprint", fingerprint);
  store.set_setting("encoder_stamp", stamp);
  store.set_setting("window", window);
  transaction.commit();
  return fingerprint;
}

int64_t chunks_to_embed_again(const Store& store) {
  if (store.setting("reembedding").empty()) return 0;
  return store.database().integer(
      "SELECT count(*) FROM chunks WHERE id NOT IN (SELECT id FROM vectors)");
}

void embed_again(Store& store, const Encoder& encoder, const std::string& fingerprint,
                 const std::function<void(int64_t chunks)>& progress) {
  if (store.setting("reembedding").empty()) return;
  const Database& database = store.database();
  Statement rows(database,
                 "SELECT id, title, text FROM chunks "
                 "WHERE id > ? AND id NOT IN (SELECT id FROM vectors) ORDER BY id LIMIT ?");
  // Another process may have removed the chunk meanwhile, or replaced it along with its vector.
  Statement add(database, "INSERT OR IGNORE INTO vectors SELECT id, ? FROM chunks WHERE id = ?");
  for (int64_t last_id = 0;;) {
    std::vector<int64_t> ids;
    std::vector<std::string> inputs;
    for (rows.with(last_id, int64_t{kEmbeddingBatch}); rows.next();) {
      ids.push_back(rows.integer(0));
      inputs.push_back(encoder.truncated(encoder_input(encoder, rows.bytes(1), rows.bytes(2))));
    }
    const std::vector<Vector> vectors = ids.empty() ? std::vector<Vector>() : encoder.embed(inputs);
    Transaction transaction(database, Transaction::kWrite);
    store.require_fingerprint(fingerprint);
    for (size_t i = 0; i < ids.size(); ++i) add.with(Blob{pack_vector(vectors[i])}, ids[i]).next();
    if (ids.empty()) database.execute("DELETE FROM settings WHERE name = 'reembedding'");
    transaction.commit();
    if (ids.empty()) return;
    last_id = ids.back();
    progress(std::ssize(ids));
  }
}

}  // namespace onebit::rag
