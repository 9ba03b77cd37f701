#include "rag/search.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "base/fail.h"
#include "base/log.h"
#include "base/memory.h"
#include "tokenizer/text_stream.h"
#include "tokenizer/utf8.h"

namespace onebit::rag {
namespace {

constexpr size_t kMaxQueryBytes = 1 << 16;
constexpr size_t kMaxTerms = 32;
constexpr size_t kMaxPhraseWords = 8;
constexpr int64_t kMaxMatches = 10'000;  // that BM25 scores; it bounds the time of a search
constexpr size_t kCandidates = 50;       // from each kind of search
constexpr size_t kReranked = 30;
// Of reciprocal rank fusion. With the usual 60, a chunk that is middling in both lists beats the
// best of either.
constexpr double kRankOffset = 2;

struct Scored {
  int64_t id;
  double score;
};

void keep_best(std::vector<Scored>& all, size_t count) {
  count = std::min(count, all.size());
  std::partial_sort(all.begin(), all.begin() + static_cast<ptrdiff_t>(count), all.end(),
                    [](const Scored& a, const Scored& b) {
                      return a.score != b.score ? a.score > b.score : a.id < b.id;
                    });
  all.resize(count);
}

// FTS5 strings, which hold only letters, digits and spaces, so nothing in a query is syntax. They
// are its words, pairs of neighbours in scripts without spaces, and the phrases of words that
// punctuation joins, as in os.path.join.
std::vector<std::string> terms_of(std::string_view query) {
  std::vector<std::string> terms;
  const auto add = [&](const std::string& words) {
    const std::string term = '"' + words + '"';
    if (terms.size() < kMaxTerms && std::ranges::count(terms, term) == 0) terms.push_back(term);
  };
  std::string word;
  std::string phrase;
  std::string_view unspaced;  // the character before, if it was one
  size_t phrase_words = 0;
  const std::string text = std::string(query) + ' ';
  Utf8Char next;
  for (std::string_view rest = text; !rest.empty(); rest.remove_prefix(next.size)) {
    next = first_char(rest);
    const std::string_view character = rest.substr(0, next.size);
    const bool alone = is_unspaced(next.code) && is_word_char(next.code);
    if (alone)
      add(unspaced.empty() ? std::string(character) : fmt::format("{} {}", unspaced, character));
    unspaced = alone ? character : "";
    if (!alone && is_word_char(next.code)) {
      word += character;
      continue;
    }
    if (!word.empty()) {
      add(word);
      phrase += (phrase_words++ > 0 ? " " : "") + std::exchange(word, {});
    }
    if (!alone && !is_white_space(next.code)) continue;
    if (phrase_words > 1 && phrase_words <= kMaxPhraseWords) add(phrase);
    phrase.clear();
    phrase_words = 0;
  }
  return terms;
}

// The words with which English asks are rare in documents, so BM25 would take them for the
// question's subject.
bool is_function_word(std::string term) {
  constexpr std::string_view kWords =
      " a an and are as at be but by can could did do does for from had has have how i if in into "
      "is it its me my no "
      "not of on or our s should so t that the their them then there these they this to was we "
      "were what when where "
      "which who why will with would you your ";
  for (char& c : term) c = c == '"' ? ' ' : c >= 'A' && c <= 'Z' ? static_cast<char>(c + 32) : c;
  return std::ranges::count(term, ' ') == 2 && kWords.find(term) != std::string_view::npos;
}

// The rarest terms are taken, until they match kMaxMatches chunks. If even one is commoner, all
// must match.
std::string keyword_expression(const Database& database, std::string_view query) {
  Statement count(database,
                  "SELECT count(*) FROM (SELECT 1 FROM words WHERE words MATCH ? LIMIT ?)");
  std::vector<std::pair<int64_t, std::string>> terms;
  std::vector<std::string> given = terms_of(query);
  if (!std::ranges::all_of(given, is_function_word)) std::erase_if(given, is_function_word);
  for (std::string& term : given) {
    if (count.with(term, kMaxMatches + 1).next() && count.integer(0) > 0)
      terms.emplace_back(count.integer(0), std::move(term));
  }
  std::ranges::sort(terms);
  const bool all_common = !terms.empty() && terms.front().first > kMaxMatches;
  std::string expression;
  int64_t matches = 0;
  for (const auto& [chunks, term] : terms) {
    matches += chunks;
    if (matches > kMaxMatches && !all_common) break;
    expression += (expression.empty() ? "" : all_common ? " AND " : " OR ") + term;
  }
  return expression;
}

std::vector<Scored> by_keywords(const Database& database, std::string_view query, size_t count) {
  const std::string expression = keyword_expression(database, query);
  std::vector<Scored> all;
  if (expression.empty()) return all;
  Statement matches(
      database,
      "SELECT rowid, CAST(-1e12 * bm25(words) AS INTEGER) FROM words WHERE words MATCH ? LIMIT ?");
  for (matches.with(expression, kMaxMatches); matches.next();) {
    all.push_back({matches.integer(0), static_cast<double>(matches.integer(1)) / 1e12});
  }
  keep_best(all, count);
  return all;
}

// The fixed length lets the compiler use SIMD, and keeps the sum within 32 bits.
int32_t block_product(const int16_t* query, const int8_t* stored) {
  int32_t sum = 0;
  for (size_t i = 0; i < kVectorBlock; ++i) sum += query[i] * int16_t{stored[i]};
  return sum;
}

// Every vector is compared, where it lies in the mapped file.
std::vector<Scored> by_vector(const Database& database, const Vector& vector, size_t count) {
  constexpr float kUnit = 32767;
  std::vector<int16_t> query(round_up(vector.size(), kVectorBlock));
  for (size_t i = 0; i < vector.size(); ++i)
    query[i] = static_cast<int16_t>(std::lround(vector[i] * kUnit));
  std::vector<Scored> all;
  for (Statement rows(database, "SELECT id, vector FROM vectors"); rows.next();) {
    const std::string_view bytes = rows.bytes(1);
    float scale = NAN;
    if (bytes.size() == sizeof scale + query.size())
      std::memcpy(&scale, bytes.data(), sizeof scale);
    if (!std::isfinite(scale))
      fail(ErrorCode::kBadInput, "the index {} is damaged, in vector {}", database.path(),
           rows.integer(0));
    const auto* stored = reinterpret_cast<const int8_t*>(bytes.data() + sizeof scale);
    int64_t sum = 0;
    for (size_t at = 0; at < query.size(); at += kVectorBlock)
      sum += block_product(&query[at], stored + at);
    all.push_back({rows.integer(0), static_cast<double>(sum) * scale / kUnit});
  }
  keep_best(all, count);
  return all;
}

std::vector<Scored> fuse(const std::vector<Scored>& first, const std::vector<Scored>& second) {
  std::map<int64_t, double> sums;
  for (const std::vector<Scored>* list : {&first, &second}) {
    for (size_t rank = 0; rank < list->size(); ++rank)
      sums[(*list)[rank].id] += 1 / (kRankOffset + static_cast<double>(rank) + 1);
  }
  std::vector<Scored> all;
  all.reserve(sums.size());
  for (const auto& [id, sum] : sums) all.push_back({id, sum});
  return all;
}

std::vector<Hit> find_hits(const Database& database, std::string_view query, const Vector& vector,
                           Mode mode, size_t count) {
  const Transaction snapshot(database, false);
  const size_t depth = std::max(count, kCandidates);
  std::vector<Scored> best = mode == Mode::kKeyword ? by_keywords(database, query, depth)
                                                    : by_vector(database, vector, depth);
  if (mode == Mode::kFused) best = fuse(best, by_keywords(database, query, depth));
  keep_best(best, count);
  Statement row(database,
                "SELECT path, name, title, text, first, last, paged FROM chunks JOIN files ON "
                "files.id = file WHERE "
                "chunks.id = ?");
  std::vector<Hit> hits;
  for (const auto& [id, score] : best) {
    if (!row.with(id).next())
      fail(ErrorCode::kBadInput, "the index {} is damaged: chunk {} is missing", database.path(),
           id);
    const auto text = [&](int column) { return valid_utf8(row.bytes(column)); };
    hits.push_back({text(0), text(1), text(2), text(3), static_cast<int>(row.integer(4)),
                    static_cast<int>(row.integer(5)), row.integer(6) != 0, score});
  }
  return hits;
}

}  // namespace

Mode parse_mode(std::string_view name) {
  if (name == "keyword") return Mode::kKeyword;
  if (name == "vector") return Mode::kVector;
  if (name != "fused")
    fail(ErrorCode::kUsage, "the mode is '{}', not fused, keyword or vector", printable(name));
  return Mode::kFused;
}

std::string Hit::place() const {
  const char* unit = paged ? "page" : "line";
  return first == last ? fmt::format("{} {}", unit, first)
                       : fmt::format("{}s {}-{}", unit, first, last);
}

std::vector<Hit> search(const Store& store, const std::string& query, const Encoder* encoder,
                        const SearchOptions& options) {
  if (trimmed(query).empty()) fail(ErrorCode::kUsage, "the query is empty");
  if (query.size() > kMaxQueryBytes)
    fail(ErrorCode::kUsage, "the query has {} bytes; the limit is {}", query.size(),
         kMaxQueryBytes);
  const std::string text = to_nfc(valid_utf8(query));
  Vector vector;
  if (options.mode != Mode::kKeyword) {
    const std::string inputs[] = {encoder->fitted(Store::probe_text()),
                                  encoder->fitted(encoder->query_prefix + text)};
    std::vector<Vector> vectors = encoder->embed(inputs);
    store.check_encoder(*encoder, vectors[0]);
    vector = std::move(vectors[1]);
  }
  const auto wanted = static_cast<size_t>(options.hits);
  std::vector<Hit> hits = find_hits(store.database(), text, vector, options.mode,
                                    options.rerank ? std::max(wanted, kReranked) : wanted);
  if (!options.rerank || hits.empty()) return hits;

  std::vector<std::string> passages;
  passages.reserve(hits.size());
  for (const Hit& hit : hits) passages.push_back(hit.title + "\n" + hit.text);
  const std::vector<float> scores = options.rerank(text, passages);
  for (size_t i = 0; i < hits.size(); ++i) hits[i].score = scores[i];
  std::ranges::stable_sort(hits, std::greater(), &Hit::score);
  hits.resize(std::min(hits.size(), wanted));
  return hits;
}

std::string grounded_question(const std::string& question, std::vector<Hit>& hits,
                              const Tokenizer& tokenizer, int context) {
  if (hits.empty()) fail(ErrorCode::kNotFound, "the index has no passage for this question");
  const std::string ending = fmt::format(
      "Answer the question from the passages above, and cite those that you use by number, as in "
      "[1]. "
      "If they do not hold the answer, say so.\n\nQuestion: {}",
      question);
  std::string passages;
  size_t tokens = tokenizer.encode(ending).size();
  size_t kept = 0;
  for (; kept < hits.size(); ++kept) {
    const Hit& hit = hits[kept];
    const std::string passage =
        fmt::format("[{}] {}, {}{}\n{}\n\n", kept + 1, hit.name, hit.place(),
                    hit.title == hit.name ? "" : ": " + hit.title, hit.text);
    tokens += tokenizer.encode(passage).size();
    if (tokens > static_cast<size_t>(context) / 4 * 3) break;
    passages += passage;
  }
  if (kept == 0) {
    fail(ErrorCode::kBadInput,
         "the question and one passage take {} tokens, which leaves no room to answer in a context "
         "of {}",
         tokens, context);
  }
  hits.resize(kept);
  return passages + ending;
}

}  // namespace onebit::rag
