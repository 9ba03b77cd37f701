#pragma once

// Pre-tokenizers: the regular expressions that split a text into words before byte-level BPE.

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace onebit {

// One regex split. Each match, and each run of text between matches, becomes a separate input to
// the next step.
struct SplitStep {
  std::string pattern;    // exactly as written in tokenizer.json
  bool on_bytes = false;  // match bytes as Latin-1, like any step after ByteLevel
};

// The patterns behind tokenizer.json's ByteLevel, Digits and Punctuation steps.
namespace split_pattern {
constexpr const char* kGpt2 =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";
constexpr const char* kDigit = R"(\p{N})";
constexpr const char* kDigits = R"(\p{N}+)";
constexpr const char* kPunctuation = R"([\p{P}$+<=>^`|~]+)";
// Kimi's letter classes. They use class intersection, so they are rewritten for PCRE2.
constexpr const char* kUpperNotHan = R"([\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]])";
constexpr const char* kLowerNotHan = R"([\p{Ll}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]])";
}  // namespace split_pattern

struct PreTokenizer {
  // The values of tokenizer.ggml.pre that select this pre-tokenizer. `onebit convert` writes the
  // first.
  std::vector<std::string_view> names;
  std::vector<SplitStep> steps;
  // The settings of the original tokenizer, used where the file has no key for them.
  bool ignore_merges = false;  // a word in the vocabulary becomes that token, without BPE
  bool add_bos = false;
  bool nfc = false;
};

std::span<const PreTokenizer> pre_tokenizers();

// Finds one of pre_tokenizers() by name or by its steps; null if there is none. Among those with
// the same steps, one whose `ignore_merges` matches is preferred.
const PreTokenizer* find_pre_tokenizer(std::string_view name);
const PreTokenizer* find_pre_tokenizer(std::span<const SplitStep> steps, bool ignore_merges);

// Splits text into words with a pre-tokenizer's compiled regexes. Thread-safe.
class Splitter {
 public:
  using Sink = std::function<void(std::string_view word)>;

  explicit Splitter(std::span<const SplitStep> steps);
  Splitter(const Splitter&) = delete;
  Splitter& operator=(const Splitter&) = delete;
  ~Splitter();

  // Passes the words of `text` to `sink` in order; together they cover every byte. A run of invalid
  // UTF-8 is one word.
  void split(std::string_view text, const Sink& sink) const;

 private:
  struct Compiled;
  std::unique_ptr<Compiled> compiled_;
};

}  // namespace onebit
