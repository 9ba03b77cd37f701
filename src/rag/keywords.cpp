#include "rag/keywords.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <memory>
#include <new>
#include <span>
#include <utility>

#include "rag/document.h"
#include "tokenizer/utf8.h"

namespace onebit::rag {
namespace {

constexpr size_t kMaxTerms = 2048;
constexpr size_t kMaxPhraseWords = 8;

// Question words such as "how" are rare in documents, so BM25 would weigh them as if they were the
// subject of the question.
constexpr std::string_view kStopWords =
    " a an and are as at be but by can could did do does for from had has have how i if in into "
    "is it its me my no not of on or our s should so t that the their them then there these they "
    "this to was we were what when where which who why will with would you your ";
// A particle comes before any that it ends with.
constexpr std::string_view kKoreanParticles[] = {
    "에서는", "입니다", "에서", "에게", "에는", "으로", "부터", "까지", "은", "는", "이",
    "가",     "을",     "를",   "의",   "에",   "로",   "와",   "과",   "도", "만"};

using Range = std::pair<int32_t, int32_t>;

constexpr Range kUnspacedScripts[] = {
    {0xE01, 0xEFF},   {0x1000, 0x109F}, {0x1780, 0x17FF},  // Thai and Lao, Myanmar, Khmer
    {0x1950, 0x19DF}, {0x1A20, 0x1AAF}, {0xAA60, 0xAADF},  // Tai
    {0x1B00, 0x1B7F}, {0xA980, 0xA9FF}, {0xA000, 0xA48F},  // Balinese, Javanese, Yi
    {0x3040, 0x312F}, {0x31F0, 0x31FF}, {0xFF66, 0xFF9F},  // kana and Bopomofo
    {0x3005, 0x3007}, {0x3400, 0x9FFF}, {0xF900, 0xFAFF}, {0x20000, 0x323AF}};  // Han
constexpr Range kHangulLetters[] = {{0x1100, 0x11FF}, {0x3130, 0x318F}, {0xAC00, 0xD7FF}};
// Symbols that NFKC turns into Han. PDFs often have them in its place.
constexpr Range kRadicals[] = {{0x2F00, 0x2FD5}};
constexpr Range kSuperscripts[] = {{0xB2, 0xB3}, {0xB9, 0xB9}, {0x2070, 0x2079}};
// Letters whose accents are optional: Latin, Greek, Cyrillic's io, and Arabic's alef with hamza.
constexpr Range kAccented[] = {{0xC0, 0x24F},  {0x370, 0x3FF}, {0x1E00, 0x1FFF},
                               {0x450, 0x451}, {0x622, 0x623}, {0x625, 0x625}};
// Combining accents, Hebrew's points, and Arabic's vowels and stretch. Other scripts' marks tell
// words apart.
constexpr Range kOptionalMarks[] = {
    {0x300, 0x36F}, {0x591, 0x5C7}, {0x640, 0x640}, {0x64B, 0x65F}, {0x670, 0x670}};
// Letters with a stroke or without a dot, which Unicode does not decompose.
constexpr Range kPlainLetters[] = {{0xF8, 'o'}, {0x111, 'd'}, {0x131, 'i'}, {0x142, 'l'}};

bool is_in(int32_t code, std::span<const Range> ranges) {
  return std::ranges::any_of(ranges,
                             [&](Range each) { return code >= each.first && code <= each.second; });
}

bool is_ascii_word(int32_t code) {
  return (code >= '0' && code <= '9') || ((code | 0x20) >= 'a' && (code | 0x20) <= 'z');
}

// Whether a character belongs to the one before it: a mark, or one that is invisible.
bool attaches(int32_t code) {
  constexpr int32_t kZeroWidthSpace = 0x200B;
  if (code < 0x80 || code == kZeroWidthSpace) return false;
  const utf8proc_category_t category = utf8proc_category(code);
  return category == UTF8PROC_CATEGORY_CF || category == UTF8PROC_CATEGORY_MN ||
         category == UTF8PROC_CATEGORY_MC || category == UTF8PROC_CATEGORY_ME;
}

enum class Kind { kSeparator, kWord, kUnspaced, kHangul };

Kind kind_of(int32_t code) {
  constexpr int32_t kLetterApostrophe = 0x2BC;  // people type "'" for it
  if (code < 0x80) return code > 0 && is_ascii_word(code) ? Kind::kWord : Kind::kSeparator;
  if (is_in(code, kRadicals)) return Kind::kUnspaced;
  if (!is_word_char(code) || code == kLetterApostrophe) return Kind::kSeparator;
  if (is_in(code, kHangulLetters)) return Kind::kHangul;
  return is_in(code, kUnspacedScripts) ? Kind::kUnspaced : Kind::kWord;
}

struct Run {
  std::string_view text;
  Kind kind;
};

// Removes the characters of one kind from the front of `text`.
Run take_run(std::string_view& text) {
  const Utf8Char first = first_char(text);
  const Kind kind = kind_of(first.code);
  size_t size = first.size;
  for (Utf8Char next; size < text.size(); size += next.size) {
    next = first_char(text.substr(size));
    if (attaches(next.code)) continue;
    // A raised digit is part of a short word, as in square metres, and otherwise a footnote's mark.
    const bool footnote = next.code >= 0x80 && size > 2 && is_in(next.code, kSuperscripts);
    if (kind_of(next.code) != kind || footnote) break;
  }
  const Run run{text.substr(0, size), kind};
  text.remove_prefix(size);
  return run;
}

std::string folded(std::string_view word) {
  if (std::ranges::all_of(word, [](char c) { return (c & 0x80) == 0; })) return lower_ascii(word);
  utf8proc_uint8_t* result = nullptr;
  const utf8proc_ssize_t size = utf8proc_map(
      reinterpret_cast<const utf8proc_uint8_t*>(word.data()), std::ssize(word), &result,
      static_cast<utf8proc_option_t>(UTF8PROC_STABLE | UTF8PROC_COMPOSE | UTF8PROC_COMPAT |
                                     UTF8PROC_CASEFOLD | UTF8PROC_IGNORE));
  if (size < 0) throw std::bad_alloc();  // a run of word characters is valid UTF-8
  const std::unique_ptr<void, void (*)(void*)> owner(result, std::free);
  std::string text(reinterpret_cast<const char*>(result), size);
  for (char& c : text) c = (c & 0x80) != 0 || is_ascii_word(c) ? c : ' ';
  return text;
}

std::string without_accents(std::string_view word) {
  std::string plain;
  for (Utf8Char next; !word.empty(); word.remove_prefix(next.size)) {
    next = first_char(word);
    std::array<int32_t, 8> parts{next.code};
    if (next.code >= 0x80) {
      if (is_in(next.code, kOptionalMarks)) continue;
      if (is_in(next.code, kAccented))
        utf8proc_decompose_char(next.code, parts.data(), parts.size(), UTF8PROC_DECOMPOSE, nullptr);
      for (const auto& [letter, simple] : kPlainLetters)
        parts[0] = parts[0] == letter ? simple : parts[0];
    }
    append_utf8(parts[0], plain);
  }
  return plain;
}

// The folded letters of a run without spaces, with a space between them.
std::string spelled_out(std::string_view run) {
  const std::string text = folded(run);
  std::string letters;
  for (const std::string_view letter : unspaced_letters(text))
    letters.append(letters.empty() ? "" : " ").append(letter);
  return letters;
}

class QueryTerms {
 public:
  explicit QueryTerms(std::string_view query) {
    while (!query.empty() && terms_.size() < kMaxTerms) {
      const Run run = take_run(query);
      if (run.kind == Kind::kWord) {
        add_word(folded(run.text));
        continue;
      }
      if (run.kind != Kind::kSeparator || has_space(run.text)) end_phrase();
      if (run.kind == Kind::kUnspaced) add_unspaced(run.text);
      if (run.kind == Kind::kHangul) add_korean(run.text);
    }
    end_phrase();
  }

