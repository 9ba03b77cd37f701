#pragma once

// What the dialects' requests have in common. All of it throws ApiError or Error for one that
// cannot be served.

#include <limits>

#include "server/api/dialect.h"

namespace onebit::server {

constexpr int kMaxInt = std::numeric_limits<int>::max();
constexpr int kMaxLogprobs = 20;
constexpr size_t kMaxChoices = 2048;

[[noreturn]] void unsupported(const Field& field, const std::string& advice = {});

// Limits, sampling, stops, copies and `stream`. It refuses the known fields that are not
// implemented.
void read_generation(const Field& body, ResponseWriter& call);
std::vector<std::string> read_stops(const Field& given);

// A text, or an array of token ids and texts.
std::vector<Token> read_tokens(const Field& value, const Tokenizer& tokenizer,
                               EncodeOptions options);

// A text, or an array that holds a token id, is one prompt. Any other array is a batch of them. It
// adds them to the task, and their texts to `echoes` if that is given.
void read_prompts(const Field& given, ResponseWriter& call,
                  std::vector<std::string>* echoes = nullptr);

// Throws the 400 for a prompt of `size` `unit`s (such as "tokens") that does not fit the context.
[[noreturn]] void exceeds_context(size_t size, const char* unit, const std::string& field,
                                  const Service& service);
// Spares the tokenising of a text that could not fit even if every token were the longest.
void check_bytes(size_t bytes, const std::string& field, const Service& service);
void check_prompt(const std::vector<Token>& tokens, const std::string& field,
                  const Service& service);

// Binds a prompt that is no conversation to the request's format of output, or else to the
// server's.
void bind_output(const Field& body, ResponseWriter& call);

}  // namespace onebit::server
