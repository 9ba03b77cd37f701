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

// Spares the tokenising of a text that could not fit even if every token were the longest.
void check_bytes(size_t bytes, const std::string& field, const Service& service);
void check_prompt(const std::vector<Token>& tokens, const std::string& field,
                  const Service& service);

// A string, or an array of text parts.
std::string read_content(const Field& content);
[[noreturn]] void refuse_part(const Field& part);
void add_line(std::string& text, const std::string& line);

// A tool's result. The model is told of an image in it, since an agent could not take back a result
// that was refused.
std::string read_result(const Field& content, Warnings& warnings);

Role read_role(const Field& role);
Tool read_tool(const Field& definition, const char* schema_key);

// OpenAI's tool_choice and parallel_tool_calls, once the tools have been read. `name_of` reads a
// reference to a tool.
void read_tool_choice(const Field& body, const std::function<std::string(const Field&)>& name_of,
                      Conversation& conversation);

// OpenAI's {"type": ...}, with the schema beside the type or under "json_schema".
OutputFormat read_format(const Field& format);
// response_format, or llama-server's json_schema or grammar.
OutputFormat read_output(const Field& body);

// What every dialect of conversations takes from llama-server: template variables, and the control
// of reasoning.
void read_extras(const Field& body, Conversation& conversation);

// Whether reasoning is kept apart from the content, under this value of llama-server's
// --reasoning-format.
bool splits_reasoning(std::string_view format, bool stream);

// The prompt, however long.
PreparedChat prepare(const Conversation& conversation, const Service& service);
// Makes the task that of answering the conversation.
void set_conversation(const Conversation& conversation, const Service& service, Task& task,
                      Warnings& warnings);

// Binds a prompt that is no conversation to the request's format of output, or else to the
// server's.
void bind_output(const Field& body, ResponseWriter& call);

}  // namespace onebit::server
