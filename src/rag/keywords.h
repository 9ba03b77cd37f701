#pragma once

// The words of keyword search, in any script.
//
// A word is folded by Unicode's NFKC_Casefold, which covers case, ligatures, full-width forms and
// soft hyphens, and loses the accents and vowel points that people leave out when they type. In
// scripts without spaces, and in Korean, whose particles attach to words, each letter is indexed by
// itself and a query's words are matched as phrases. So the index depends on no dictionary.

#include <string>
#include <string_view>
#include <vector>

namespace onebit::rag {

// The text that FTS5 indexes: folded words with spaces between them, and then again those that had
// accents, with them. FTS5 needs the same text to remove a chunk, so this is part of the file
// format. `text` is in NFC.
std::string keyword_text(std::string_view text);

// A query's distinct terms: its words, and the phrases that punctuation joins, such as
// os.path.join. Stop words are left out unless there is nothing else. Each term is a quoted FTS5
// string of words and spaces alone, so nothing in a query is taken for FTS5's syntax.
std::vector<std::string> query_terms(std::string_view query);

// Splits text of a script without spaces into its letters, each with its marks.
std::vector<std::string_view> unspaced_letters(std::string_view run);
// Splits such a text into words, by ICU's dictionaries.
std::vector<std::string_view> dictionary_words(std::string_view run);

}  // namespace onebit::rag
