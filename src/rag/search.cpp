#include "rag/search.h"

#include <algorithm>
#include <future>
#include <map>
#include <utility>

#include "base/fail.h"
#include "base/log.h"
#include "rag/index/sketches.h"
#include "rag/index/vectors.h"
#include "rag/keywords.h"
#include "tokenizer/text_stream.h"
#include "tokenizer/utf8.h"

namespace onebit::rag {
namespace {

constexpr size_t kMaxQueryBytes = 1 << 16;
constexpr size_t kMaxTerms = 32;  // in one FTS5 query
// A follow-up is searched with the start of each of the last few questions.
constexpr size_t kEarlierQuestions = 3;
constexpr size_t kEarlierBytes = 250;
constexpr int64_t kMaxMatches = 10'000;  // chunks that BM25 scores; this bounds a search's time
// BM25 first counts the chunks that have each term, so their total is bounded too.
constexpr int64_t kMaxCommonMatches = 400'000;
// Keyword and vector search each give this many chunks to rank fusion, or more if more hits are
// wanted.
constexpr size_t kCandidates = 50;
constexpr size_t kReranked = 30;  // chunks to rerank, unless more hits are wanted
// The constant k of reciprocal rank fusion. With the usual 60, a chunk that is middling in both
// lists beats the best of either.
constexpr double kRankOffset = 2;

// One text to search for.
struct Query {
  std::string text;
  Vector vector;  // empty in keyword search
};

// Builds the FTS5 query for a text. It joins the rarest terms with OR, as many as together match at
// most kMaxMatches chunks. If every term alone matches more than that, it joins the rarest with
// AND, up to kMaxCommonMatches. Chunks in `hidden` are not counted.
std::string keyword_expression(const Database& database, std::string_view query,
                               const ChunkIds& hidden) {
  std::vector<std::pair<int64_t, std::string>> terms;  // (number of matching chunks, term)
  const int64_t last_id = database.integer("SELECT max(id) FROM chunks");
  Statement rows(database, "SELECT rowid FROM words WHERE words MATCH ?");
  for (std::string& term : query_terms(query)) {
    int64_t chunks = 0;
    for (rows.with(term); chunks <= kMaxMatches && rows.next();)
      chunks += hidden.contains(rows.integer(0)) ? 0 : 1;
    // A common term's count is extrapolated from how far its first matches reach.
    if (chunks > kMaxMatches)
      chunks = std::max(chunks, chunks * last_id / std::max<int64_t>(rows.integer(0), 1));
    if (chunks > 0) terms.emplace_back(chunks, std::move(term));
  }
  std::ranges::sort(terms);
  if (terms.size() > kMaxTerms) terms.resize(kMaxTerms);
  const bool all_common = !terms.empty() && terms.front().first > kMaxMatches;
  std::string expression;
  int64_t matches = 0;
  for (const auto& [chunks, term] : terms) {
    matches += chunks;
    if (matches > (all_common ? kMaxCommonMatches : kMaxMatches) && !expression.empty()) break;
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

// Reciprocal rank fusion of lists that are sorted best first.
std::vector<Scored> fuse(const std::vector<std::vector<Scored>>& lists) {
  std::map<int64_t, double> sums;
  for (const std::vector<Scored>& list : lists) {
    for (size_t i = 0; i < list.size(); ++i)
      sums[list[i].id] += 1 / (kRankOffset + static_cast<double>(i) + 1);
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
                 "WHERE (path >= ? AND path < ?) OR path = ?");
  for (const std::string& folder : folders) {
    for (rows.with(path_prefix(folder), path_limit(folder), folder); rows.next();)
      ids.insert(rows.integer(0));
  }
  return ids;
}

using Rankings = std::vector<std::vector<Scored>>;

// Ranks the chunks for each query, by vector, by keyword or both. Call it within a transaction.
Rankings rank(const Store& store, const std::vector<Query>& queries, Mode mode, size_t depth) {
  const Database& database = store.database();
  const ChunkIds hidden = chunks_under(database, store.missing_folders());
  Rankings lists;
  for (const Query& query : queries) {
    if (mode != Mode::kKeyword)
      lists.push_back(nearest_chunks(database, query.vector, depth, hidden));
    if (mode != Mode::kVector) lists.push_back(by_keywords(database, query.text, depth, hidden));
  }
  return lists;
}

// Runs the two halves of a fused search at once, each with its own connection. Neither holds its
// lock while it waits for the other, which could deadlock with a writer.
Rankings rank_in_parallel(const Store& store, const std::vector<Query>& queries, size_t depth) {
  const auto run = [&](const Store& own, Mode mode) {
    const Transaction snapshot(own.database(), Transaction::kRead);
    return rank(own, queries, mode, depth);
  };
  std::future<Rankings> keywords = std::async(std::launch::async, [&] {
    return run(Store(store.database().path(), false), Mode::kKeyword);
  });
  Rankings lists = run(store, Mode::kVector);
  for (std::vector<Scored>& list : keywords.get()) lists.push_back(std::move(list));
  return lists;
}

std::vector<Hit> find_hits(const Store& store, const std::vector<Query>& queries, Mode mode,
                           size_t count) {
  const Database& database = store.database();
  const size_t depth = std::max(count, kCandidates);
  const int64_t version = database.integer("PRAGMA data_version");
  Rankings lists;
  const bool large = database.integer("SELECT count(*) FROM (SELECT 1 FROM sketches LIMIT 1)") > 0;
  if (mode == Mode::kFused && large) lists = rank_in_parallel(store, queries, depth);
  const Transaction snapshot(database, Transaction::kRead);
  // If the index has been written to meanwhile, those lists may name chunks that are gone.
  if (lists.empty() || database.integer("PRAGMA data_version") != version)
    lists = rank(store, queries, mode, depth);
  std::vector<Scored> best = lists.size() == 1 ? lists.front() : fuse(lists);
  keep_best(best, count);
  Statement row(database,
                "SELECT path, name, title, text, part, unit, first, last "
                "FROM chunks JOIN files ON files.id = file WHERE chunks.id = ?");
  std::vector<Hit> hits;
  for (const auto& [id, score] : best) {
    if (!row.with(id).next())
      fail(ErrorCode::kBadInput, "the index {} is damaged: chunk {} is missing", database.path(),
           id);
    const auto text = [&](int column) { return valid_utf8(row.bytes(column)); };
    hits.push_back({text(0), text(1), text(2), text(3), place_at(row, 4), score});
  }
  return hits;
}

// A follow-up question after the ones before it.
std::string with_context(std::span<const std::string> earlier, std::string_view question) {
  std::string text;
  for (const std::string& each : earlier.last(std::min(earlier.size(), kEarlierQuestions)))
    text.append(truncate_utf8(trimmed(each), kEarlierBytes)).append(" ");
  return trimmed(text).empty() ? "" : text.append(question);
}

}  // namespace

Mode parse_mode(std::string_view name) {
  if (name == "keyword") return Mode::kKeyword;
  if (name == "vector") return Mode::kVector;
  if (name != "fused")
    fail(ErrorCode::kUsage, "the mode is '{}', not fused, keyword or vector", printable(name));
  return Mode::kFused;
}

std::vector<Hit> search(const Store& store, const std::string& query, const Encoder* encoder,
                        const SearchOptions& options) {
  if (trimmed(query).empty()) fail(ErrorCode::kUsage, "the query is empty");
  if (query.size() > kMaxQueryBytes)
    fail(ErrorCode::kUsage, "the query has {} bytes; the limit is {}", query.size(),
         kMaxQueryBytes);
  std::vector<Query> queries;
  for (const std::string& text : {query, with_context(options.earlier, query)}) {
    if (!text.empty()) queries.push_back({to_nfc(valid_utf8(text))});
  }
  if (options.mode != Mode::kKeyword) {
    check_encoder(store, *encoder);
    for (Query& each : queries) {
      const std::string input = encoder->truncated(encoder->query_prefix + each.text);
      each.vector = encoder->embed({&input, 1}).front();
    }
  }
  const auto wanted = static_cast<size_t>(options.hits);
  std::vector<Hit> hits = find_hits(store, queries, options.mode,
                                    options.rerank ? std::max(wanted, kReranked) : wanted);
  if (!options.rerank || hits.empty()) return hits;

  std::vector<std::string> passages;
  passages.reserve(hits.size());
  for (const Hit& hit : hits) passages.push_back(hit.title + "\n" + hit.text);
  const std::vector<float> scores = options.rerank(queries.back().text, passages);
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
        fmt::format("[{}] {}, {}{}\n{}\n\n", kept + 1, hit.name, hit.place.text(),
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
