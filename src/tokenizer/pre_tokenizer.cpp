#include "tokenizer/pre_tokenizer.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <new>
#include <utility>

#include "base/fail.h"
#include "tokenizer/utf8.h"

namespace onebit {
namespace {

template <auto kFree>
struct Freer {
  template <class T>
  void operator()(T* object) const {
    kFree(object);
  }
};
using Code = std::unique_ptr<pcre2_code, Freer<pcre2_code_free>>;
using MatchData = std::unique_ptr<pcre2_match_data, Freer<pcre2_match_data_free>>;
using MatchContext = std::unique_ptr<pcre2_match_context, Freer<pcre2_match_context_free>>;

std::string error_text(int error) {
  std::array<PCRE2_UCHAR, 128> text{};
  pcre2_get_error_message(error, text.data(), text.size());
  return reinterpret_cast<const char*>(text.data());
}

// Rewrites a pattern so that PCRE2 matches what the original tokenizers' regex engines do. \s and
// \S become explicit classes, since only PCRE2 counts U+180E as a space.
std::string for_pcre2(std::string_view pattern) {
  // The rewritten pattern matches the same, without quadratic time on a run of spaces.
  if (pattern == R"(\s+$)") pattern = R"((?<!\s)\s++$)";
  // PCRE2 has no class intersection (&&), and its plain \p{Han} also matches Chinese punctuation.
  constexpr std::pair<std::string_view, std::string_view> kRewrites[] = {
      {split_pattern::kUpperNotHan, R"([^\p{sc:Han}\p{Ll}\p{N}\p{P}\p{S}\p{Z}\p{C}])"},
      {split_pattern::kLowerNotHan, R"([^\p{sc:Han}\p{Lu}\p{Lt}\p{N}\p{P}\p{S}\p{Z}\p{C}])"},
      {R"(\p{Han})", R"(\p{sc:Han})"}};
  const std::string spaces =
      R"(\t-\r \x{85}\x{A0}\x{1680}\x{2000}-\x{200A}\x{2028}\x{2029}\x{202F}\x{205F}\x{3000})";
  std::string out;
  bool in_class = false;
  while (!pattern.empty()) {
    const auto* rewrite = std::ranges::find_if(
        kRewrites, [&](const auto& row) { return pattern.starts_with(row.first); });
    if (rewrite != std::end(kRewrites)) {
      out += rewrite->second;
      pattern.remove_prefix(rewrite->first.size());
      continue;
    }
    const std::string_view item = pattern.substr(0, pattern[0] == '\\' ? 2 : 1);
    pattern.remove_prefix(item.size());
    if (item == "[" || item == "]") in_class = item == "[";
    if (item == R"(\s)" && in_class) {
      out += spaces;
    } else if (item == R"(\s)" || item == R"(\S)") {
      out.append(item == R"(\s)" ? "[" : "[^").append(spaces).append("]");
    } else {
      out += item;
    }
  }
  return out;
}

Code compile(const SplitStep& step) {
  const std::string pattern = for_pcre2(step.pattern);
  int error = 0;
  PCRE2_SIZE offset = 0;
  Code code(pcre2_compile(reinterpret_cast<PCRE2_SPTR>(pattern.data()), pattern.size(),
                          PCRE2_UCP | (step.on_bytes ? 0 : PCRE2_UTF), &error, &offset, nullptr));
  if (!code)
    fail(ErrorCode::kUnsupported, "PCRE2 cannot compile {}: {}", step.pattern, error_text(error));
  // If the JIT is unavailable, the interpreter finds the same matches.
  pcre2_jit_compile(code.get(), PCRE2_JIT_COMPLETE);
  return code;
}

}  // namespace

struct Splitter::Compiled {
  std::vector<Code> steps;
  MatchContext context{pcre2_match_context_create(nullptr)};

  void split(size_t step, std::string_view text, pcre2_match_data* data, const Sink& sink) const {
    if (text.empty()) return;
    if (step == steps.size() || text.size() == 1) return sink(text);
    size_t at = 0;
    while (at < text.size()) {
      const int status = pcre2_match(steps[step].get(), reinterpret_cast<PCRE2_SPTR>(text.data()),
                                     text.size(), at, PCRE2_NO_UTF_CHECK, data, context.get());
      if (status == PCRE2_ERROR_NOMATCH) break;
      if (status < 0)
        fail(ErrorCode::kUnsupported, "cannot split the text into words: {}", error_text(status));
      const size_t begin = pcre2_get_ovector_pointer(data)[0];
      const size_t end = pcre2_get_ovector_pointer(data)[1];  // no pattern matches an empty string
      split(step + 1, text.substr(at, begin - at), data, sink);
      split(step + 1, text.substr(begin, end - begin), data, sink);
      at = end;
    }
    split(step + 1, text.substr(at), data, sink);
  }
};

Splitter::Splitter(std::span<const SplitStep> steps) : compiled_(std::make_unique<Compiled>()) {
  if (!compiled_->context) throw std::bad_alloc();
  pcre2_set_match_limit(compiled_->context.get(), UINT32_MAX);  // every pattern takes linear time
  for (const SplitStep& step : steps) compiled_->steps.push_back(compile(step));
}

Splitter::~Splitter() = default;

void Splitter::split(std::string_view text, const Sink& sink) const {
  const MatchData data(pcre2_match_data_create(1, nullptr));
  if (!data) throw std::bad_alloc();
  while (!text.empty()) {
    const size_t valid = valid_prefix(text);
    compiled_->split(0, text.substr(0, valid), data.get(), sink);
    text.remove_prefix(valid);
    size_t bad = 0;
    while (bad < text.size() && first_char(text.substr(bad)).code < 0) ++bad;
    if (bad > 0) sink(text.substr(0, bad));
    text.remove_prefix(bad);
  }
}

}  // namespace onebit
