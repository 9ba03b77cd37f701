#include "npu/spelling.h"

#include <charconv>

#include "base/fail.h"
#include "npu/tokenizer_files.h"
#include "tokenizer/text_stream.h"

namespace onebit::npu {

Speller::Speller(const Model& model, const std::string& secret)
    : tokenizer_(model.tokenizer),
      opening_("[" + secret + "-"),
      special_(special_tokens(model.file.metadata)) {
  for (Token id = 0; id < tokenizer_.size(); ++id) {
    if (!special_[id]) by_piece_.try_emplace(tokenizer_.piece(id), id);
  }
}

std::string Speller::respell(Token token) const { return fmt::format("{}{}]", opening_, token); }

std::string Speller::write(std::span<const Token> prompt) const {
  std::string text;
  for (size_t first = 0, end = 0; first < prompt.size(); first = end + 1) {
    for (end = first; end < prompt.size() && !special_[prompt[end]];) ++end;
    const std::span<const Token> run = prompt.subspan(first, end - first);
    const std::string plain = tokenizer_.decode(run);
    if (valid_utf8(plain) != plain || !std::ranges::equal(tokenizer_.encode(plain), run)) {
      fail(ErrorCode::kUnsupported,
           "the NPU's runtime takes text, and these token ids are not those of any text");
    }
    text += end < prompt.size() ? plain + respell(prompt[end]) : plain;
  }
  return text;
}

std::vector<Token> Speller::read(std::string_view text) const {
  std::vector<Token> tokens;
  while (!text.empty()) {
    const std::string_view plain = text.substr(0, text.find(opening_));
    if (!plain.empty()) {
      const auto whole = by_piece_.find(plain);
      const std::vector<Token> found =
          whole != by_piece_.end() ? std::vector{whole->second} : tokenizer_.encode(plain);
      tokens.insert(tokens.end(), found.begin(), found.end());
      text.remove_prefix(plain.size());
      continue;
    }
    Token id = -1;
    std::from_chars(text.data() + opening_.size(), text.data() + text.size(), id);
    if (id < 0 || id >= tokenizer_.size() || !text.starts_with(respell(id))) {
      fail(ErrorCode::kDevice, "the NPU's runtime sent part of a special token");
    }
    tokens.push_back(id);
    text.remove_prefix(respell(id).size());
  }
  return tokens;
}

}  // namespace onebit::npu
