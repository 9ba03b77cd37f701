// dictionary_words(), over ICU.

#include <unicode/ubrk.h>
#include <unicode/utext.h>

#include <memory>

#include "base/fail.h"
#include "rag/keywords.h"

namespace onebit::rag {

std::vector<std::string_view> dictionary_words(std::string_view run) {
  UErrorCode status = U_ZERO_ERROR;
  const std::unique_ptr<UText, UText* (*)(UText*)> text(
      utext_openUTF8(nullptr, run.data(), static_cast<int64_t>(run.size()), &status), utext_close);
  const std::unique_ptr<UBreakIterator, void (*)(UBreakIterator*)> breaks(
      ubrk_open(UBRK_WORD, "", nullptr, 0, &status), ubrk_close);
  if (breaks) ubrk_setUText(breaks.get(), text.get(), &status);
  if (status > U_ZERO_ERROR) fail(ErrorCode::kIo, "ICU cannot find words: {}", u_errorName(status));
  std::vector<std::string_view> words;
  for (int32_t begin = 0, end = 0; (end = ubrk_next(breaks.get())) != UBRK_DONE; begin = end)
    words.push_back(run.substr(begin, end - begin));
  return words;
}

}  // namespace onebit::rag
