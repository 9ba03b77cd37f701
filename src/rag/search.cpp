#include "rag/search.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <unordered_set>
#include <utility>

#include "base/fail.h"
#include "base/log.h"
#include "rag/index/vectors.h"
#include "tokenizer/text_stream.h"
#include "tokenizer/utf8.h"

namespace onebit::rag {
namespace {

constexpr size_t kMaxQueryBytes = 1 << 16;
constexpr size_t kMaxTerms = 32;  // in one FTS5 query
// Keyword search looks up this many distinct terms of a query, to choose the rarest.
constexpr size_t kMaxCandidateTerms = 2048;
constexpr size_t kMaxPhraseWords = 8;
constexpr int64_t kMaxMatches = 10'000;  // chunks that BM25 scores; this bounds a search's time
// Keyword and vector search each give this many chunks to rank fusion, or more if more hits are
// wanted.
constexpr size_t kCandidates = 50;
constexpr size_t kReranked = 30;  // chunks to rerank, unless more hits are wanted
// The constant k of reciprocal rank fusion. With the usual 60, a chunk that is middling in both
// lists beats the best of either.
constexpr double kRankOffset = 2;

using ChunkIds = std::unordered_set<int64_t>;

struct Scored {
  int64_t id;  // the chunk's rowid
  double score;
};

// Keeps the `count` highest scores, best first. The lower id wins a tie.
void keep_best(std::vector<Scored>& all, size_t count) {
  count = std::min(count, all.size());
  std::partial_sort(all.begin(), all.begin() + static_cast<ptrdiff_t>(count), all.end(),
                    [](const Scored& a, const Scored& b) {
                      return a.score != b.score ? a.score > b.score : a.id < b.id;
                    });
  all.resize(count);
}

// A query's terms: its words, the bigrams of scripts without spaces, and the phrases that
// punctuation joins, such as os.path.join. Each is a quoted FTS5 string of letters, digits and
// spaces alone, so nothing in a query is taken for FTS5's syntax.
std::vector<std::string> terms_of(std::string_view query) {
  std::vector<std::string> terms;
  const auto add = [&](const std::string& words) {
    const std::string term = '"' + words + '"';
    if (terms.size() < kMaxCandidateTerms && std::ranges::count(terms, term) == 0)
      terms.push_back(term);
  };
  std::string word;
  std::string phrase;
  std::string_view unspaced;  // the previous character, if its script has no spaces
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

// Whether a result of terms_of() is an English stop word. Question words such as "how" are rare in
// documents, so BM25 would weigh them as if they were the subject of the question.
bool is_stop_word(const std::string& term) {
  constexpr std::string_view kWords =
      " a an and are as at be but by can could did do does for from had has have how i if in into "
      "is it its me my no not of on or our s should so t that the their them then there these they "
      "this to was we were what when where which who why will with would you your ";
  const std::string word = lower_ascii(term.substr(1, term.size() - 2));  // without its quotes
  return word.find(' ') == std::string::npos &&
         kWords.find(" " + word + " ") != std::string_view::npos;
}

// Builds the FTS5 query for a text. It joins the rarest terms with OR, as many as together match at
// most kMaxMatches chunks. If every term alone matches more than that, it joins them with AND.
// Chunks in `hidden` are not counted.
std::string keyword_expression(const Database& database, std::string_view query,
                               const ChunkIds& hidden) {
  std::vector<std::string> given = terms_of(query);
  if (!std::ranges::all_of(given, is_stop_word)) std::erase_if(given, is_stop_word);
  std::vector<std::pair<int64_t, std::string>> terms;  // (number of matching chunks, term)
  Statement rows(database, "SELECT rowid FROM words WHERE words MATCH ?");
  for (std::string& term : given) {
    int64_t chunks = 0;
    for (rows.with(term); chunks <= kMaxMatches && rows.next();)
      chunks += hidden.contains(rows.integer(0)) ? 0 : 1;
    if (chunks > 0) terms.emplace_back(chunks, std::move(term));
  }
  std::ranges::sort(terms);
  if (terms.size() > kMaxTerms) terms.resize(kMaxTerms);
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

// Keyword search: ranks the first kMaxMatches matching chunks by BM25, and keeps the best `count`.
std::vector<Scored> by_keywords(const Database& database, std::string_view query, size_t count,
                                const ChunkIds& hidden) {
  const std::string expression = keyword_expression(database, query, hidden);
  std::vector<Scored> all;
  if (expression.empty()) return all;
  // FTS5's bm25() is negated, so that an ascending sort puts the best first.
  Statement matches(database, "SELECT rowid, -bm25(words) FROM words WHERE words MATCH ?");
  for (matches.with(expression); std::ssize(all) < kMaxMatches && matches.next();) {
    if (!hidden.contains(matches.integer(0))) all.push_back({matches.integer(0), matches.real(1)});
  }
  keep_best(all, count);
  return all;
}

// Vector search by exact scan: the query is compared with every stored vector, in the mapped file.
std::vector<Scored> by_vector(const Database& database, const Vector& vector, size_t count,
                              const ChunkIds& hidden) {
  const QueryVector query(vector);
  std::vector<Scored> all;
  for (Statement rows(database, "SELECT id, vector FROM vectors"); rows.next();) {
    const Scored scored{rows.integer(0), query.cosine(rows.bytes(1))};
    if (!std::isfinite(scored.score)) {
      fail(ErrorCode::kBadInput, "the index {} is damaged, in vector {}", database.path(),
           scored.id);
    }
    if (!hidden.contains(scored.id)) all.push_back(scored);
  }
  keep_best(all, count);
  return all;
}

// Reciprocal rank fusion of two lists that are sorted best first.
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

ChunkIds chunks_under(const Database& database, const std::vector<std::string>& folders) {
  ChunkIds ids;
  Statement rows(database,
                 "SELECT chunks.id FROM files JOIN chunks ON file = files.id "
                 "WHERE path >= ? AND path < ?");
  for (const std::string& folder : folders) {
    for (rows.with(path_prefix(folder), path_limit(folder)); rows.next();)
      ids.insert(rows.integer(0));
  }
  return ids;
}

std::vector<Hit> find_hits(const Store& store, std::string_view query, const Vector& vector,
                           Mode mode, size_t count) {
  const Database& database = store.database();
  const Transaction snapshot(database, Transaction::kRead);
  const ChunkIds hidden = chunks_under(database, store.missing_folders());
  const size_t depth = std::max(count, kCandidates);
  std::vector<Scored> best = mode == Mode::kKeyword ? by_keywords(database, query, depth, hidden)
                                                    : by_vector(database, vector, depth, hidden);
  if (mode == Mode::kFused) best = fuse(best, by_keywords(database, query, depth, hidden));
  keep_best(best, count);
  Statement row(database,
                "SELECT path, name, title, text, first, last, paged "
                "FROM chunks JOIN files ON files.id = file WHERE chunks.id = ?");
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
    check_encoder(store, *encoder);
    const std::string input = encoder->truncated(encoder->query_prefix + text);
    vector = encoder->embed({&input, 1}).front();
  }
  const auto wanted = static_cast<size_t>(options.hits);
  std::vector<Hit> hits = find_hits(store, text, vector, options.mode,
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
      "[1]. If they do not hold the answer, say so.\n\nQuestion: {}",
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