  std::vector<std::string> result() { return std::move(terms_.empty() ? stop_terms_ : terms_); }

 private:
  static bool has_space(std::string_view text) {
    for (Utf8Char next; !text.empty(); text.remove_prefix(next.size)) {
      next = first_char(text);
      if (is_white_space(next.code)) return true;
    }
    return false;
  }

  void add(const std::string& words, bool is_stop_word = false) {
    std::vector<std::string>& list = is_stop_word ? stop_terms_ : terms_;
    const std::string term = '"' + words + '"';
    if (!trimmed(words).empty() && list.size() < kMaxTerms && std::ranges::count(list, term) == 0)
      list.push_back(term);
  }

  // A word that is typed with accents matches any spelling, and that spelling twice.
  void add_word(const std::string& word) {
    const std::string plain = without_accents(word);
    add(plain, kStopWords.find(" " + word + " ") != std::string_view::npos);
    if (plain != word) add(word);
    phrase_ += (phrase_words_++ > 0 ? " " : "") + plain;
  }

  void end_phrase() {
    if (phrase_words_ > 1 && phrase_words_ <= kMaxPhraseWords) add(phrase_);
    phrase_.clear();
    phrase_words_ = 0;
  }

  // A dictionary breaks a name that it lacks into single letters, so those are matched in pairs
  // too.
  void add_unspaced(std::string_view run) {
    constexpr Range kHiragana[] = {{0x3041, 0x3096}};
    const std::vector<std::string_view> words = dictionary_words(run);
    std::string previous;  // the word before, if it is one letter
    for (const std::string_view word : words) {
      const std::string letters = spelled_out(word);
      const bool single = letters.find(' ') == std::string::npos;
      add(letters, single && is_in(first_char(word).code, kHiragana));  // a Japanese particle
      if (single && !previous.empty()) add(previous.append(" ").append(letters));
      previous = single ? letters : "";
    }
    if (words.size() <= kMaxPhraseWords && words.size() > 1) add(spelled_out(run));
  }

