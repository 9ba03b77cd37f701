#pragma once

// Request parsing shared by every route that generates text: limits, stop strings and prompts.
// Every function throws ApiError or Error for a request that cannot be served.

#include <limits>
#include <string>
#include <vector>

#include "server/api/dialect.h"

namespace onebit::server {

constexpr int kMaxInt = std::numeric_limits<int>::max();
constexpr int kMaxLogprobs = 20;      // the most alternative tokens reported beside one token
constexpr size_t kMaxChoices = 2048;  // the most choices or embedding inputs in one request

// Throws the 400 for a field that this server does not implement. `advice` ends the sentence.
[[noreturn]] inline void unsupported(const Field& field, const std::string& advice = {}) {
  const std::string name = field.path();
  throw ApiError(400, "'" + name + "' is not supported by this server" + advice, name,
                 "unsupported_parameter");
}

// Refuses the fields of llama-server, vLLM and OpenAI that would change the answer and are not
// implemented.
void refuse_unsupported(const Field& body);

// Adds a warning for each field that no parser has read. Call it after all of them.
void warn_of_unread(const Field& body, Warnings& warnings);

// Reads the fields that all generating routes share into `writer`: the token limit, sampling, stop
// strings, `n`, `stream`, `cache_prompt`, `cache_salt` and so on.
void read_generation(const Field& body, ResponseWriter& writer);

// Parses `stop`, which is a string or an array of strings. Empty strings are dropped.
std::vector<std::string> read_stops(const Field& given);

// Reads `cache_salt` into task.cache_scope, which limits who may reuse the cached prefix. The
// scope's other half, the API key's digest, is set by the Dispatcher.
void read_cache_salt(const Field& body, Task& task);

// Reads llama-server's `n_probs` and `post_sampling_probs`. `count` is the `n_probs` field, or an
// alias of it.
void read_n_probs(const Field& count, const Field& body, Task& task);

// Reads `n_indent` and `t_max_predict_ms`, which end a code completion at a line break.
void read_line_limits(const Field& body, Generation& generation);

// For a route with no chat template: constrains the output to the request's grammar or JSON schema,
// or else to the server's default one, if any.
void bind_output(const Field& body, ResponseWriter& writer);
void bind_output(OutputFormat format, ResponseWriter& writer);

// Parses a token id, which must be in the vocabulary.
Token read_token(const Field& value, const Tokenizer& tokenizer);

// Tokenizes one prompt: a string, {"prompt_string": ...}, or an array of token ids and strings.
// It stops once the count passes options.max_tokens.
std::vector<Token> read_tokens(const Field& value, const Tokenizer& tokenizer,
                               EncodeOptions options);

// Splits `given` into prompts. An array that holds a token id is one prompt, and any other array is
// a batch of at most `max_prompts`.
std::vector<Field> split_batch(const Field& given, size_t max_prompts);

// Adds the prompts in body["prompt"] to the writer's task, and their texts to `echoes` if given.
void read_prompts(const Field& body, ResponseWriter& writer,
                  std::vector<std::string>* echoes = nullptr);

// Returns the token count at which to stop tokenizing a prompt. It lies well past the context, so
// that a prompt that is only somewhat too long is refused with its exact length.
size_t token_count_limit(const Service& service);

// Throws the 400 for a prompt that does not fit the context. `size` is its length in `unit`, which
// is "tokens" or something that takes at least one token each, such as "messages".
[[noreturn]] void exceeds_context(size_t size, const char* unit, const std::string& field,
                                  const Service& service);

// Refuses, without tokenizing it, a text that would pass token_count_limit() even if every token
// were the vocabulary's longest.
void check_bytes(size_t bytes, const std::string& field, const Service& service);

// Refuses a prompt that is empty or longer than the context.
void check_prompt(const std::vector<Token>& tokens, const std::string& field,
                  const Service& service);

}  // namespace onebit::server
