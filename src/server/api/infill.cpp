#include "server/api/infill.h"

#include "base/fail.h"
#include "server/api/requests.h"

namespace onebit::server {
namespace {

// Finds a fill-in-the-middle token by its GGUF key, or else by one of the spellings that model
// families use.
std::optional<Token> find_fim_token(const Model& model, std::initializer_list<const char*> keys,
                                    std::initializer_list<const char*> spellings) {
  for (const char* key : keys) {
    const std::optional<int64_t> id =
        model.file.metadata.integer(fmt::format("tokenizer.ggml.{}_token_id", key));
    if (id >= 0 && id < model.tokenizer.size()) return *id;
  }
  for (const char* spelling : spellings) {
    if (const std::optional<Token> token = model.tokenizer.find_special(spelling)) return token;
  }
  return std::nullopt;
}

struct FimTokens {
  std::optional<Token> prefix, suffix, middle, repository, file;

  explicit FimTokens(const Model& model)
      : prefix(find_fim_token(model, {"fim_pre", "prefix"},
                              {"<|fim_prefix|>", "<fim_prefix>", "<fim-prefix>", "<｜fim▁begin｜>",
                               "<PRE>", "▁<PRE>", "<|code_prefix|>", "<|prefix|>"})),
        suffix(find_fim_token(model, {"fim_suf", "suffix"},
                              {"<|fim_suffix|>", "<fim_suffix>", "<fim-suffix>", "<｜fim▁hole｜>",
                               "<SUF>", "▁<SUF>", "<|code_suffix|>", "<|suffix|>"})),
        middle(find_fim_token(model, {"fim_mid", "middle"},
                              {"<|fim_middle|>", "<fim_middle>", "<fim-middle>", "<｜fim▁end｜>",
                               "<MID>", "▁<MID>", "<|code_middle|>", "<|middle|>"})),
        repository(find_fim_token(model, {"fim_rep"},
                                  {"<|repo_name|>", "<|fim_repo|>", "<fim-repo>", "<reponame>"})),
        file(find_fim_token(model, {"fim_sep"}, {"<|file_sep|>"})) {}
};

}  // namespace

bool can_infill(const Model& model) {
  const FimTokens fim(model);
  return fim.prefix && fim.suffix && fim.middle;
}

// The prompt has llama-server's layout, including its placeholders "myproject" and "filename".
void set_infill_prompt(const InfillInput& input, const std::string& field, const Service& service,
                       Task& task) {
  const Tokenizer& tokenizer = service.model.tokenizer;
  const FimTokens fim(service.model);
  if (!can_infill(service.model)) {
    throw ApiError(
        400,
        fmt::format(
            "'{}' is not supported by this model, which has no tokens for filling in the middle",
            field),
        field, "unsupported_parameter");
  }
  const size_t max_tokens = token_count_limit(service);
  std::vector<Token> tokens;
  const auto add = [&](std::optional<Token> marker, const std::string& text) {
    if (tokens.size() > max_tokens) return;
    if (marker) tokens.push_back(*marker);
    const std::vector<Token> more = tokenizer.encode(text, {.max_tokens = max_tokens});
    tokens.insert(tokens.end(), more.begin(), more.end());
  };
  if (tokenizer.adds_bos()) add(tokenizer.bos(), "");
  if (fim.repository) add(fim.repository, "myproject\n");
  for (const InfillInput::File& other : input.context_files) {
    add(fim.file, fim.file ? other.name + "\n" : "\n\n--- snippet ---\n\n");
    add(std::nullopt, other.text);
  }
  if (fim.file) add(fim.file, "filename\n");
  if (service.options.suffix_first) add(fim.suffix, input.suffix);
  add(fim.prefix, input.prefix);
  if (!service.options.suffix_first) add(fim.suffix, input.suffix);
  add(fim.middle, "");
  check_prompt(tokens, field, service);
  task.prompts = {std::move(tokens)};
}

}  // namespace onebit::server