  void add_korean(std::string_view word) {
    add(spelled_out(word), std::ranges::count(kKoreanParticles, word) > 0);
    for (const std::string_view particle : kKoreanParticles) {
      if (!word.ends_with(particle)) continue;
      const std::string_view stem = word.substr(0, word.size() - particle.size());
      if (count_chars(stem) >= 2) return add(spelled_out(stem));
    }
  }

  std::vector<std::string> terms_;
  std::vector<std::string> stop_terms_;
  std::string phrase_;  // the latest words with no space between them
  size_t phrase_words_ = 0;
};

}  // namespace

std::vector<std::string_view> unspaced_letters(std::string_view run) {
  std::vector<std::string_view> letters;
  for (Utf8Char next; !run.empty(); run.remove_prefix(next.size)) {
    next = first_char(run);
    if (letters.empty() || !attaches(next.code)) letters.push_back(run.substr(0, 0));
    letters.back() = {letters.back().data(), letters.back().size() + next.size};
  }
  return letters;
}

std::string keyword_text(std::string_view text) {
  std::string words;
  std::string accented;
  while (!text.empty()) {
    // FTS5 itself splits and folds ASCII, so whole words of it pass through.
    const auto ascii = std::ranges::find_if(text, [](char c) { return (c & 0x80) != 0; });
    size_t size = ascii - text.begin();
    while (size > 0 && size < text.size() && is_ascii_word(text[size - 1])) --size;
    words += text.substr(0, size);
    text.remove_prefix(size);
    if (text.empty()) break;
    const Run run = take_run(text);
    if (run.kind == Kind::kWord) {
      const std::string word = folded(run.text);
      const std::string plain = without_accents(word);
      words += plain;
      if (plain != word) accented.append(" ").append(word);
    } else if (run.kind != Kind::kSeparator) {
      words += spelled_out(run.text);
    }
    words += ' ';
  }
  return words + accented;
}

std::vector<std::string> query_terms(std::string_view query) { return QueryTerms(query).result(); }

}  // namespace onebit::rag
