#pragma once

// The rules that cut a text into words before byte-level BPE.

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace onebit {

// Cuts around every match. The matches and the text between them all go on to the next step.
struct SplitStep {
  std::string pattern;    // as tokenizer.json spells it
  bool on_bytes = false;  // it sees Latin-1, as does a step that follows ByteLevel
};

// The patterns behind tokenizer.json's ByteLevel, Digits and Punctuation steps.
namespace split_pattern {
constexpr const char* kGpt2 =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";
constexpr const char* kDigit = R"(\p{N})";
constexpr const char* kDigits = R"(\p{N}+)";
constexpr const char* kPunctuation = R"([\p{P}$+<=>^`|~]+)";
}  // namespace split_pattern

struct PreTokenizer {
  std::vector<std::string_view>
      names;  // values of tokenizer.ggml.pre; the first is the one written
  std::vector<SplitStep> steps;
  // What the family's original tokenizer does. Metadata overrides each.
  bool ignore_merges = false;  // a word that is a token is not merged from its bytes
  bool add_bos = false;
  bool nfc = false;
};

std::span<const PreTokenizer> pre_tokenizers();

// Each gives null if the table has no such row. Among rows with the same steps, one with this
// `ignore_merges` wins.
const PreTokenizer* find_pre_tokenizer(std::string_view name);
const PreTokenizer* find_pre_tokenizer(std::span<const SplitStep> steps, bool ignore_merges);

// Compiled steps. Thread-safe.
class Splitter {
 public:
  using Sink = std::function<void(std::string_view word)>;

  explicit Splitter(std::span<const SplitStep> steps);
  Splitter(const Splitter&) = delete;
  Splitter& operator=(const Splitter&) = delete;
  ~Splitter();

  // Passes on every byte of `text`, in order. A run of bytes that are not UTF-8 is one word.
  void split(std::string_view text, const Sink& sink) const;

 private:
  struct Compiled;
  std::unique_ptr<Compiled> compiled_;
};

}  // namespace onebit
